from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import HttpRequest
from ninja import Field, Router, Schema, Status
from pydantic import ConfigDict

from fleet import models, operations, pools, store
from fleet.reports import pool_rows
from fleet.reports.pool_rows import PoolRow
from fleetwarden.access.bearer import ADMIN, actor_of
from fleetwarden.api.errors import checking_input
from fleetwarden.api.policy import Policy, PolicyUpdate
from fleetwarden.api.shapes import CONFIRM, Body

router = Router(tags=["pools"])

PARAMETER = {
    "in": "query",
    "name": "pool",
    "required": False,
    "schema": {"type": "string"},
    "description": "Without it, lists and money cover the account, and the rest is about the pool `default`.",
}


def in_asked_pool(view: Callable[..., Any]) -> Callable[..., Any]:
    """Gives every route ?pool=NAME."""

    @wraps(view)
    def in_pool(request: HttpRequest, *args: Any, **arguments: Any) -> Any:
        typed = request.GET.get("pool", "")
        with pools.use(typed and models.Pool.named(typed)):
            return view(request, *args, **arguments)

    return in_pool


class Pool(Schema):
    name: str
    status: PoolRow
    policy: Policy = Field(description="Its own fields and the account's, as `/policy?pool=NAME` gives them.")


class NewPool(Body):
    """Policy's fields for the pool, like image, stand beside its name."""

    model_config = ConfigDict(extra="allow")

    name: str


@router.get("/pools", response=list[PoolRow])
def list_pools(request: HttpRequest) -> list[PoolRow]:
    return pool_rows.of(store.load_all(with_offers=False))


@router.post("/pools", response={201: Pool}, auth=ADMIN)
def add_pool(request: HttpRequest, body: NewPool) -> Status[dict[str, object]]:
    """Its queue is named by DEMAND_URL_NAME on the server. The operation archive_pool ends one."""
    with checking_input():
        operation = operations.read("add_pool", {**(body.model_extra or {}), "pool": body.name})
        operations.perform(operation, actor_of(request))
    return Status(201, get_pool(request, body.name))


@router.get("/pools/{name}", response=Pool)
def get_pool(request: HttpRequest, name: str) -> dict[str, object]:
    name = models.Pool.named(name)
    row = next(row for row in list_pools(request) if row.name == name)
    with pools.use(name):
        return {"name": name, "status": row, "policy": models.Policy.current()}


@router.patch("/pools/{name}", response=Pool, auth=ADMIN)
def change_pool(request: HttpRequest, name: str, body: PolicyUpdate, confirm: bool = CONFIRM) -> dict[str, object]:
    """Sets the fields given, all or none. They include priority and reserved_share."""
    values = {field: value for field, value in body if field in body.model_fields_set}
    with checking_input():
        operation = operations.read("set_policy", values | {"pool": models.Pool.named(name)})
        operations.perform(operation, actor_of(request), confirmed=confirm)
    return get_pool(request, name)
