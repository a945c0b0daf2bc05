"""The watch's own steps: ending drains, removing sick workers, and keeping to the limits."""

from collections.abc import Collection, Iterator
from datetime import datetime

from fleet.core import curio
from fleet.core.money import totals
from fleet.core.rules import keeping
from fleet.core.values.market import RentalStatus
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import Step, StepKind
from fleet.core.values.timeouts import STOPPED_MINUTES, is_overdue
from fleet.core.values.words import plural
from fleet.core.values.worker import ACTIVE, HALTED, Phase, Worker
from fleet.core.watch import drains, outbid, shedding
from fleet.core.watch.faults import DESCRIPTIONS


def enforce(snapshot: Snapshot, now: datetime, wanted_back: Collection[str] = ()) -> tuple[Step, ...]:
    """At most one step for each worker. `wanted_back` has the labels of those that a run is about to resume."""
    observing = snapshot.policy.mode is Mode.OBSERVE
    steps: dict[str, Step] = {}
    overtime = shedding.overtime(snapshot, now)
    for worker in snapshot.workers:
        if observing and not (worker.watched_in_every_mode or curio.goes_in_every_mode(snapshot, worker)):
            continue
        step = _due(snapshot, worker, overtime, wanted_back, now)
        if step:
            steps[worker.label] = step
    for cut in shedding.cuts(snapshot, now):
        if not observing or cut.worker.watched_in_every_mode:
            steps.setdefault(cut.worker.label, _removal(cut.worker, cut.reason))
    if not observing:
        steps.update((step.label, step) for step in list(_blind_drain(snapshot, set(steps), now)))
    for step in drains.uncordons(snapshot, now):
        steps.setdefault(step.label, step)
    return tuple(steps.values())


def _due(
    snapshot: Snapshot, worker: Worker, overtime: dict[str, str], wanted_back: Collection[str], now: datetime
) -> Step | None:
    if worker.in_doubt:
        return None
    if not worker.unmatched and curio.endangers(snapshot, worker):
        reason = "It could erase the sector index of the Curio cluster, so it gets no time to drain."
        return Step(kind=StepKind.DESTROY, label=worker.label, reason=reason)
    if worker.phase is Phase.DRAINING:
        return _end_of_drain(snapshot, worker, overtime, drains.is_spared(worker, wanted_back, now), now)
    if worker.unmatched or keeping(snapshot, worker, now):
        return None
    reason = _why_removed(snapshot, worker, now)
    if reason:
        return _removal(worker, reason)
    return None


def _why_removed(snapshot: Snapshot, worker: Worker, now: datetime) -> str:
    if worker.fault:
        return f"{worker.title} {DESCRIPTIONS[worker.fault]}."
    if worker.phase is Phase.OUTBID:
        return outbid.why_given_up(snapshot, worker, now)
    if worker.phase is Phase.STOPPED:
        if is_overdue(worker, snapshot.policy, now):
            return f"It has been stopped for {STOPPED_MINUTES // 60} hours, billing for its disk."
        return ""
    unmanaged = snapshot.policy.mode in (Mode.OBSERVE, Mode.PAUSED)
    if unmanaged and worker.only_a_trial and (not worker.on_trial or snapshot.is_blind(now)):
        return f"Its trial is over, and in {snapshot.policy.mode} mode nothing else would release it."
    return ""


def _end_of_drain(
    snapshot: Snapshot, worker: Worker, overtime: dict[str, str], is_spared: bool, now: datetime
) -> Step | None:
    breach = overtime.get(worker.label)
    total = totals.running_out(snapshot, now)
    if worker.tally.condemned:
        reason = "The last attempt to destroy it was not confirmed."
    elif worker.tally.drained and not is_spared:
        reason = "It has drained, and holds no more jobs."
    elif breach:
        reason = f"Its job has outlasted max_drain_minutes, and the limits leave no room for it to go on. {breach}"
    elif is_overdue(worker, snapshot.policy, now) and worker.label not in overtime and not is_spared:
        reason = f"Its {snapshot.policy.max_drain_minutes} min to finish its jobs are over (max_drain_minutes)."
    elif total:
        reason = f"{total.standing}, and the rest can't pay for its drain."
    elif worker.tally.missed_cordon:
        return Step(
            kind=StepKind.RELEASE, label=worker.label, reason="It is draining, but the queue may still give it jobs."
        )
    else:
        return None
    return Step(kind=StepKind.DESTROY, label=worker.label, reason=reason)


def _removal(worker: Worker, reason: str) -> Step:
    """Only a worker that surely holds no work, and was at fault or stopped, skips the drain."""
    down = worker.status in (RentalStatus.LOADING, RentalStatus.EXITED, RentalStatus.STOPPED)
    never_up = worker.ready_at is None and worker.running == 0
    empty = (worker.fault and (down or never_up)) or (worker.phase in HALTED and down)
    if empty:
        return Step(kind=StepKind.DESTROY, label=worker.label, reason=reason)
    return Step(kind=StepKind.RELEASE, label=worker.label, reason=reason)


def _blind_drain(snapshot: Snapshot, leaving: set[str], now: datetime) -> Iterator[Step]:
    if not snapshot.is_blind(now):
        return
    policy = snapshot.policy
    staying = sum(worker.phase in ACTIVE and worker.label not in leaving for worker in snapshot.workers)
    order = shedding.in_shedding_order(snapshot, now)
    candidates = [worker for worker in order if worker.label not in leaving and not keeping(snapshot, worker, now)]
    reason = (
        f"Demand has been unknown for {plural(policy.max_blind_minutes, 'minute')} (max_blind_minutes), "
        f"so the fleet shrinks to {policy.min_instances} (min_instances)."
    )
    for worker in candidates[: max(staying - policy.min_instances, 0)]:
        yield Step(kind=StepKind.RELEASE, label=worker.label, reason=reason)
