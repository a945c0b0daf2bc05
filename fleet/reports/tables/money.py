"""What was spent, by our count and by vast.ai's. A day of costs is vast.ai's, in UTC."""

from collections.abc import Iterator
from datetime import date
from functools import reduce
from operator import add, attrgetter
from typing import Any

from django.db.models import CharField, F, OuterRef, Subquery, Sum
from django.db.models.functions import Cast, Substr

from fleet import clock, store
from fleet.core.values.words import dollars
from fleet.models import CostEntry, FleetState, Instance
from fleet.models.history import COST_CATEGORIES
from fleet.reports import status_text
from fleet.reports.figures import Figures, Results
from fleet.reports.status import money
from fleet.reports.table import Asked, Column, Found, Row, Table, sums, with_usd_per_job
from fleet.reports.tables import stored
from fleet.text import untrusted

USUAL_DAYS = 8


def _figure(name: str, title: str = "", places: int = 0) -> Column:
    return Column(name, float, attrgetter(name), title=title, places=places)


def _part(category: str) -> Column:
    def usd(spending: Any) -> Any:
        return spending.spent_on[category]

    return Column(category, float, usd, beside=COST_CATEGORIES, title=category.capitalize(), places=2)


# Of a `Spending`: a day, a GPU model, a machine or a whole period.
TOTALS = [_figure("usd", "Cost", 2), _figure("jobs", "Jobs"), _figure("usd_per_job", "Per job", 4)]
PARTS = [*map(_part, COST_CATEGORIES), _figure("charge_difference", "vast.ai ±", 2)]
# Of a `Results`: a day or a whole period.
RESULTS = [
    _figure("jobs_on_time"),
    _figure("on_time_share", "On time"),
    _figure("jobs_late", "Late"),
    _figure("jobs_untimed", "Wait unknown"),
    _figure("jobs_done"),
    _figure("jobs_failed", "Jobs failed"),
    _figure("jobs_lost", "Lost"),
    _figure("jobs_run_again", "Run again"),
    _figure("bid_hours"),
    _figure("evictions", "Evictions"),
    _figure("bids_saved_usd", "Bids saved", 2),
    _figure("revenue_fil", "FIL earned", 3),
    _figure("revenue_usd", "Revenue", 2),
    _figure("profit_usd", "Profit", 2),
    _figure("margin_usd_per_job", "Margin per job", 4),
]
NOT_SUMMED = ("on_time_share", "margin_usd_per_job")


def worth_showing(whole: Results) -> list[Column]:
    """The columns of RESULTS that a page has room for: those that tell something about this period."""
    tells = {
        "on_time_share jobs_late": True,
        **{name: getattr(whole, name) for name in ("jobs_untimed", "jobs_failed", "jobs_lost", "jobs_run_again")},
        "evictions bids_saved_usd": whole.bid_hours,
        "revenue_fil": whole.revenue_fil is not None,
        "revenue_usd profit_usd margin_usd_per_job": whole.revenue_usd is not None,
    }
    shown = [name for names, does in tells.items() if does for name in names.split()]
    return [column for column in RESULTS if column.name in shown]


def _entries(asked: Asked) -> Found:
    first, last = asked.days(USUAL_DAYS)
    entries = CostEntry.objects.filter(day__range=(first, last))
    return Found(records=entries, notes=[f"These are sums over the UTC days from {first} to {last}."])


def _finish_entries(group: Row) -> Row:
    """Workers that worked and ended nothing are workers whose jobs nobody counts."""
    if group["working"] and not group["jobs"] and not group["jobs_failed"]:
        group = group | {"jobs": None, "jobs_failed": None}
    return with_usd_per_job(group)


COST_DETAIL = Table(
    about="What each instance cost on each day.",
    columns=[
        Column("machine", float, "machine_id"),
        Column("instance", float, "instance__instance_id"),
        Column("gpu", str, "instance__gpu_name", untrusted.gpu_name),
        Column("country", str, "instance__country"),
        Column("version", str, "instance__version"),
        Column("day", date, "day"),
        Column("month", str, Substr(Cast("day", CharField()), 1, 7)),
        Column("usd", float, reduce(add, map(F, COST_CATEGORIES))),
        Column("jobs", float, "jobs"),
        Column("jobs_failed", float, "failed_jobs"),
        *(Column(category, float, category, beside=COST_CATEGORIES) for category in COST_CATEGORIES),
        Column("charge_difference", float, "charge_difference"),
    ],
    shown="machine",
    read=_entries,
    figures=sums("usd", "jobs", *COST_CATEGORIES, "jobs_failed", "charge_difference"),
    finish=_finish_entries,
    derived=["usd_per_job"],
    counted="machine",
    usual_groups="machine gpu",
    in_utc=True,
)


def _days(asked: Asked) -> Found:
    figures = Figures(*asked.days(USUAL_DAYS))
    return Found(
        records=figures.days[::-1],
        notes=list(_notes_on(figures)),
        hints=["Group by gpu, machine, instance, country or version to split the costs."],
    )


def _notes_on(figures: Figures) -> Iterator[str]:
    whole = figures.total
    yield (
        f"Days are UTC, and today isn't over. "
        f"From {figures.first} to {figures.last} the fleet cost {dollars(whole.usd)}."
    )
    yield str(figures.earned) or "Earnings are unknown: Policy has no usd_earned_per_job."
    spend = status_text.money_line(money(), is_known=FleetState.current().listed_at is not None)
    yield f"Now: {status_text.one_line(spend)}"
    if figures.by_pool:
        yield f"By pool: {', '.join(f'{each.pool} {dollars(each.usd)}' for each in figures.by_pool)}."
    if whole.bid_hours:
        yield f"In those days, {status_text.bid_results(whole.bid_hours, whole.evictions, whole.bids_saved_usd)}"
    gaps = [str(day.day) for day in figures.days if day.unread_minutes]
    if gaps:
        yield f"The queue wasn't read all day on {', '.join(gaps[-3:])}, so those counts of jobs may be short."


COSTS = Table(
    about="Each day's spend and its parts, the jobs that were done or late, and the profit.",
    columns=[
        Column("day", date, attrgetter("day")),
        Column("weekday", str, lambda each: f"{each.day:%a}"),
        Column("month", str, lambda each: f"{each.day:%Y-%m}"),
        *TOTALS,
        *PARTS,
        *RESULTS,
        _figure("unread_minutes"),
    ],
    shown=f"day weekday usd {' '.join(COST_CATEGORIES)} jobs usd_per_job jobs_failed jobs_late profit_usd",
    read=_days,
    figures=sums("usd", "jobs", *(each.name for each in (*PARTS, *RESULTS) if each.name not in NOT_SUMMED)),
    finish=with_usd_per_job,
    derived=["usd_per_job"],
    detail=COST_DETAIL,
    in_utc=True,
)


def _charges(asked: Asked) -> Found:
    rented = Instance.objects.managed().exclude(instance_id=None).order_by("-charge_difference", "-id")
    found = Found(records=rented)
    if not stored.names_one(asked, "instance", "machine"):
        first, last = asked.days(USUAL_DAYS)
        billed = CostEntry.objects.filter(day__range=(first, last)).values("instance")
        found.records = rented.filter(pk__in=billed)
        found.settled = "day"
        found.notes.append(f"These instances billed between {first} and {last}, UTC. The sums cover their whole lives.")
        whole = rented.filter(pk__in=billed).aggregate(ours=Sum(OURS_THEN), theirs=Sum("charged_usd"))
        if whole["theirs"] is not None:
            found.notes.append(
                "vast.ai has charged ${theirs:.2f} for them, and we had counted ${ours:.2f}.".format(**whole)
            )
    found.notes += _notes_on_charges()
    return found


def _notes_on_charges() -> Iterator[str]:
    state = FleetState.current()
    if state.charges_compared_at:
        minutes = abs(clock.now() - state.charges_compared_at).total_seconds() / 60
        yield f"The charges were last read {minutes:.0f} min ago, and our count is as it stood then."
    else:
        yield "vast.ai's charges have not been read yet."
    if state.charges_failing_since:
        yield f"Reading them has failed since {state.charges_failing_since:%Y-%m-%d %H:%M} UTC."
    foreign = Instance.objects.live().filter(owner=Instance.Owner.FOREIGN).count()
    if foreign:
        usd = store.load().others_usd_per_hour
        yield f"vast.ai also charges {dollars(usd)}/h for instances that we don't manage ({foreign}). They aren't here."
    if Instance.objects.live().filter(owner=Instance.Owner.ADOPTED).exists():
        yield "An adopted instance's charges include the time before it was ours."


OURS_THEN = F("charged_usd") - F("charge_difference")
OWN_COSTS = CostEntry.objects.filter(instance=OuterRef("pk")).order_by().values("instance")
COMPARED = ("counted_usd", "charged_usd", "difference_usd")
CHARGES = Table(
    about="What vast.ai has charged for each instance, beside our count. The largest difference comes first.",
    columns=[
        Column("instance", float, "instance_id"),
        Column("machine", float, "machine_id"),
        Column("gpu", str, "gpu_name", untrusted.gpu_name),
        Column("owner", str, "owner"),
        Column("phase", str, "phase"),
        *stored.moment("requested_at"),
        Column("counted_usd", float, OURS_THEN, beside=COMPARED),
        Column("charged_usd", float, "charged_usd", beside=COMPARED),
        Column("difference_usd", float, F("charged_usd") - OURS_THEN, beside=COMPARED),
        Column("usd", float, "spent_usd"),
        Column("traffic", float, Subquery(OWN_COSTS.annotate(moved=Sum("traffic")).values("moved"))),
        Column("usd_per_tb", float, lambda each: each.price.dearest_per_tb),
    ],
    shown="instance gpu owner phase counted_usd charged_usd difference_usd traffic usd_per_tb",
    read=_charges,
    figures=sums(*COMPARED),
    in_utc=True,
)
