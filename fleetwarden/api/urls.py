from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from ninja import NinjaAPI, Swagger
from ninja.openapi.schema import OpenAPISchema, get_schema
from ninja.operation import Operation

from fleetwarden.access.bearer import VIEWER, may_view
from fleetwarden.api import (
    actions,
    alerts,
    conversation,
    costs,
    errors,
    instances,
    knowledge,
    operations,
    policy,
    pools,
    rules,
    runs,
    status,
    tables,
    wakeups,
)
from fleetwarden.api.shapes import Error

BY_POOL = (
    "status",
    "policy",
    "demand",
    "instances",
    "actions",
    "rules",
    "alerts",
    "costs",
    "tables",
    "wakeups",
    "operations",
)
REFUSAL = {"description": "Refused", "content": {"application/json": {"schema": Error.model_json_schema()}}}


class Api(NinjaAPI):
    def get_openapi_operation_id(self, operation: Operation) -> str:
        """Generated clients name their methods after this."""
        return operation.view_func.__name__

    def get_openapi_schema(self, *, path_prefix: str | None = None, path_params: Any = None) -> OpenAPISchema:
        return _schema(self, self.get_root_path(path_params or {}) if path_prefix is None else path_prefix)


@cache
def _schema(api: Api, path_prefix: str) -> OpenAPISchema:
    """It takes longer to build than any page, and changes only with the code."""
    schema = get_schema(api, path_prefix)
    for path, methods in schema["paths"].items():
        for operation in methods.values():
            if path.removeprefix(path_prefix).startswith(BY_POOL) and "{id}" not in path:
                operation["parameters"] = [*operation.get("parameters", ()), pools.PARAMETER]
            operation["responses"]["4XX"] = REFUSAL
    return schema


def _for_viewers(view: Callable[..., Any]) -> Callable[..., Any]:
    """The description of the API is for programs with a token, and for people who are logged in."""

    @wraps(view)
    def guarded(request: HttpRequest) -> Any:
        return (view if may_view(request) else admin.site.admin_view(view))(request)

    return guarded


api = Api(
    title="Fleetwarden",
    version="1",
    description="Send a token as `Authorization: Bearer TOKEN`. An admin makes one under API tokens.",
    urls_namespace="api",
    auth=VIEWER,
    docs=Swagger(settings={"validatorUrl": None}),  # or it would show the schema to a server of Swagger's
    docs_decorator=_for_viewers,
)
errors.install(api)
api.add_decorator(pools.in_asked_pool, mode="operation")
for part in (
    status,
    costs,
    instances,
    actions,
    policy,
    pools,
    rules,
    conversation,
    runs,
    knowledge,
    wakeups,
    alerts,
    operations,
    tables,
):
    api.add_router("", part.router)
