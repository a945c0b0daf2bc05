"""The conditions in a snapshot that an operator should hear of."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core import curio
from fleet.core.forecast import backlog, need, periods, sizing
from fleet.core.forecast.need import Timeliness
from fleet.core.guard import allowance
from fleet.core.guard.breaker import FAILURES_TO_HALT
from fleet.core.money import budget, limits, totals
from fleet.core.money.accrual import hourly_usd
from fleet.core.pools import whole
from fleet.core.rules import instance_floor, keeping
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.policy import DEFAULT_POOL, Mode
from fleet.core.values.records import Limit
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.timeouts import deadline
from fleet.core.values.words import dollars, held_back_by, plural
from fleet.core.values.worker import ACTIVE, Fault, Phase, Worker
from fleet.core.watch import crowding, drains, findings, outcomes, shedding
from fleet.core.watch.account_shedding import AccountShedder
from fleet.core.watch.blame import price_rose
from fleet.core.watch.faults import DESCRIPTIONS

KINDS = frozenset(
    {
        AlertKind.WORK_LATE,
        AlertKind.JOBS_FAILING,
        AlertKind.JOBS_LOST,
        AlertKind.LONG_DRAIN,
        AlertKind.BUDGET_REACHED,
        AlertKind.CREDIT_LOW,
        AlertKind.LAUNCHES_FAILING,
        AlertKind.LAUNCHES_IN_DOUBT,
        AlertKind.WORKER_SETTINGS,
        AlertKind.WORKER_SICK,
        AlertKind.WORKER_UNMATCHED,
        AlertKind.WORKERS_IDLE,
        AlertKind.WORKERS_PER_GPU,
        AlertKind.INSTANCE_STOPPED,
        AlertKind.PRICE_ROSE,
        AlertKind.ROLLOUT_HALTED,
        AlertKind.ODD_READING,
        AlertKind.CLUSTER_AT_RISK,
    }
)
ODDITY_STANDS = timedelta(hours=1)
ABSURD_HOURS = 60 * 24
LOW_RUNWAY_HOURS = 24
CRITICAL_RUNWAY_HOURS = 4
IDLE_WARNS_AFTER = timedelta(minutes=30)
NEAR_LIMIT_SHARE = 0.9
STOPPED_CRITICAL_AFTER = timedelta(hours=48)


def concerns(snapshot: Snapshot, now: datetime) -> tuple[Concern, ...]:
    """The pool's own. Those of the account come with the default pool's, so that each is raised once."""
    own = tuple(replace(concern, pool=snapshot.pool) for concern in _of_pool(snapshot, now))
    if snapshot.pool != DEFAULT_POOL:
        return own
    return (*own, *_shared_budget(snapshot, now), *_credit(snapshot), *_doubts(snapshot))


def _of_pool(snapshot: Snapshot, now: datetime) -> tuple[Concern, ...]:
    return (
        *_late_work(snapshot, now),
        *outcomes.concerns(snapshot),
        *drains.concerns(snapshot, now),
        *crowding.concerns(snapshot, now),
        *_budget(snapshot, now),
        *_idle_workers(snapshot, now),
        *_overdue_upcoming(snapshot, now),
        *curio.concerns(snapshot, now),
        *_launches(snapshot),
        *_settings(snapshot),
        *(Concern(kind=AlertKind.ODD_READING, subject=key, text=text) for key, text in _oddities(snapshot, now)),
        *(concern for worker in snapshot.workers for concern in _worker(snapshot, worker, now)),
    )


def _late_work(snapshot: Snapshot, now: datetime) -> Iterator[Concern]:
    """Work that is late, rather than work that a launch may yet save. A queue that gives no ages has the forecast."""
    demand = snapshot.known_demand(now)
    outlook = need.outlook(snapshot, now)
    timeliness = outlook.timeliness
    if demand is None:
        return
    cause = held_back_by(snapshot.policy.mode, launches_wait=outlook.proposed > 0)
    most = curio.allowed_wait_minutes(snapshot, demand)
    minutes = (demand.oldest_pending_seconds or 0) / 60
    missed = sizing.deadline_of_oldest(snapshot, demand, now)
    if timeliness is Timeliness.LATE and missed and missed.ends_at <= now:
        pending = plural(demand.pending, "job is", "jobs are")
        text = f"{pending} pending, and the work was due {periods.by_deadline(snapshot, missed)}. {cause}"
        yield Concern(kind=AlertKind.WORK_LATE, severity=Severity.CRITICAL, text=text.strip())
    elif timeliness is Timeliness.LATE:
        yield Concern(
            kind=AlertKind.WORK_LATE,
            severity=Severity.CRITICAL if minutes > 2 * most else Severity.WARNING,
            text=f"{plural(demand.pending, 'job is', 'jobs are')} pending, "
            f"and the oldest has waited {plural(minutes, 'minute')}. "
            f"A job should start within {most}. {cause}".strip(),
        )
    elif timeliness is Timeliness.WILL_BE_LATE and demand.oldest_pending_seconds is None and not outlook.deadline:
        pending = plural(demand.pending, "job is pending", "jobs are pending")
        text = f"{pending}, and some can't start within {plural(most, 'minute')} of arriving. {cause}"
        yield Concern(kind=AlertKind.WORK_LATE, text=text.strip())


def _overdue_upcoming(snapshot: Snapshot, now: datetime) -> Iterator[Concern]:
    demand = snapshot.known_demand(now)
    if demand is None:
        return
    overdue = backlog.overdue_upcoming(snapshot, demand)
    if overdue:
        text = (
            f"{plural(overdue, 'job has', 'jobs have')} been upcoming "
            f"for over {backlog.UPCOMING_PATIENCE.total_seconds() / 60:.0f} minutes "
            "without becoming pending, so nothing is rented for them. Check the step that should produce them."
        )
        yield Concern(kind=AlertKind.WORK_LATE, subject="upcoming", text=text)


def _oddities(snapshot: Snapshot, now: datetime) -> Iterator[tuple[str, str]]:
    trend = snapshot.trend
    policy = snapshot.policy
    if trend.oddity and abs(now - trend.oddity.at) < ODDITY_STANDS:
        yield "", trend.oddity.text
    if trend.stillness and trend.stillness.frozen:
        same = (
            f"The queue has shown work, and exactly the same figures, for {plural(trend.stillness.minutes, 'minute')}."
        )
        yield "frozen", f"{same} Demand counts as unknown until they change. Check whatever serves DEMAND_URL."
    if trend.untaken and trend.untaken.set_aside:
        jobs = trend.untaken.set_aside
        stay = plural(jobs, "job stays", "jobs stay")
        advice = "Nothing is rented for that work, apart from one more try a day. Look at the oldest job in the queue."
        yield "untaken", f"{stay} pending although workers are idle. {advice}"
    if trend.last and trend.last.pending > max(policy.max_instances, 1) * policy.expected_jobs_per_hour * ABSURD_HOURS:
        yield "huge", f"The queue reports {trend.last.pending:,} pending jobs, which is months of work for your fleet."
    if trend.one_gpu_version is not None and policy.max_gpus_per_instance != 1:
        advice = "Offers now count as one GPU each. Start a process for each GPU, or set max_gpus_per_instance to 1."
        yield "gpus", f"Instances with several GPUs finish no more jobs than one GPU would. {advice}"
    for worker in snapshot.workers:
        odd_at = worker.tally.output.odd_at
        if odd_at and abs(now - odd_at) < ODDITY_STANDS:
            advice = "Those jobs aren't counted. If they are real, raise expected_jobs_per_hour."
            yield worker.label, f"{worker.title} reported far more finished jobs than it could have done. {advice}"


def _budget(snapshot: Snapshot, now: datetime) -> Iterator[Concern]:
    cuts = shedding.cuts(snapshot, now)
    sentences = list(dict.fromkeys([*shedding.breaches(snapshot, now), *(cut.reason for cut in cuts)]))
    severity = Severity.WARNING
    if sentences and snapshot.policy.mode is Mode.OBSERVE:
        severity = Severity.CRITICAL
        sentences.append(_only_observed([cut.worker for cut in cuts]))
    elif sentences and any(worker.unmatched for worker in snapshot.workers):
        severity = Severity.CRITICAL
        sentences.append("Adopted instances that match no worker count too, and only a person can release them.")
    elif cuts:
        sentences.append(f"Fleetwarden is releasing {plural(len(cuts), 'instance')}, the worst value first.")
    text = " ".join(sentences or _held_down(snapshot, now))
    if text:
        yield Concern(kind=AlertKind.BUDGET_REACHED, severity=severity, text=text)


def _shared_budget(snapshot: Snapshot, now: datetime) -> Iterator[Concern]:
    if not snapshot.siblings:
        return
    sentences = AccountShedder(snapshot, now).breaches()
    severity = Severity.WARNING
    if sentences and snapshot.policy.mode is Mode.OBSERVE:
        severity = Severity.CRITICAL
        sentences.append(_only_observed(shedding.cut_for_account(snapshot, now)))
    text = " ".join(sentences or _held_down(whole(snapshot, now), now))
    if text:
        yield Concern(kind=AlertKind.BUDGET_REACHED, subject="all pools", severity=severity, text=text)


def _only_observed(cut: list[Worker]) -> str:
    """What would have happened. A trial is watched in every mode, so it does go."""
    spared = [worker for worker in cut if not worker.watched_in_every_mode]
    if not cut:
        return "In observe mode nothing is released."
    if not spared:
        return f"Fleetwarden is releasing {findings.named(cut)}."
    saving = dollars(sum(map(hourly_usd, spared)))
    return (
        f"In observe mode nothing is released. In any other mode Fleetwarden would release {findings.named(spared)}, "
        f"and save {saving}/h. Do that yourself, change the mode, or raise the limit."
    )


def _held_down(snapshot: Snapshot, now: datetime) -> Iterator[str]:
    so = "so the fleet is kept to a size that it can afford"
    is_enforced = snapshot.policy.mode is not Mode.OBSERVE
    if not is_enforced:
        so = "and in observe mode nothing is released to stay within it"
    cutback = budget.standing_cutback(snapshot, Limit.HOUR, now)
    if cutback and is_enforced:
        yield f"The fleet was cut to {plural(cutback.size, 'instance')} to fit {dollars(cutback.usd)}/h."
    for period in budget.PERIODS:
        usd, source = period.ceiling(snapshot, now)
        spent = period.spent(snapshot, now)
        if usd and (budget.standing_cutback(snapshot, period.limit, now) or spent >= NEAR_LIMIT_SHARE * usd):
            yield f"{dollars(spent)} of {dollars(usd)} is spent ({source}), {so}."
    for total in totals.caps(snapshot, now):
        if total.starts_in <= 0 and total.spent >= NEAR_LIMIT_SHARE * total.free_by(0.0):
            yield f"{total.must_last}, {so}."


def _credit(snapshot: Snapshot) -> Iterator[Concern]:
    credit = snapshot.credit
    runway = limits.runway_hours(snapshot)
    if credit is not None and credit <= 0:
        text = f"The vast.ai account has no credit ({dollars(credit)}). Instances stop, and their disks go on billing."
        yield Concern(kind=AlertKind.CREDIT_LOW, severity=Severity.CRITICAL, text=text)
    elif credit is not None and runway is not None and runway < LOW_RUNWAY_HOURS:
        yield Concern(
            kind=AlertKind.CREDIT_LOW,
            severity=Severity.CRITICAL if runway < CRITICAL_RUNWAY_HOURS else Severity.WARNING,
            text=f"The account spends {dollars(credit / runway)}/h, "
            f"so {dollars(credit)} of credit lasts {runway:.1f} hours.",
        )


def _idle_workers(snapshot: Snapshot, now: datetime) -> Iterator[Concern]:
    """In the modes in which no run would release them."""
    mode = snapshot.policy.mode
    if mode not in (Mode.OBSERVE, Mode.PAUSED):
        return
    idle = [w for w in snapshot.workers if _has_long_been_idle(snapshot, w, now) and not keeping(snapshot, w, now)]
    active = sum(worker.phase in ACTIVE for worker in snapshot.workers)
    if not idle or active <= instance_floor(snapshot, now):
        return
    subject = f"{idle[0].title} has" if len(idle) == 1 else f"{len(idle)} workers have"
    text = (
        f"{subject} had no work for over half an hour, at {dollars(sum(w.price.per_hour for w in idle))} an hour. "
        f"In {mode} mode no idle worker is released. Release what you don't need, or switch to auto."
    )
    yield Concern(kind=AlertKind.WORKERS_IDLE, text=text)


def _has_long_been_idle(snapshot: Snapshot, worker: Worker, now: datetime) -> bool:
    if worker.phase is not Phase.WORKING or worker.unmatched:
        return False
    since = snapshot.idle_since(worker)
    return since is not None and now - max(since, worker.phase_since) >= IDLE_WARNS_AFTER


def _launches(snapshot: Snapshot) -> Iterator[Concern]:
    health = snapshot.health
    if health.halted_at:
        text = (
            f"{FAILURES_TO_HALT} launches in a row failed on different hosts, so the cause is probably the worker's "
            "image or settings. Launching is halted, apart from an occasional test launch. "
            "If you change the image or settings, a test launch may start at once."
        )
        yield Concern(kind=AlertKind.LAUNCHES_FAILING, severity=Severity.CRITICAL, text=text)
    if snapshot.rollout and snapshot.rollout.halted:
        text = f"The rollout is halted, and the remaining old workers stay. {snapshot.rollout.halted} "
        text += "New launches still use the settings that failed. "
        text += 'Correct them, or press "Go back to what worked" on the dashboard.'
        yield Concern(kind=AlertKind.ROLLOUT_HALTED, text=text, hosts_words=snapshot.rollout.hosts_words)


def _doubts(snapshot: Snapshot) -> Iterator[Concern]:
    doubts = allowance.for_people(snapshot)
    if doubts:
        yield Concern(kind=AlertKind.LAUNCHES_IN_DOUBT, text=doubts.refusal)


def _settings(snapshot: Snapshot) -> Iterator[Concern]:
    if not snapshot.worker_flaws:
        return
    severity = Severity.WARNING
    outcome = "These settings have worked, so renting goes on. It stops if you change them and leave this as it is."
    if allowance.by_settings(snapshot):
        outcome = "Nothing is rented until that is put right."
        if snapshot.policy.mode in (Mode.AUTO, Mode.APPROVE):
            severity = Severity.CRITICAL
    text = " ".join([*snapshot.worker_flaws, outcome])
    yield Concern(kind=AlertKind.WORKER_SETTINGS, severity=severity, text=text)


def _worker(snapshot: Snapshot, worker: Worker, now: datetime) -> Iterator[Concern]:
    subject = worker.label
    if worker.fault and worker.fault is not Fault.CONTRACT_ENDING:
        yield _sick(snapshot, worker, worker.fault, now)
    if worker.unmatched and worker.phase is not Phase.DRAINING:
        text = f"{worker.title} was adopted but matches no worker in the queue. Set its worker's name, or release it."
        yield Concern(kind=AlertKind.WORKER_UNMATCHED, subject=subject, text=text)
    if worker.phase is Phase.STOPPED:
        yield _stopped(snapshot, worker, now)
    if worker.phase is Phase.OUTBID and _is_left_alone(snapshot, worker):
        text = f"{worker.title} was outbid, and its disk bills {dollars(worker.price.disk_per_hour * 24)} a day. "
        text += "It may start again by itself, and stays until a person releases it."
        yield Concern(kind=AlertKind.INSTANCE_STOPPED, subject=subject, text=text)
    doubted = worker.tally.doubted_per_hour
    if doubted is not None:
        text = f"vast.ai lists {worker.title.lower()} at {dollars(doubted)}/h, which looks wrong. "
        text += "Fleetwarden will use that price if the next listing agrees."
        yield Concern(kind=AlertKind.ODD_READING, subject=f"price of {subject}", text=text)
    if price_rose(worker):
        was = worker.tally.agreed_per_hour
        price = worker.price.per_hour
        text = f"{worker.title} was rented at {dollars(was)}/h and now costs {dollars(price)}/h."
        yield Concern(kind=AlertKind.PRICE_ROSE, subject=subject, text=text)


def _is_left_alone(snapshot: Snapshot, worker: Worker) -> bool:
    """Whether the watch won't remove it, whatever happens to it."""
    return worker.unmatched or (snapshot.policy.mode is Mode.OBSERVE and not worker.watched_in_every_mode)


def _sick(snapshot: Snapshot, worker: Worker, fault: Fault, now: datetime) -> Concern:
    severity = Severity.INFO
    fate = "It is being removed."
    if worker.phase in ACTIVE and _is_left_alone(snapshot, worker):
        severity = Severity.WARNING
        fate = "It bills until a person releases it."
    rule = keeping(snapshot, worker, now)
    if worker.phase in ACTIVE and rule:
        fate = f"It stays, and bills, for as long as rule {rule.id} keeps it."
    text = f"{worker.title} on machine {worker.host.machine_id} {DESCRIPTIONS[fault]}. {fate}"
    return Concern(kind=AlertKind.WORKER_SICK, severity=severity, subject=worker.label, text=text)


def _stopped(snapshot: Snapshot, worker: Worker, now: datetime) -> Concern:
    fate = "Start it or release it."
    due = deadline(worker, snapshot.policy)
    if due and not _is_left_alone(snapshot, worker):
        fate = f"It will be destroyed after {due:%d %b %H:%M} UTC unless you start it."
    if worker.tally.stop_unexplained:
        fate = f"Nothing shows that it was outbid, so somebody may have stopped it in vast.ai's console. {fate}"
    severity = Severity.WARNING
    if now - worker.phase_since >= STOPPED_CRITICAL_AFTER:
        severity = Severity.CRITICAL
    text = f"{worker.title} is stopped, and its disk bills {dollars(worker.price.disk_per_hour * 24)} a day. {fate}"
    return Concern(kind=AlertKind.INSTANCE_STOPPED, severity=severity, subject=worker.label, text=text)
