"""vast.ai's filters, ordering and paging over rows."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from fleet.sandbox.wire.http import BadRequest, Json

OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "neq": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "in": lambda value, options: value in options,
    "notin": lambda value, options: value not in options,
}
# Names that filters use, where a row spells the same thing differently.
FILTER_VIEWS: dict[str, Callable[[Json], object]] = {
    "verified": lambda row: row["verification"] == "verified",
    "datacenter": lambda row: row["hosting_type"] == 1,
    "external": lambda row: bool(row.get("external")),
    "geolocation": lambda row: row["geolocation"][-2:],
}


def filtered(rows: Iterable[Json], filters: Json) -> list[Json]:
    found = list(rows)
    for column, tests in filters.items():
        if not isinstance(tests, dict) or not tests.keys() <= OPERATORS.keys():
            raise BadRequest(f"invalid filter on {column}")
        view = FILTER_VIEWS.get(column, operator.methodcaller("get", column))
        for name, wanted in tests.items():
            found = [row for row in found if _holds(view(row), name, wanted)]
    return found


def ordered(rows: list[Json], order: Any) -> list[Json]:
    """Takes both spellings: [["id", "asc"]] and [{"col": "id", "dir": "asc"}]."""
    try:
        terms = [(term["col"], term["dir"]) if isinstance(term, dict) else term for term in order]
        for column, direction in reversed(terms):
            rows = sorted(rows, key=lambda row: (row[column] is None, row[column]), reverse=direction == "desc")
    except (TypeError, KeyError, ValueError):
        raise BadRequest("invalid order") from None
    return rows


def paged(rows: list[Json], token: str | None, size: int) -> tuple[list[Json], str | None]:
    """One page, and the token of the next."""
    if token and not (token.startswith("row-") and token[4:].isdecimal() and len(token) < 16):
        raise BadRequest("invalid after_token", "invalid_token")
    first = int(token[4:]) if token else 0
    return rows[first : first + size], f"row-{first + size}" if first + size < len(rows) else None


def number(value: object, default: float | None = None) -> float:
    """Numbers may arrive as strings."""
    if value is None and default is not None:
        return default
    try:
        parsed = float(str(value))
    except ValueError:
        parsed = math.nan
    if not abs(parsed) < 1e11:
        raise BadRequest(f"{value!r} is not a number")
    return parsed


def _holds(value: object, name: str, wanted: object) -> bool:
    if isinstance(value, int | float) and not isinstance(value, bool):
        if isinstance(wanted, list):
            wanted = [number(option) for option in wanted]
        else:
            wanted = number(wanted)
    try:
        return OPERATORS[name](value, wanted)
    except TypeError:
        return False
