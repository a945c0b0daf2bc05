from datetime import date, timedelta
from operator import not_

from django.http import HttpRequest
from ninja import Field, Router, Schema
from ninja.errors import HttpError

from fleet import clock
from fleet.reports.figures import Day, Figures, GpuSpending, MachineSpending, PoolSpending, Results

router = Router(tags=["costs"])

USUAL_DAYS = 7


class Costs(Schema):
    first: date
    last: date
    total: Results
    days: list[Day] = Field(description="Oldest first. A day on which nothing was spent, earned or read is left out.")
    gpus: list[GpuSpending] = Field(description="The dearest first, as are the machines.")
    machines: list[MachineSpending]
    pools: list[PoolSpending] = Field(exclude_if=not_, description="Only with several, and no ?pool.")


@router.get("/costs", response=Costs)
def get_costs(request: HttpRequest, first: date | None = None, last: date | None = None) -> dict[str, object]:
    """Cost, jobs on time and late, and profit. Days are UTC, both ends count, and the default is the last seven."""
    last = last or clock.now().date()
    first = first or last - min(timedelta(days=USUAL_DAYS - 1), last - date.min)
    if first > last:
        raise HttpError(422, "The period ends before it starts.")
    period = Figures(first, last)
    parts = {"total": period.total, "days": period.days, "gpus": period.gpus, "machines": period.machines()}
    return {"first": first, "last": last, **parts, "pools": period.by_pool}
