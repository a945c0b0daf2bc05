"""The way from the sandbox to a live account, as steps that `doctor`'s checks tick, and the page that runs them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse

from fleet.admin import pages
from fleet.core.values.alert_kinds import AlertKind
from fleet.core.values.policy import Mode
from fleet.models import Alert, Policy
from fleet.reports.status import Status, status
from fleetwarden import doctor
from fleetwarden.doctor.finding import Grade
from fleetwarden.models import CheckResult

ALERTS_CHECKED = 20
UNREAD = "It hasn't been read lately."


def _queue_problem(now: Status) -> str:
    if now.demand.pending is None:
        return now.demand.error or UNREAD
    return ""


def _account_problem(now: Status) -> str:
    if now.fleet.stale:
        return now.fleet.error or UNREAD
    return now.fleet.error


def _model_problem(now: Status) -> str:
    return next((alert.text for alert in now.alerts if alert.kind == AlertKind.MODEL_UNREACHABLE), "")


def _alert_problem(now: Status) -> str:
    latest = Alert.objects.values_list("failed_deliveries", "delivered_at")[:ALERTS_CHECKED]
    if next((failures for failures, delivered_at in latest if failures or delivered_at), 0):
        return "The last alert didn't get through."
    return ""


@dataclass(frozen=True)
class Step:
    title: str
    how: str
    checks: tuple[str, ...]  # the first must pass, and the others may also be skipped
    lines: tuple[str, ...] = ()  # what only .env can hold
    section: str = ""  # of Policy's page
    needs_account: bool = False  # what is done in the sandbox doesn't carry over
    problem: Callable[[Status], str] | None = None  # what has gone wrong since its checks passed


STEPS = (
    Step(
        "Check this server",
        "Set PUBLIC_URL if people or workers reach it from elsewhere.",
        ("Database", "Settings", "Site", "Runs"),
    ),
    Step(
        "Connect your queue",
        "Simulated workers can't serve a real queue, so switch the sandbox to observe.",
        ("Demand", "Curio"),
        ("DEMAND_URL=rq+redis://HOST/0?queue=default",),
        problem=_queue_problem,
    ),
    Step(
        "Choose a model, if you want one",
        "Without a model the planner acts alone, and nobody reads your messages.",
        ("Model", "Context"),
        ("LLM_MODEL=NAME", "OPENAI_BASE_URL=https://api.openai.com/v1", "OPENAI_API_KEY=KEY"),
        problem=_model_problem,
    ),
    Step(
        "Make sure that alerts reach you",
        "A server that has died can't alert you, so add a monitor too. Checking sends a test to each.",
        ("Alerts", "Heartbeat"),
        ("ALERT_URLS=ntfy://TOPIC", "HEARTBEAT_URL=https://MONITOR/PING"),
        problem=_alert_problem,
    ),
    Step(
        "Connect your vast.ai account",
        "A live account gets a new database, in observe mode.",
        ("vast.ai key", "Credit", "Timers"),
        ("VAST_API_KEY=KEY",),
        needs_account=True,
        problem=_account_problem,
    ),
    Step(
        "Describe your worker",
        "Choose your queue's preset, and give Policy the image and its variables.",
        ("Worker", "Start script", "Broker", "Serializer", "Prover", "Bids", "Offers"),
        section="worker",
        needs_account=True,
    ),
    Step(
        "Set your limits",
        "Choose the most dollars a day, and review the others.",
        ("Limits",),
        section="money",
        needs_account=True,
    ),
    Step(
        "Try one worker", "Rent one from the dashboard, and follow it to its first job.", ("Trial",), needs_account=True
    ),
)


@dataclass(frozen=True)
class Item:
    """A step as it stands. `results` holds None for a check that hasn't been run with the present settings."""

    step: Step
    results: dict[str, CheckResult | None]
    is_set: bool
    live_problem: str

    @property
    def problem(self) -> str:
        failed = (
            result for result in self.results.values() if result and result.grade in (Grade.WARNING, Grade.FAILURE)
        )
        if not self.is_set:
            return ""
        return next((result.text for result in failed), self.live_problem)

    @property
    def title(self) -> str:
        return self.step.title

    @property
    def url(self) -> str:
        if self.step.section:
            return f"{reverse('admin:fleet_policy_changelist')}#{self.step.section}"
        return ""

    @property
    def done(self) -> bool:
        first, *others = [result.grade if result else "" for result in self.results.values()]
        return self.is_set and not self.problem and first == Grade.OK and set(others) <= {Grade.OK, Grade.SKIPPED}

    @property
    def checked_at(self) -> datetime | None:
        return min((result.checked_at for result in self.results.values() if result), default=None)


def items(now: Status) -> list[Item]:
    policy = Policy.current()
    stored = CheckResult.objects.in_bulk()
    current = {
        check.name: stored[check.full_name]
        for check in doctor.CHECKS
        if check.full_name in stored and stored[check.full_name].basis == check.basis(policy)
    }
    return [_item(step, {name: current.get(name) for name in step.checks}, now) for step in STEPS]


def for_dashboard(now: Status) -> list[Item]:
    """Empty while a live fleet is out of observe mode."""
    if not now.sandbox and now.mode is not Mode.OBSERVE:
        return []
    return items(now)


def _item(step: Step, results: dict[str, CheckResult | None], now: Status) -> Item:
    is_set = not (step.needs_account and now.sandbox)
    if step.lines and not getattr(settings, step.lines[0].partition("=")[0]):
        is_set = False
    return Item(step, results, is_set, step.problem(now) if step.problem and is_set else "")


def page(request: HttpRequest) -> HttpResponseBase:
    """A POST runs one step's checks, or all of them."""
    if request.method != "POST":
        return pages.render(request, "admin/dashboard/going_live.html", title="Going live", checklist=items(status()))
    number = request.GET.get("step", "")
    chosen = [step for position, step in enumerate(STEPS, start=1) if number == str(position)] or list(STEPS)
    list(doctor.examine(send_alert=True, only=[name for step in chosen for name in step.checks]))
    return redirect(f"{reverse('admin:going_live')}#step-{STEPS.index(chosen[0]) + 1}")
