"""What the tables that the database holds have in common."""

from datetime import date, datetime
from typing import Any

from django.db.models import Case, FloatField, Q, QuerySet, Value, When
from django.db.models.functions import Cast, NullIf, TruncDate

from fleet.reports.table import Asked, Column, Found


def moment(field: str) -> list[Column]:
    return [Column("time", datetime, field), Column("day", date, TruncDate(field))]


def ratio(above: Any, below: Any) -> Any:
    """Unknown where there is nothing to divide by."""
    return Cast(above, FloatField()) / NullIf(Cast(below, FloatField()), Value(0.0))


def either(condition: Q, then: Any, otherwise: Any) -> Case:
    return Case(When(condition, then=then), default=otherwise)


def names_one(asked: Asked, *id_columns: str) -> bool:
    """A question about one thing is about all of its history."""
    return any(map(asked.equal, id_columns))


def lately(records: QuerySet[Any], field: str, asked: Asked, days: int, *, also: Q | None = None) -> Found:
    """Those of the period that was asked for, or of the last days. `also` adds older ones that still matter."""
    first, last = asked.days(days)
    start, end = asked.midnights(first, last)
    within = Q(**{f"{field}__gte": start, f"{field}__lt": end})
    if also:
        within |= also
    return Found(
        records=records.filter(within),
        notes=[f"From {first} to {last}, {asked.zone} time."],
        hints=["A condition on day gives other days."],
    )
