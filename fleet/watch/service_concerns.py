"""The conditions worth an alert that the core can't see: outages, the ledger and the bill."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal

from fleet import clock, pools, store
from fleet.account import adoption
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import StepKind
from fleet.core.values.words import dollars, plural
from fleet.ledger import billing
from fleet.models import Action, Approval, FleetState
from fleet.store import costs
from fleet.watch import clock_steps

KINDS = (
    AlertKind.VAST_UNREACHABLE,
    AlertKind.DEMAND_UNREACHABLE,
    AlertKind.DESTROY_FAILING,
    AlertKind.LAUNCHES_FAILING,
    AlertKind.APPROVAL_WAITING,
    AlertKind.SEARCH_QUOTA,
    AlertKind.CHARGES_DIFFER,
    AlertKind.CLOCK_WRONG,
    AlertKind.FLEET_DRAINED,
    AlertKind.PLAN_BLOCKED,
    AlertKind.EARLIER_WORKERS,
)
# One failed read isn't news.
WARN_AFTER = timedelta(minutes=4)
CRITICAL_AFTER = timedelta(minutes=30)
BLOCKED_WARN_AFTER = timedelta(minutes=15)
CHARGES_WARN_AFTER = timedelta(hours=1)
NAMED_CARDS = 3
NAMED_INSTANCES = 20
REFUSED_CREATES = 3
CHARGES_MAY_DIFFER_USD = Decimal(1)
CHARGES_MAY_DIFFER_SHARE = Decimal("0.1")


def concerns(snapshot: Snapshot) -> Iterator[Concern]:
    """Those of the snapshot's pool, which must be the current one. The account's come with those of `default`."""
    state = FleetState.current()
    yield from _outages(state, snapshot)
    yield from _blocked_plan(state, snapshot)
    yield from _refused_creates()
    if snapshot.pool == pools.DEFAULT:
        with pools.use(""):
            of_account = list(_of_account(state, store.as_account(snapshot)))
        yield from of_account


def _of_account(state: FleetState, snapshot: Snapshot) -> Iterator[Concern]:
    yield from _failing_destroys()
    yield from _waiting_clicks()
    yield from _differing_charges()
    yield from _unread_charges(state, snapshot)
    yield from _earlier_workers()
    yield from billing.drained(snapshot)
    yield from _unknown_spend(state)
    yield from clock_steps.concerns()
    if state.search_blocked_until and clock.now() < state.search_blocked_until:
        text = f"vast.ai's search quota is spent until {state.search_blocked_until:%H:%M} UTC, so launches must wait."
        yield Concern(kind=AlertKind.SEARCH_QUOTA, text=text)


def _outages(state: FleetState, snapshot: Snapshot) -> Iterator[Concern]:
    severity = _severity(state.vast_failing_since)
    if severity:
        text = f"Calls to vast.ai have failed since {state.vast_failing_since:%H:%M} UTC. Instances go on billing."
        yield Concern(kind=AlertKind.VAST_UNREACHABLE, severity=severity, text=f"{text} {state.vast_error}")
    severity = _severity(state.demand_failing_since)
    if severity:
        text = (
            f"Demand has been unknown since {state.demand_failing_since:%H:%M} UTC. After "
            f"{plural(snapshot.policy.max_blind_minutes, 'minute')} the fleet shrinks to "
            f"min_instances ({snapshot.policy.min_instances})."
        )
        yield Concern(kind=AlertKind.DEMAND_UNREACHABLE, severity=severity, text=f"{text} {state.demand_error}")


def _severity(since: datetime | None) -> Severity | None:
    if since is None or clock.now() - since < WARN_AFTER:
        return None
    if clock.now() - since >= CRITICAL_AFTER:
        return Severity.CRITICAL
    return Severity.WARNING


def _blocked_plan(state: FleetState, snapshot: Snapshot) -> Iterator[Concern]:
    since = state.blocked_since
    if since and clock.now() - since >= BLOCKED_WARN_AFTER and snapshot.policy.mode is not Mode.PAUSED:
        advice = (
            "Every run tries again. If Policy or a rule is in the way, loosen it; the Offers page shows what is left."
        )
        text = f"No launch has been possible since {since:%H:%M} UTC. {state.blocked_by} {advice}"
        yield Concern(kind=AlertKind.PLAN_BLOCKED, text=text)


def _failing_destroys() -> Iterator[Concern]:
    doubtful = Action.objects.filter(status=Action.Status.DOUBTFUL).prefetch_related("instance")
    failing = [a for a in doubtful if a.kind == StepKind.DESTROY and a.attempts > 1 and _severity(a.updated_at)]
    failing = [action for action in failing if action.instance and action.instance.instance_id]
    if failing:
        targets = ", ".join(action.target for action in failing[:10])
        text = f"Fleetwarden can't destroy {targets}. Check vast.ai's console. {failing[0].outcome}"
        yield Concern(kind=AlertKind.DESTROY_FAILING, severity=Severity.CRITICAL, text=text)


def _refused_creates() -> Iterator[Concern]:
    lately = Action.objects.filter(created_at__gt=clock.now() - timedelta(hours=1), attempts__gt=0)
    lately = lately.filter(pool=pools.current())
    creates = [action for action in lately.order_by("-created_at", "-id") if action.kind == StepKind.LAUNCH]
    latest = creates[:REFUSED_CREATES]
    if len(latest) == REFUSED_CREATES and all(action.status == Action.Status.FAILED for action in latest):
        text = f"The last {REFUSED_CREATES} attempts to rent an instance failed. {latest[0].outcome}"
        yield Concern(kind=AlertKind.LAUNCHES_FAILING, subject="creates", text=text)


def _waiting_clicks() -> Iterator[Concern]:
    """A new subject is a new message. Steps that only replace expired ones are not news; any after a click are."""
    waiting = list(Approval.objects.waiting())
    steps = [approval for approval in waiting if approval.kind == Approval.Kind.STEP]
    others = [approval for approval in waiting if approval.kind != Approval.Kind.STEP]
    if others:
        yield _waiting_concern(f"cards since {others[-1].asked_at:%Y-%m-%d %H:%M}", others)
    if steps:
        decided = Approval.objects.filter(kind=Approval.Kind.STEP, closed_at__lte=steps[0].asked_at).exclude(
            decided_by=""
        )
        yield _waiting_concern(f"after action {decided.values_list('subject_id', flat=True).first() or 0}", steps)


def _waiting_concern(subject: str, waiting: list[Approval]) -> Concern:
    named = [str(approval) for approval in waiting[:NAMED_CARDS]]
    if len(waiting) > NAMED_CARDS:
        named.append(f"and {len(waiting) - NAMED_CARDS} more")
    return Concern(
        kind=AlertKind.APPROVAL_WAITING, subject=subject, text=f"Waiting for your click: {'; '.join(named)}."
    )


def _differing_charges() -> Iterator[Concern]:
    today = clock.now().date()
    totals = costs.totals(today - timedelta(days=1), today)
    # Charging less than we counted is expected: a conflict in vast.ai's rules is counted the dearer way.
    if totals.charge_difference > max(CHARGES_MAY_DIFFER_USD, totals.usd * CHARGES_MAY_DIFFER_SHARE):
        text = (
            f"vast.ai has charged {dollars(totals.charge_difference)} more than the {dollars(totals.usd)} counted here "
            "since yesterday, and not for traffic. The limits count that too. Its billing page shows what it was for."
        )
        yield Concern(kind=AlertKind.CHARGES_DIFFER, text=text)


def _unread_charges(state: FleetState, snapshot: Snapshot) -> Iterator[Concern]:
    since = state.charges_failing_since
    if since and clock.now() - since >= CHARGES_WARN_AFTER and snapshot.workers and not state.restored_at:
        text = (
            f"vast.ai's charges have been unreadable since {since:%d %b %H:%M} UTC, so the limits may miss the "
            "workers' traffic. Check that VAST_API_KEY has the billing_read permission."
        )
        yield Concern(kind=AlertKind.CHARGES_DIFFER, subject="unread", text=text)


def _earlier_workers() -> Iterator[Concern]:
    earlier = list(adoption.earlier_workers())
    if not earlier:
        return
    named = ", ".join(str(instance.instance_id) for instance in earlier[:NAMED_INSTANCES])
    if len(earlier) > NAMED_INSTANCES:
        named += f" and {len(earlier) - NAMED_INSTANCES} more"
    text = (
        f"An earlier installation of Fleetwarden, perhaps one whose data was lost, rented these instances: {named}. "
        f"They bill {dollars(sum(map(costs.hourly_usd, earlier)))} an hour outside the limits, "
        "and any timer that it set will destroy them. "
        "Adopt them on this alert's page, or with the command adopt --earlier. "
        "If that installation still runs, leave them to it."
    )
    yield Concern(kind=AlertKind.EARLIER_WORKERS, severity=Severity.CRITICAL, text=text)


def _unknown_spend(state: FleetState) -> Iterator[Concern]:
    # The watch keeps house after it has raised its alerts, so this waits until it has had a try.
    if state.restored_at and state.housekept_at:
        text = (
            "vast.ai's charges can't be read, so the restored database lacks what was spent since its backup, and the "
            "day's and the month's limits may be passed. Check that VAST_API_KEY has the billing_read permission."
        )
        yield Concern(kind=AlertKind.CHARGES_DIFFER, subject="restore", text=text)
