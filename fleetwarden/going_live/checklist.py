"""The steps to a live fleet. Only `doctor`'s checks tick them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from django.conf import settings
from django.urls import reverse

from fleet import pools
from fleet.core.values.alert_kinds import AlertKind
from fleet.core.values.policy import Mode
from fleet.links import in_pool
from fleet.models import Alert, FleetState, Policy
from fleet.reports import freshness
from fleet.reports.status import Status
from fleetwarden import doctor
from fleetwarden.doctor.checks import Check
from fleetwarden.doctor.finding import Grade
from fleetwarden.models import CheckResult

ALERTS_CHECKED = 20
BADGES: dict[str, tuple[str, str]] = {
    Grade.OK: ("passed", "good"),
    Grade.SKIPPED: ("skipped", ""),
    Grade.WARNING: ("warning", "warn"),
    Grade.FAILURE: ("failed", "bad"),
}


def _queue_trouble(since: datetime) -> str:
    state = FleetState.current()
    return _failing(freshness.of(state).queue.error, state, since)


def _account_trouble(since: datetime) -> str:
    state = FleetState.current()
    return _failing(freshness.of(state).listing.error, state, since)


def _failing(error: str, state: FleetState, since: datetime) -> str:
    if error and state.watched_at and state.watched_at >= since:
        return f"It has failed since the last check. {error}"
    return ""


def _model_trouble(since: datetime) -> str:
    failing = Alert.objects.filter(kind=AlertKind.MODEL_UNREACHABLE, resolved_at=None, opened_at__gte=since)
    return failing.values_list("text", flat=True).first() or ""


def _alert_trouble(since: datetime) -> str:
    lately = Alert.objects.filter(opened_at__gte=since).values_list("failed_deliveries", "delivered_at")
    if next((failures for failures, delivered_at in lately[:ALERTS_CHECKED] if failures or delivered_at), 0):
        return "The last alert didn't get through."
    return ""


@dataclass(frozen=True)
class Step:
    key: str
    title: str
    how: str
    check_names: tuple[str, ...]  # the first must pass, and the others may also be skipped
    button: str = "Check"
    needs_account: bool = False  # what is done in the sandbox doesn't carry over
    is_optional: bool = False
    trouble: Callable[[datetime], str] | None = None  # what has gone wrong in use, since its checks passed

    @property
    def checks(self) -> list[Check]:
        return [doctor.CHECKS_BY_NAME[name] for name in self.check_names]

    @property
    def for_each_pool(self) -> bool:
        return self.checks[0].for_each_pool

    @property
    def url(self) -> str:
        return f"{reverse('admin:going_live')}#{self.key}"


STEPS = (
    Step(
        "server",
        "Check this server",
        "Set PUBLIC_URL if people or workers reach it from elsewhere.",
        ("Database", "Settings", "Site", "Runs"),
    ),
    Step(
        "queue",
        "Connect your queue",
        "Fleetwarden reads it to see how much work waits.",
        ("Demand",),
        trouble=_queue_trouble,
    ),
    Step(
        "account",
        "Connect your vast.ai account",
        "A live account starts in observe, where nothing is rented unless you ask.",
        ("vast.ai key", "Timers"),
        trouble=_account_trouble,
    ),
    Step(
        "limits",
        "Set your limits",
        "Choose the most dollars a day. Nothing is rented that would pass that.",
        ("Limits", "Credit"),
        needs_account=True,
    ),
    Step(
        "worker",
        "Describe your worker",
        "Name its image, and say how it reaches your queue. A private broker needs a tunnel.",
        ("Worker", "Start script", "Broker", "Tunnel", "Serializer", "Curio", "Prover", "Bids", "Offers"),
        needs_account=True,
    ),
    Step(
        "alerts",
        "Make sure that alerts reach you",
        "Give an Apprise address that wakes you, such as a topic on ntfy.sh. "
        "A server that has died can't alert you, so add a monitor too.",
        ("Alerts", "Heartbeat"),
        button="Send a test",
        trouble=_alert_trouble,
    ),
    Step(
        "model",
        "Choose a model, if you want one",
        "Without a model the planner acts alone, and nobody reads your messages.",
        ("Model", "Context"),
        is_optional=True,
        trouble=_model_trouble,
    ),
    Step(
        "trial",
        "Try one worker",
        "Put a job in the queue, rent one instance, and follow it to its first job. This costs money.",
        ("Trial",),
        needs_account=True,
    ),
)
STEPS_BY_KEY = {step.key: step for step in STEPS}


@dataclass(frozen=True)
class Row:
    """One check as it stands."""

    name: str
    result: CheckResult | None  # None unless it has run with the present settings
    outdated_at: datetime | None  # when it last ran, with other settings
    lines: tuple[str, ...]  # that .env lacks
    is_simulated: bool  # it looks at the sandbox's account
    has_failed_since: bool = False  # in use

    @property
    def grade(self) -> str:
        if self.result:
            return self.result.grade
        return ""

    @property
    def badge(self) -> tuple[str, str]:
        if self.has_failed_since:
            return ("failed since", "bad")
        # The sandbox answers in place of what isn't set, which must not look like a pass.
        if self.lines and self.grade not in (Grade.WARNING, Grade.FAILURE):
            return ("not set", "")
        if self.is_simulated and self.grade == Grade.OK:
            return ("simulated", "")
        return BADGES.get(self.grade, ("not checked", ""))

    @property
    def fix(self) -> list[str]:
        """Words and commands by turns."""
        if self.result and self.result.fix:
            return self.result.fix.split("`")
        return []

    @property
    def is_shown(self) -> bool:
        """What was skipped is folded away."""
        return self.grade != Grade.SKIPPED or bool(self.lines)


@dataclass(frozen=True)
class Part:
    """A step in one pool, or for the account."""

    step: Step
    pool: str  # empty unless there are several, and the step is for each
    rows: list[Row]
    trouble: str

    @property
    def must_wait(self) -> bool:
        return self.step.needs_account and settings.SANDBOX

    @property
    def is_set(self) -> bool:
        return not self.must_wait and not self.rows[0].lines

    @property
    def done(self) -> bool:
        first, *others = [row.grade for row in self.rows]
        return self.is_set and not self.trouble and first == Grade.OK and set(others) <= {Grade.OK, Grade.SKIPPED}

    @property
    def has_failed(self) -> bool:
        return self.is_set and (bool(self.trouble) or any(row.grade == Grade.FAILURE for row in self.rows))

    @property
    def problem(self) -> str:
        if not self.is_set:
            return ""
        by_grade = {row.grade: row.result.text for row in reversed(self.rows) if row.result}
        text = by_grade.get(Grade.FAILURE) or self.trouble or by_grade.get(Grade.WARNING, "")
        if text and self.pool:
            return f"Pool {self.pool}: {text}"
        return text

    @property
    def lines(self) -> str:
        return "\n".join(line for row in self.rows for line in row.lines)

    @property
    def folded(self) -> list[Row]:
        return [row for row in self.rows if not row.is_shown]

    @property
    def query_variable(self) -> str:
        return pools.variable("DEMAND_QUERY", self.pool)

    @property
    def root(self) -> str:
        """Of the site in its pool."""
        return in_pool(reverse("admin:index"), self.pool or pools.chosen())


@dataclass(frozen=True)
class Item:
    """A step as it stands in all pools."""

    step: Step
    parts: list[Part]

    @property
    def title(self) -> str:
        return self.step.title

    @property
    def done(self) -> bool:
        return all(part.done for part in self.parts)

    @property
    def has_failed(self) -> bool:
        return any(part.has_failed for part in self.parts)

    @property
    def problem(self) -> str:
        worst_first = sorted(self.parts, key=lambda part: not part.has_failed)
        return next((part.problem for part in worst_first if part.problem), "")

    @property
    def checked_at(self) -> datetime | None:
        return min((row.result.checked_at for part in self.parts for row in part.rows if row.result), default=None)


def items() -> list[Item]:
    """For all pools, unless one is chosen."""
    policies = Policy.of_each_pool()
    is_named = len(policies) > 1
    shown = [policy for policy in policies if pools.chosen() in ("", policy.pool)]
    stored = CheckResult.objects.in_bulk()
    return [
        Item(step, [_part(step, policy, stored, is_named) for policy in (shown if step.for_each_pool else shown[:1])])
        for step in STEPS
    ]


def for_dashboard(now: Status) -> list[Item]:
    """Empty while a live fleet is out of observe mode."""
    if not now.sandbox and now.mode is not Mode.OBSERVE:
        return []
    return items()


def run(*steps: Step) -> None:
    """In all pools, unless one is chosen."""
    list(doctor.examine(send_alert=True, only=[name for step in steps for name in step.check_names]))


def _part(step: Step, policy: Policy, stored: Mapping[str, CheckResult], is_named: bool) -> Part:
    with pools.use(policy.pool):
        rows = [_row(step, check, policy, stored) for check in step.checks]
        first = rows[0].result
        trouble = ""
        if step.trouble and first and not rows[0].lines and first.grade in (Grade.OK, Grade.WARNING):
            trouble = pools.in_own_terms(step.trouble(first.checked_at))
            rows[0] = replace(rows[0], has_failed_since=bool(trouble))
    return Part(step, policy.pool if is_named and step.for_each_pool else "", rows, trouble)


def _row(step: Step, check: Check, policy: Policy, stored: Mapping[str, CheckResult]) -> Row:
    result = stored.get(check.full_name)
    outdated_at = None
    if check.is_instant:
        result = doctor.result_now(check)
    elif result and result.basis != check.basis(policy):
        outdated_at = result.checked_at
        result = None
    is_simulated = settings.SANDBOX and (step.needs_account or "VAST_API_KEY" in check.variables)
    return Row(check.name, result, outdated_at, check.missing_lines(), is_simulated)
