"""Giving up capacity, the worst value first."""

from fleet.core.forecast import estimates, need
from fleet.core.forecast.capacity import Capacity, serving
from fleet.core.forecast.spells import Spells, jobs_saved_per_hour, spells_above
from fleet.core.planner.draft import Draft
from fleet.core.rules import keeping
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Phase, Purpose, Worker


def release_surplus(draft: Draft, demand: Demand, have: Capacity) -> None:
    snapshot = draft.snapshot
    now = draft.now
    keep = need.to_keep(snapshot, demand, now)
    ready = have.ready + have.own
    planned = have.planned
    instances = have.instances
    if ready < keep:
        return
    why = f"{ready:.0f} jobs/h are ready, for a need of {keep:.0f}."
    floor = need.floor(snapshot, now, estimates.typical_boot_minutes(snapshot) / 60 * snapshot.tuning.floor_keep_lead)
    long_slack = now - (snapshot.trend.slack_since or now) >= snapshot.tuning.out_of_order_after
    in_order = True
    for worker in candidates(draft):
        if instances <= floor.instances:
            return
        rate = estimates.worker_rate(snapshot, worker)
        left = ready - rate if worker.ready_at else ready
        if left + snapshot.tuning.sliver * rate < keep or planned - rate < floor.jobs_per_hour:
            if not long_slack:
                return
            in_order = False
        elif in_order or worker.ready_at:
            if _worth_keeping(snapshot, worker, rate, max(planned - rate, 0.0)) or _leaves_gap(draft, worker):
                return
            draft.release(worker, f"{why} {_value(draft, worker)}")
            ready = left
            planned = planned - rate
            instances = instances - 1


def _leaves_gap(draft: Draft, worker: Worker) -> bool:
    gap = need.gap(need.without(draft.snapshot, worker), draft.now)
    return bool(gap.jobs_per_hour or gap.instances)


def _worth_keeping(snapshot: Snapshot, worker: Worker, rate: float, others: float) -> bool:
    """Whether its idle time should cost less than renting its like again."""
    price = worker.price.per_hour
    trend = snapshot.trend
    if worker.ready_at is None and sum(trend.history) < 1:
        return False
    successor = (trend.launch_usd_per_job or price / rate) * rate
    start = (trend.start_usd_per_rate or 0.0) * rate or estimates.start_usd(snapshot, worker.host, worker.price)
    # Where a start is quick and cheap, a bargain that is given up can soon be had back.
    spells = spells_above(snapshot, others)
    scale = estimates.time_scale(snapshot)
    if spells.pays_to_wait(price, start, (successor - price) * scale):
        return True
    return worker.ready_at is not None and _standing_usd_per_hour(snapshot, spells, rate, others) * scale > price


def _standing_usd_per_hour(snapshot: Snapshot, spells: Spells, rate: float, others: float) -> float:
    """What always being there is worth: a worker that is up has the whole wait for a burst, and a new one has not."""
    trend = snapshot.trend
    tuning = snapshot.tuning
    lately = spells.needed or spells.age <= tuning.longest_lull_hours
    if trend.launch_usd_per_job is None or len(spells.past) < tuning.recurring_spells or not lately:
        return 0.0
    hours_of_work = tuning.spells_of_work * spells.hours_after(0.0)
    usd_per_job = trend.launch_usd_per_job + (trend.start_usd_per_rate or 0.0) / hours_of_work
    return tuning.standing_share * jobs_saved_per_hour(snapshot, others, rate) * usd_per_job


def candidates(draft: Draft) -> list[Worker]:
    """The worst value first, but during a rollout the old version before the new."""
    snapshot = draft.snapshot
    labels = {
        worker.label
        for worker in serving(snapshot)
        if _may_release(worker) and not keeping(snapshot, worker, draft.now)
    }
    workers = [worker for worker in estimates.worst_first(snapshot) if worker.label in labels]
    rollout = snapshot.rollout
    if rollout:
        workers.sort(key=lambda worker: worker.version == rollout.version)
    return workers


def _may_release(worker: Worker) -> bool:
    """A launch that was made to learn something, or against the plan, is left to finish its boot."""
    on_test = worker.unproven and worker.purpose is not Purpose.WORK
    return not (on_test or worker.unmatched or worker.in_doubt or worker.phase is Phase.DRAINING)


def _value(draft: Draft, worker: Worker) -> str:
    usd = estimates.usd_per_job(draft.snapshot, worker)
    cost = f"${usd:.4f} a job (${worker.price.per_hour:.2f}/h)"
    return f"{worker.title} is the worst value that can be spared, at {cost}."
