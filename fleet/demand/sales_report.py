"""The JSON form of what a queue sold on the Snark Market."""

from datetime import date
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from fleet.core.values.curio import Sales, SalesDay
from fleet.text.untrusted import Amount, Jobs


class _Day(BaseModel):
    day: date
    paid: Jobs = 0
    fil: Annotated[Amount, Field(lt=1e9)] = 0.0


class _Report(BaseModel):
    days: Annotated[list[_Day], Field(min_length=1, max_length=31)]
    challenges: Jobs = 0
    by_worker: list[tuple[str, Jobs]] = []
    ask_fil: Amount = 0.0
    fil_per_proof: Amount | None = None
    paid_seconds_ago: Amount | None = None


def sales(field: object) -> Sales | None:
    """None for anything else, because a queue may use the field's name for something of its own."""
    try:
        report = _Report.model_validate(field)
    except ValidationError:
        return None
    days = tuple(SalesDay(**dict(day)) for day in sorted(report.days, key=lambda day: day.day))
    return Sales(**report.model_dump(exclude={"days", "by_worker"}), days=days, by_worker=tuple(report.by_worker))
