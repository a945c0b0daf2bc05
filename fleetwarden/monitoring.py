"""/healthz and /metrics."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from datetime import datetime, timedelta

from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from agent.models import Run
from fleet import alerts, clock, pools, store
from fleet.alerts import delivery
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.demand import Outcomes
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Phase
from fleet.models import Action, FleetState, Policy, PolicyChange
from fleet.reports.backlog import Backlog
from fleet.reports.pool_rows import PoolRow
from fleet.reports.status import Status, Work, status, work
from fleetwarden.access.bearer import may_view
from fleetwarden.api import errors

# Both leave time for a frozen cluster to be restarted, or for another one to take over.
WATCH_OVERDUE = timedelta(minutes=10)
RUN_OVERDUE = timedelta(minutes=15)
STARTING_UP = timedelta(minutes=2)
FAILED_RUNS = 3


logger = logging.getLogger(__name__)

BY_DAY = {
    "day_cost_usd": ("usd", "Spent on rentals."),
    "day_jobs": ("jobs", "Finished by rented workers."),
    "day_jobs_done": ("jobs_done", "The queue's jobs that succeeded."),
    "day_jobs_failed": ("jobs_failed", "The queue's jobs that raised an error."),
    "day_jobs_lost": ("jobs_lost", "The queue's jobs whose host vanished, and that won't run again."),
    "day_jobs_run_again": ("jobs_run_again", "The queue's jobs whose host vanished, and that were queued again."),
    "day_jobs_untimed": ("jobs_untimed", "The queue's jobs whose wait is unknown."),
    "day_jobs_on_time": ("jobs_on_time", "The queue's jobs that started in time."),
    "day_jobs_late": ("jobs_late", "The queue's jobs that started late."),
    "day_on_time_ratio": ("on_time_share", "The share of the queue's jobs that started in time."),
    "day_revenue_usd": ("revenue_usd", "Earned by rented workers."),
    "day_revenue_fil": ("revenue_fil", "Paid by the Snark Market for rented workers' proofs."),
    "day_profit_usd": ("profit_usd", "Revenue less cost."),
    "day_margin_usd_per_job": ("margin_usd_per_job", "The profit on one job."),
    "day_evictions": ("evictions", "How often a bid lost its GPUs."),
    "day_bids_saved_usd": ("bids_saved_usd", "An estimate of what bidding saved, after its evictions."),
}


def stall() -> str:
    """What has stopped, or nothing."""
    state = FleetState.current()
    if state.watched_at is None or abs(clock.now() - state.watched_at) > WATCH_OVERDUE:
        return f"No watch has run{_since(state.watched_at)}, so no deadline or limit is being enforced."
    if _runs_are_excused():
        return ""
    latest = list(Run.objects.order_by("-id")[:FAILED_RUNS])
    if not latest or abs(clock.now() - latest[0].started_at) > RUN_OVERDUE:
        return f"The agent has not run{_since(latest[0].started_at if latest else None)}."
    failed = [run for run in latest if run.ending in (Run.Ending.FAILED, Run.Ending.ABANDONED)]
    # An outage elsewhere has its own alert, and restarting this server wouldn't end it.
    if len(failed) == FAILED_RUNS and not (state.vast_error or state.demand_error):
        return f"The agent's last {FAILED_RUNS} runs have failed."
    return ""


def keep_alert(serving_since: datetime) -> None:
    """Opens, delivers or resolves the alert."""
    text = stall()
    if not text:
        alerts.resolve(AlertKind.AGENT_NOT_RUNNING)
    elif abs(clock.now() - serving_since) > STARTING_UP:
        text += " Instances go on billing. Check that `serve` is running, and read its log."
        concern = Concern(kind=AlertKind.AGENT_NOT_RUNNING, severity=Severity.CRITICAL, text=text)
        alerts.sync([concern], [AlertKind.AGENT_NOT_RUNNING])
        delivery.deliver_alerts()


def _runs_are_excused() -> bool:
    """While the fleet is paused, and until the first run after that is due."""
    lately = PolicyChange.objects.filter(at__gt=clock.now() - RUN_OVERDUE).values_list("changes", flat=True)
    return Mode.PAUSED in (Policy.current().mode, *(mode for changes in lately for mode in changes.get("mode", ())))


def _since(moment: datetime | None) -> str:
    if moment:
        return f" since {moment:%Y-%m-%d %H:%M} UTC"
    return " yet"


@require_safe
@never_cache
def healthz(request: HttpRequest) -> JsonResponse:
    """Open to anybody, so it says nothing about the fleet."""
    try:
        problem = stall()
    except DatabaseError as error:
        logger.error("The health check can't read the database: %s", error)
        problem = "The database can't be read."
    return JsonResponse({"healthy": not problem, "problem": problem}, status=503 if problem else 200)


@require_safe
@never_cache
def metrics(request: HttpRequest) -> HttpResponse:
    if not may_view(request):
        return errors.refusal(401, errors.NO_TOKEN)
    return HttpResponse(generate_latest(FleetCollector()), content_type=CONTENT_TYPE_PLAIN_0_0_4)


class FleetCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        snapshots = store.load_all(with_offers=False)
        current = status(snapshots[0], snapshots)
        for part in (_agent, _fleet, _money):
            yield from part(current)
        states = FleetState.of_each_pool()
        if not current.pools:
            yield from _of_pool(snapshots[0], states[pools.DEFAULT], current.backlog)
            return
        families: dict[str, Metric] = {}
        for snapshot, row in zip(snapshots, current.pools, strict=False):
            with pools.use(snapshot.pool):
                own = _of_pool(snapshot, states[snapshot.pool], row.backlog)
                _add_labelled(families, snapshot.pool, (*own, *_share(row)))
        yield from families.values()


def _of_pool(snapshot: Snapshot, state: FleetState, pending: Backlog | None) -> Iterator[Metric]:
    """These get a `pool` label once there are several."""
    current = work(snapshot, state, pending)
    yield _outcomes(snapshot.trend.outcomes.totals)
    for part in (_demand, _bids, _days):
        yield from part(current, snapshot)
    yield CounterMetricFamily("fleetwarden_spent_usd", "Spent on rentals.", float(state.total_usd))
    yield CounterMetricFamily("fleetwarden_jobs_completed", "Finished by rented workers.", state.total_jobs)


def _share(row: PoolRow) -> Iterator[Metric]:
    spend = {"hour": row.usd_per_hour, "day": row.last_day_usd, "month": row.month_usd}
    yield _gauge("pool_instances", "A pool's part of the instances.", row.instances)
    yield _gauges("pool_spend_usd", "A pool's part of the spend.", "period", spend)


def _add_labelled(families: dict[str, Metric], pool: str, metrics: Iterable[Metric]) -> None:
    for metric in metrics:
        family = families.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
        family.samples += (sample._replace(labels={**sample.labels, "pool": pool}) for sample in metric.samples)


def _outcomes(totals: Outcomes) -> Metric:
    family = CounterMetricFamily("fleetwarden_job_outcomes", "The queue's jobs, by how they ended.", labels=["outcome"])
    for name, count in asdict(totals).items():
        if count is not None:
            family.add_metric([name], count)
    return family


def _agent(current: Status) -> Iterator[Metric]:
    last_run_at = Run.objects.values_list("started_at", flat=True).first()
    alerts = Counter(alert.severity for alert in current.alerts)
    waiting = {
        "action": current.proposals_waiting,
        "rule": current.rules_waiting,
        "policy": current.policy_proposals_waiting,
        "other": current.approvals_waiting
        - current.proposals_waiting
        - current.rules_waiting
        - current.policy_proposals_waiting,
    }
    yield _gauge("healthy", "1 while /healthz passes.", not stall())
    yield _gauge("sandbox", "1 if the market is simulated.", current.sandbox)
    yield _gauges("mode", "1 for the current mode.", "mode", {mode.value: mode == current.mode for mode in Mode})
    yield _gauge("last_watch_timestamp_seconds", "When the last watch ran.", _seconds(current.watched_at))
    yield _gauge("last_run_timestamp_seconds", "When the last run started.", _seconds(last_run_at))
    yield _gauges("open_alerts", "Open alerts.", "severity", {each.value: alerts[each] for each in Severity})
    yield _gauges("waiting_approvals", "What waits for a person.", "kind", waiting)


def _demand(current: Work, snapshot: Snapshot) -> Iterator[Metric]:
    queue = current.demand
    capacity = current.capacity
    known = current.demand.pending is not None
    jobs = {"pending": queue.pending, "running": queue.running, "upcoming": queue.upcoming}
    rates = {"ready": capacity.ready, "booting": capacity.booting, "proposed": capacity.proposed, "own": capacity.own}
    if capacity.wait_minutes is None:
        wait = None
    else:
        wait = capacity.wait_minutes * 60
    yield _gauge("demand_known", "1 while the queue's last reading is fresh.", known)
    yield _gauges("queue_jobs", "Jobs in the queue.", "state", jobs)
    yield _gauge("queue_oldest_pending_seconds", "The longest wait so far.", queue.oldest_pending_seconds)
    yield _gauge("expected_wait_seconds", "How long a job is expected to wait.", wait)
    yield _gauge("work_late", "1 while jobs wait longer than Policy allows.", capacity.late if known else None)
    yield _gauge("jobs_failing", "1 while a high share of jobs fails.", snapshot.trend.outcomes.failing is not None)
    yield _gauge("arrivals_jobs_per_hour", "The rate at which jobs arrive.", queue.arrivals_per_hour)
    yield _gauge("need_jobs_per_hour", "The capacity that the work needs.", capacity.need)
    yield _gauges("capacity_jobs_per_hour", "The capacity that there is.", "state", rates)


def _fleet(current: Status) -> Iterator[Metric]:
    phases = {phase.value: current.fleet.phases.get(phase, 0) for phase in Phase if phase != Phase.GONE}
    slots = {phase: current.fleet.slots.get(phase, 0) for phase in phases}
    unsettled = {state.value: Action.objects.filter(status=state).count() for state in Action.OPEN}
    yield _gauge("fleet_known", "1 while vast.ai's last listing is fresh.", not current.fleet.stale)
    yield _gauges("instances", "Instances of ours.", "phase", phases if current.fleet.listed_at else {})
    yield _gauges("slots", "Their places for jobs.", "phase", slots if current.fleet.listed_at else {})
    yield _gauge("instances_limit", "Policy's most instances.", current.fleet.max_instances)
    yield _gauge("last_listing_timestamp_seconds", "When vast.ai last listed them.", _seconds(current.fleet.listed_at))
    yield _gauges("open_actions", "Actions whose outcome isn't known yet.", "status", unsettled)


def _money(current: Status) -> Iterator[Metric]:
    money = current.spend
    read = current.fleet.listed_at is not None
    if money.runway_hours is None or money.credit_stale:
        runway = None
    else:
        runway = money.runway_hours * 3600
    spend = {"hour": money.usd_per_hour, "day": money.last_day_usd, "month": money.month_usd}
    limits = {"hour": money.max_usd_per_hour, "day": money.max_usd_per_day, "month": money.max_usd_per_month}
    yield _gauges(
        "spend_usd", "The hourly rate now, the last 24 hours and this month.", "period", spend if read else {}
    )
    yield _gauges("spend_limit_usd", "Policy's limits.", "period", limits)
    yield _gauge("usd_per_job", "Over the last 24 hours.", money.usd_per_job)
    yield _gauge("credit_usd", "The account's credit.", None if money.credit_stale else money.credit_usd)
    yield _gauge("runway_seconds", "How long the credit lasts.", runway)
    yield _gauge("month_forecast_usd", "At the last day's pace.", money.month_forecast_usd if read else None)


def _bids(current: Work, snapshot: Snapshot) -> Iterator[Metric]:
    bids = current.bids
    yield _gauge("bids_enabled", "1 while Policy's use_bids is on.", bids.enabled)
    yield _gauge("bid_instances", "Instances that we hold by bid.", bids.instances if snapshot.listed_at else None)
    yield _gauge("expected_evictions_per_hour", "The best estimate for one bid.", bids.evictions_per_hour)
    yield _gauge("bids_saved_usd", "An estimate of what bidding has saved, after its evictions.", bids.saved_usd)
    yield CounterMetricFamily("fleetwarden_evictions", "How often a bid has lost its GPUs.", bids.evictions)
    yield CounterMetricFamily("fleetwarden_bid_seconds", "For which bids have held their GPUs.", bids.hours * 3600)


def _days(current: Work, snapshot: Snapshot) -> Iterator[Metric]:
    days = {"today": current.today, "yesterday": current.yesterday} if snapshot.listed_at else {}
    for name, (figure, text) in BY_DAY.items():
        yield _gauges(name, f"{text} By UTC day.", "day", {label: getattr(day, figure) for label, day in days.items()})


def _gauge(name: str, text: str, value: float | None) -> Metric:
    """An unknown value has no sample. It is never zero."""
    return GaugeMetricFamily(f"fleetwarden_{name}", text, value)


def _gauges(name: str, text: str, label: str, values: Mapping[str, float | None]) -> Metric:
    family = GaugeMetricFamily(f"fleetwarden_{name}", text, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family


def _seconds(moment: datetime | None) -> float | None:
    if moment:
        return moment.timestamp()
    return None
