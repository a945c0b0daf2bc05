"""The Costs page. It is here, and not in the fleet's admin, because it adds the agent's tokens."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.db.models import DateField, Sum
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponseBase

from agent.models import RequestedDiagnosis, Run
from fleet import clock
from fleet.admin import pages, spreadsheet
from fleet.models.history import COST_CATEGORIES
from fleet.store import costs
from fleet.store.costs import Totals

MACHINES_SHOWN = 25
DEFAULT_PERIOD = "7 days"
FIGURES = [*COST_CATEGORIES, "total", "jobs", "usd_per_job", "charged_above_our_count"]


@dataclass(frozen=True)
class Day:
    day: date
    totals: Totals
    prompt_tokens: int
    completion_tokens: int

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


class PeriodForm(forms.Form):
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
        return _download(table, **form.cleaned_data)
    figures = _figures(**form.cleaned_data) if form.is_valid() else {}
    return pages.render(request, "admin/dashboard/costs.html", title="Costs", form=form, periods=periods, **figures)


def _periods(today: date) -> dict[str, tuple[date, date]]:
    end_of_last_month = today.replace(day=1) - timedelta(days=1)
    return {
        "Today": (today, today),
        "7 days": (today - timedelta(days=6), today),
        "This month": (today.replace(day=1), today),
        "Last month": (end_of_last_month.replace(day=1), end_of_last_month),
    }


def _figures(first: date, last: date) -> dict[str, Any]:
    days = _days(first, last)
    sums: dict[str, Any] = {name: sum(getattr(day.totals, name) for day in days) for name in costs.SUMMED}
    totals = Totals(**sums)
    machines = list(costs.by_machine(first, last, MACHINES_SHOWN + 1).items())
    return {
        "period": (first, last),
        "totals": totals,
        "categories": {category: getattr(totals, category) for category in COST_CATEGORIES},
        "prompt_tokens": sum(day.prompt_tokens for day in days),
        "completion_tokens": sum(day.completion_tokens for day in days),
        "days": days[::-1],
        "machines": machines[:MACHINES_SHOWN],
        "more_machines": len(machines) > MACHINES_SHOWN,
    }


def _days(first: date, last: date) -> list[Day]:
    spent, (sent, received) = costs.by_day(first, last), _tokens(first, last)
    return [Day(day, spent.get(day, Totals()), sent[day], received[day]) for day in sorted({*spent, *sent})]


def _tokens(first: date, last: date) -> tuple[Counter[date], Counter[date]]:
    """Sent and received, by day."""
    period = datetime.combine(first, time.min, UTC), datetime.combine(last, time.max, UTC)
    sent, received = Counter[date](), Counter[date]()
    for uses in (Run.objects, RequestedDiagnosis.objects):
        within = uses.filter(started_at__range=period, prompt_tokens__gt=0).order_by()
        # The connection is in UTC. TruncDate would call back into Python for each row on SQLite.
        by_day = within.values_list(Cast("started_at", DateField()))
        for day, prompt, completion in by_day.annotate(Sum("prompt_tokens"), Sum("completion_tokens")):
            sent[day] += prompt
            received[day] += completion
    return sent, received


def _download(table: str, first: date, last: date) -> HttpResponseBase:
    if table == "machines":
        machines = [[machine_id, *_cells(totals)] for machine_id, totals in costs.by_machine(first, last).items()]
        return spreadsheet.download(f"costs-by-machine-{first}-{last}", ["machine", *FIGURES], machines)
    days = [[d.day, *_cells(d.totals), d.prompt_tokens, d.completion_tokens] for d in _days(first, last)]
    header = ["day_utc", *FIGURES, "prompt_tokens", "completion_tokens"]
    return spreadsheet.download(f"costs-by-day-{first}-{last}", header, days)


def _cells(totals: Totals) -> Iterator[Decimal | int | None]:
    spent = [getattr(totals, category) for category in COST_CATEGORIES]
    for value in (*spent, totals.usd, totals.jobs, totals.usd_per_job, totals.charge_difference):
        yield round(value, 6) if isinstance(value, Decimal) else value
