"""What all endpoints share: ids, request bodies, filters and paging."""

from collections.abc import Iterable
from operator import not_
from typing import Annotated, Any, Literal, TypeVar

from django.db.models import Model, QuerySet
from django.http import HttpRequest
from ninja import Field, Query, Schema
from ninja.pagination import PaginationBase
from pydantic import BeforeValidator, ConfigDict

from fleet import pools
from fleet.ledger.actions import MAX_REASON_CHARS
from fleet.models import Pool
from fleet.text.values import Typed

Row = TypeVar("Row", bound=Model)

DEFAULT_LIMIT = 50
MAX_LIMIT = 200

Id = Annotated[int, Field(ge=0, lt=2**63)]


class Body(Typed):
    # A misspelt field that was ignored could make a rule that never ends.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Reason(Body):
    reason: str = Field("", max_length=MAX_REASON_CHARS)


NO_REASON = Reason(reason="")
CONFIRM: Any = Query(False, description="Says yes to what may be a slip, such as removing a limit.")  # type: ignore[type-arg]


class InPool(Schema):
    """A row that names its pool, once there are several."""

    pool: str = Field("", exclude_if=not_, description="Left out with one pool, and for what is the whole account's.")

    @staticmethod
    def resolve_pool(row: Any, context: Any) -> str:
        request = context["request"]
        if not hasattr(request, "has_pools"):
            request.has_pools = Pool.objects.exists()
        return str(row.pool) if request.has_pools else ""


def of_chosen_pool(rows: QuerySet[Row]) -> QuerySet[Row]:
    """For ?pool=NAME."""
    return matching(rows, pool=pools.chosen() or None)


class Error(Schema):
    error: str


def one_of(values: Iterable[str]) -> Any:
    """For an enumeration whose class name another has too: OpenAPI would keep only one of them."""
    return Annotated[Literal[tuple(values)], BeforeValidator(str)]


def matching(rows: QuerySet[Row], **filters: object) -> QuerySet[Row]:
    """Applies the filters that were given."""
    return rows.filter(**{name: value for name, value in filters.items() if value is not None})


class ById(PaginationBase):
    """No offset and no count, so the last page costs what the first does, and new rows shift nothing."""

    class Input(Schema):
        limit: int = Field(DEFAULT_LIMIT, ge=1, le=MAX_LIMIT)
        before: Id | None = Field(None, description="Only ids below this.")
        after: Id | None = Field(None, description="Only ids above this, and oldest first.")

    class Output(Schema):
        items: list[Any]
        next: str | None = Field(description="The path of the next page, or null on the last.")

    def paginate_queryset(
        self, queryset: QuerySet[Any], pagination: Input, request: HttpRequest, **params: Any
    ) -> dict[str, Any]:
        order, bound = ("-pk", "before") if pagination.after is None else ("pk", "after")
        within = matching(queryset, pk__lt=pagination.before, pk__gt=pagination.after)
        rows = list(within.order_by(order)[: pagination.limit + 1])
        if len(rows) <= pagination.limit:
            return {"items": rows, "next": None}
        query = request.GET.copy()
        query[bound] = str(rows[-2].pk)
        return {"items": rows[:-1], "next": f"{request.path}?{query.urlencode()}"}
