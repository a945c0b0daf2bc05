"""The Costs page. It is here, and not in the fleet's admin, because it adds the agent's tokens."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.db.models import DateField, Sum
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponseBase

from agent.llm import usage
from agent.models import RequestedDiagnosis, Run
from fleet import clock, pools
from fleet.admin import pages, spreadsheet
from fleet.admin.forms import Form
from fleet.models import Pool
from fleet.models.history import COST_CATEGORIES
from fleet.reports import figures
from fleet.reports.figures import Figures, Spending
from fleet.reports.tables import money

MACHINES_SHOWN = 25
DEFAULT_PERIOD = "7 days"
# Programs may read a file by name or by position, so these stay as they are, and new columns come last.
CSV_NAMES = {"usd": "total", "charge_difference": "charged_above_our_count"}
CSV_SPENDING = [*COST_CATEGORIES, "usd", "jobs", "usd_per_job", "charge_difference"]
CSV_RESULTS = [
    *("jobs_on_time", "jobs_late", "on_time_share", "unread_minutes"),
    *("revenue_usd", "profit_usd", "margin_usd_per_job", "revenue_fil"),
    *("bid_hours", "evictions", "bids_saved_usd"),
    *("jobs_done", "jobs_failed", "jobs_lost", "jobs_run_again", "jobs_untimed"),
]


@dataclass(frozen=True)
class Day:
    figures: figures.Day
    prompt_tokens: int
    completion_tokens: int

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


class PeriodForm(Form):
    first = forms.DateField(label="From", widget=forms.DateInput({"type": "date"}))
    last = forms.DateField(label="To", widget=forms.DateInput({"type": "date"}))

    def clean(self) -> None:
        if not self.errors and self.cleaned_data["first"] > self.cleaned_data["last"]:
            raise forms.ValidationError("The period ends before it starts.")


def page(request: HttpRequest) -> HttpResponseBase:
    periods = _periods(clock.now().date())
    usual = dict(zip(("first", "last"), periods[DEFAULT_PERIOD], strict=True))
    form = PeriodForm({name: request.GET.get(name) or day.isoformat() for name, day in usual.items()})
    if form.is_valid() and (table := request.GET.get("csv")):
        return _download(table, Figures(**form.cleaned_data))
    shown = _shown(Figures(**form.cleaned_data)) if form.is_valid() else {}
    return pages.render(request, "admin/dashboard/costs.html", title="Costs", form=form, periods=periods, **shown)


def _periods(today: date) -> dict[str, tuple[date, date]]:
    yesterday = today - timedelta(days=1)
    end_of_last_month = today.replace(day=1) - timedelta(days=1)
    return {
        "Today": (today, today),
        "Yesterday": (yesterday, yesterday),
        "7 days": (today - timedelta(days=6), today),
        "This month": (today.replace(day=1), today),
        "Last month": (end_of_last_month.replace(day=1), end_of_last_month),
    }


def _shown(period: Figures) -> dict[str, Any]:
    days = _days(period)
    machines = period.machines(MACHINES_SHOWN + 1)
    prompt_tokens = sum(day.prompt_tokens for day in days)
    completion_tokens = sum(day.completion_tokens for day in days)
    return {
        "period": (period.first, period.last),
        "total": period.total,
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "model_usd": usage.usd(prompt_tokens, completion_tokens),
        "days": days[::-1],
        "pools": period.by_pool,
        "gpus": period.gpus,
        "machines": machines[:MACHINES_SHOWN],
        "more_machines": len(machines) > MACHINES_SHOWN,
    }


def _days(period: Figures) -> list[Day]:
    sent, received = _tokens(period.first, period.last)
    return [Day(period.day(day), sent[day], received[day]) for day in sorted({*period.dates, *sent})]


def _tokens(first: date, last: date) -> tuple[Counter[date], Counter[date]]:
    """Sent and received, by day."""
    period = datetime.combine(first, time.min, UTC), datetime.combine(last, time.max, UTC)
    sent = Counter[date]()
    received = Counter[date]()
    for uses in (Run.objects, RequestedDiagnosis.objects):
        within = uses.filter(started_at__range=period, prompt_tokens__gt=0).order_by()
        # The connection is in UTC. TruncDate would call back into Python for each row on SQLite.
        by_day = within.values_list(Cast("started_at", DateField()))
        for day, prompt, completion in by_day.annotate(Sum("prompt_tokens"), Sum("completion_tokens")):
            sent[day] += prompt
            received[day] += completion
    return sent, received


def _download(table: str, period: Figures) -> HttpResponseBase:
    rows: Iterator[Sequence[object]]
    spending = [CSV_NAMES.get(name, name) for name in CSV_SPENDING]
    if table == "machines":
        name = "machine"
        header = ["machine", *spending, "gpu"]
        rows = ([machine.machine_id, *_cells(machine), machine.gpu_name] for machine in period.machines())
    elif table == "gpus":
        name = "gpu"
        header = ["gpu", *spending]
        rows = ([gpu.gpu_name, *_cells(gpu)] for gpu in period.gpus)
    elif table == "pools":
        name = "pool"
        header = ["day_utc", *spending, *CSV_RESULTS, "pool"]
        rows = _days_of_pools(period)
    else:
        name = "day"
        header = ["day_utc", *spending, "prompt_tokens", "completion_tokens", *CSV_RESULTS]
        rows = map(_day_cells, _days(period))
    rounded = [[Decimal(f"{cell:.6f}") if isinstance(cell, float) else cell for cell in row] for row in rows]
    return spreadsheet.download(f"costs-by-{name}-{period.first}-{period.last}", header, rounded)


def _days_of_pools(period: Figures) -> Iterator[list[object]]:
    for pool in Pool.all_names():
        with pools.use(pool):
            days = Figures(period.first, period.last).days
        yield from ([day.day, *_cells(day), *_cells(day, CSV_RESULTS), pool] for day in days)


def _day_cells(day: Day) -> list[object]:
    results = _cells(day.figures, CSV_RESULTS)
    return [day.figures.day, *_cells(day.figures), day.prompt_tokens, day.completion_tokens, *results]


def _cells(spent: Spending, names: Sequence[str] = CSV_SPENDING) -> list[object]:
    return [money.COSTS.by_name[name].of(spent) for name in names]
