"""The state of things in one value, for the command, the dashboard, the API and the agent's observation."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from operator import not_
from typing import Annotated

from django.conf import settings
from pydantic import Field

from fleet import clock, pools, store
from fleet.account import adoption
from fleet.core import curio
from fleet.core.forecast import evictions, need
from fleet.core.forecast.need import Timeliness
from fleet.core.money import limits
from fleet.core.values import spend
from fleet.core.values.demand import Demand, Outcomes
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Phase
from fleet.models import Alert, Approval, FleetState
from fleet.reports import backlog, freshness, mode_effect, outcomes, pool_rows
from fleet.reports.backlog import Backlog
from fleet.reports.figures import Day, Figures
from fleet.reports.pool_rows import PoolRow
from fleet.store import costs

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Queue:
    """None is unknown."""

    pending: int | None
    running: int | None
    upcoming: int | None
    oldest_pending_seconds: float | None
    arrivals_per_hour: float | None
    read_at: datetime | None
    error: str


@dataclass(frozen=True, kw_only=True)
class Jobs:
    """How the queue's jobs ended, whoever ran them."""

    last_hour: Outcomes
    last_day: Outcomes
    failing: bool  # more of them fail than chance explains


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """In jobs an hour."""

    need: float | None
    ready: float
    booting: float
    proposed: float
    own: float
    wait_minutes: float | None
    max_wait_minutes: int
    late: bool
    timeliness: Timeliness = Timeliness.UNKNOWN
    has_deadline: bool = False  # the pending jobs go by a deadline rule, and not by max_wait_minutes

    @property
    def rest_can_queue(self) -> bool:
        """The need is above the capacity, but the jobs that pile up have time to wait."""
        planned = self.ready + self.booting + self.proposed + self.own
        may_wait = self.timeliness is Timeliness.ON_TIME and not self.has_deadline
        return may_wait and planned < (self.need or 0.0) * (1 - need.TOLERANCE)


@dataclass(frozen=True, kw_only=True)
class Fleet:
    instances: int
    max_instances: int
    phases: dict[str, int]
    slots: dict[str, int]  # the places for jobs, by phase
    not_ours: int
    listed_at: datetime | None  # None if the account has never been read, and then all of this is unknown
    error: str
    stale: bool = False


@dataclass(frozen=True, kw_only=True)
class Money:
    usd_per_hour: float
    max_usd_per_hour: float
    last_day_usd: float
    max_usd_per_day: float
    month_usd: float
    month_forecast_usd: float
    max_usd_per_month: float | None
    last_day_jobs: int
    usd_per_job: float | None
    credit_usd: float | None
    runway_hours: float | None
    credit_stale: bool = False
    others_usd_per_hour: float = 0.0  # of instances that are not ours, which count for the runway alone


@dataclass(frozen=True, kw_only=True)
class Bids:
    """The totals are since the installation began. The dollars are estimates, against the best on-demand offers."""

    enabled: bool  # Policy's use_bids
    instances: int  # that we hold by bid, the outbid ones included
    outbid: int
    hours: float  # for which bids have held their GPUs
    evictions: int
    evictions_per_hour: float | None  # the best estimate for one bid; None until one has run
    discount_usd: float
    lost_usd: float  # the boots that evictions wasted, and the disks that waited
    saved_usd: float  # negative if bidding has cost more

    @property
    def in_use(self) -> bool:
        return bool(self.enabled or self.instances)


@dataclass(frozen=True, kw_only=True)
class OpenAlert:
    id: int
    kind: str
    severity: str
    text: str
    opened_at: datetime
    acknowledged: bool
    snoozed_until: datetime | None = None
    hosts_words: str = ""  # written by a stranger: never put them before a model that can act


@dataclass(frozen=True, kw_only=True)
class Status:
    sandbox: bool
    mode: Mode
    watched_at: datetime | None
    stale: bool
    demand: Queue
    jobs: Jobs
    capacity: Capacity
    fleet: Fleet
    spend: Money
    approvals_waiting: int  # all that waits for a click; the next three are parts of it
    proposals_waiting: int
    rules_waiting: int
    policy_proposals_waiting: int = 0
    alerts: list[OpenAlert]
    mode_effect: str = ""  # what the mode keeps from happening, in all pools
    today: Day | None = None  # in UTC
    yesterday: Day | None = None
    bids: Bids | None = None
    backlog: Backlog | None = None
    # Only with several pools. Demand, jobs, capacity and bids are then this pool's; fleet and spend are the account's.
    pool: Annotated[str, Field(exclude_if=not_)] = ""
    pools: Annotated[list[PoolRow], Field(exclude_if=not_)] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Work:
    """The parts of a Status that are one pool's own."""

    demand: Queue
    capacity: Capacity
    bids: Bids
    today: Day
    yesterday: Day


def work(snapshot: Snapshot, state: FleetState, pending: Backlog | None) -> Work:
    now = clock.now()
    days = Figures(now.date() - timedelta(days=1), now.date())
    return Work(
        demand=_queue(snapshot.known_demand(now), snapshot, state),
        capacity=_capacity(snapshot, pending, now),
        bids=_bids(snapshot, now),
        today=days.day(days.last),
        yesterday=days.day(days.first),
    )


def money() -> Money:
    """The account's, for a caller that needs nothing else of a Status."""
    return _money(store.load_account(), freshness.of(FleetState.current()).credit, clock.now())


def status(snapshot: Snapshot | None = None, of_all_pools: Sequence[Snapshot] = ()) -> Status:
    """The snapshots are for callers that have loaded them already."""
    now = clock.now()
    state = FleetState.current()
    if snapshot is None:
        of_all_pools = store.load_all(with_offers=False)
        snapshot = next((each for each in of_all_pools if each.pool == pools.current()), None) or store.load()
    account = store.as_account(snapshot)
    rows = []
    if snapshot.siblings:
        rows = pool_rows.of(of_all_pools or store.load_all(with_offers=False))
    fresh = freshness.of(state)
    waiting = Counter(Approval.objects.waiting().values_list("kind", flat=True))
    pending = next((row.backlog for row in rows if row.name == snapshot.pool), None) or backlog.of(snapshot, now)
    own = work(snapshot, state, pending)
    return Status(
        sandbox=settings.SANDBOX,
        mode=snapshot.policy.mode,
        watched_at=state.watched_at,
        stale=fresh.watch.stale,
        demand=own.demand,
        jobs=_jobs(snapshot, now),
        capacity=own.capacity,
        backlog=pending,
        fleet=_fleet(account, fresh.listing),
        spend=_money(account, fresh.credit, now),
        approvals_waiting=waiting.total(),
        proposals_waiting=waiting[Approval.Kind.STEP],
        policy_proposals_waiting=Approval.objects.waiting().filter(operation="set_policy").count() if waiting else 0,
        rules_waiting=waiting[Approval.Kind.RULE] + waiting[Approval.Kind.RULE_ENDING],
        alerts=[_open_alert(alert) for alert in Alert.objects.open().worst_first()],
        mode_effect=mode_effect.of(snapshot.policy.mode, of_all_pools if snapshot.siblings else [snapshot]),
        today=own.today,
        yesterday=own.yesterday,
        bids=own.bids,
        pool=snapshot.pool if len(rows) > 1 else "",
        pools=rows if len(rows) > 1 else [],
    )


def _queue(demand: Demand | None, snapshot: Snapshot, state: FleetState) -> Queue:
    if demand is None:
        unknown = dict.fromkeys(("pending", "running", "upcoming", "oldest_pending_seconds", "arrivals_per_hour"))
        return Queue(**unknown, read_at=snapshot.demand_at, error=state.demand_error)
    return Queue(
        pending=demand.pending,
        running=demand.running,
        upcoming=demand.upcoming,
        oldest_pending_seconds=demand.oldest_pending_seconds,
        arrivals_per_hour=snapshot.trend.arrivals_per_hour,
        read_at=snapshot.demand_at,
        error=state.demand_error,
    )


def _jobs(snapshot: Snapshot, now: datetime) -> Jobs:
    record = snapshot.trend.outcomes
    return Jobs(
        last_hour=outcomes.since(now - timedelta(hours=1), record),
        last_day=outcomes.since(now - timedelta(days=1), record),
        failing=record.failing is not None,
    )


def _capacity(snapshot: Snapshot, pending: Backlog | None, now: datetime) -> Capacity:
    try:
        outlook = need.outlook(snapshot, now)
    except Exception:  # the page with Pause and Drain everything must open whatever else fails
        logger.exception("The capacity can't be worked out.")
        nothing = dict.fromkeys(("ready", "booting", "proposed", "own"), 0.0)
        outlook = need.Outlook(need=None, wait_minutes=None, timeliness=Timeliness.UNKNOWN, deadline=None, **nothing)
    outlook = replace(outlook, timeliness=backlog.timeliness(outlook.timeliness, pending))
    return Capacity(
        need=outlook.need,
        ready=outlook.ready,
        booting=outlook.booting,
        proposed=outlook.proposed,
        own=outlook.own,
        wait_minutes=outlook.wait_minutes,
        max_wait_minutes=curio.allowed_wait_minutes(snapshot, snapshot.known_demand(now)),
        late=outlook.late,
        timeliness=outlook.timeliness,
        has_deadline=outlook.deadline is not None,
    )


def _fleet(snapshot: Snapshot, listing: freshness.Source) -> Fleet:
    counts = Counter(worker.phase for worker in snapshot.workers)
    slots = Counter[str]()
    for worker in snapshot.workers:
        slots[worker.phase.value] += worker.slots
    return Fleet(
        instances=len(snapshot.workers),
        max_instances=snapshot.policy.max_instances,
        phases={phase.value: counts[phase] for phase in Phase if counts[phase]},
        slots=dict(slots),
        not_ours=adoption.foreign().count(),
        listed_at=snapshot.listed_at,
        error=listing.error,
        stale=listing.stale,
    )


def _money(snapshot: Snapshot, credit: freshness.Source, now: datetime) -> Money:
    usd, jobs = costs.recent(timedelta(days=1))
    return Money(
        usd_per_hour=limits.usd_per_hour(snapshot),
        max_usd_per_hour=snapshot.policy.max_usd_per_hour,
        last_day_usd=spend.spent_today(snapshot.spend, now),
        max_usd_per_day=snapshot.policy.max_usd_per_day,
        month_usd=spend.spent_this_month(snapshot.spend, now),
        month_forecast_usd=limits.month_forecast(snapshot, now),
        max_usd_per_month=snapshot.policy.max_usd_per_month,
        last_day_jobs=jobs,
        usd_per_job=usd / jobs if jobs else None,
        credit_usd=snapshot.credit,
        runway_hours=limits.runway_hours(snapshot, now),
        credit_stale=credit.stale,
        others_usd_per_hour=snapshot.others_usd_per_hour,
    )


def _bids(snapshot: Snapshot, now: datetime) -> Bids:
    record = snapshot.notes.bids
    phases = [worker.phase for worker in snapshot.workers if worker.price.is_bid]
    return Bids(
        enabled=snapshot.policy.use_bids,
        instances=len(phases),
        outbid=phases.count(Phase.OUTBID),
        hours=record.hours,
        evictions=record.evictions,
        evictions_per_hour=evictions.market_rate(snapshot, now) if record.hours else None,
        discount_usd=record.discount_usd,
        lost_usd=record.lost_usd,
        saved_usd=record.saved_usd,
    )


def _open_alert(alert: Alert) -> OpenAlert:
    return OpenAlert(
        id=alert.id,
        kind=alert.kind,
        severity=alert.severity,
        text=alert.text,
        hosts_words=alert.hosts_words,
        opened_at=alert.opened_at,
        acknowledged=alert.acknowledged_at is not None,
        snoozed_until=alert.snoozed_until if alert.is_snoozed else None,
    )
