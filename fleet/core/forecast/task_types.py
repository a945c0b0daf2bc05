"""Who can do which work. A Curio node runs only the task types that its layers enable."""

from fleet.core.values.demand import SNARK_MARKET_TASK, Demand, QueueWorker, TaskType
from fleet.core.values.snapshot import Snapshot


def own_workers(snapshot: Snapshot, demand: Demand) -> list[QueueWorker]:
    """Those that take work and that we don't rent. One that we destroyed stays in Curio's list for a while."""
    rented = {worker.name for worker in snapshot.workers}
    return [
        worker
        for worker in demand.workers or ()
        if worker.name not in rented and not worker.cordoned and not worker.name.startswith(snapshot.label_prefix)
    ]


def usable_own_rate(snapshot: Snapshot, demand: Demand, speed: float) -> float:
    """Jobs an hour. Own workers that can't help with one type count only for as much as there is of the others."""
    own = {worker.name for worker in own_workers(snapshot, demand)}
    wait = snapshot.policy.max_wait_minutes / 60
    work = [
        (own.intersection(kind.workers), kind.done_last_hour + (kind.pending + kind.upcoming) / wait)
        for kind in _listed(demand)
        if kind.pending or kind.upcoming or kind.done_last_hour
    ]
    bounds = (len(able) * speed + sum(rate for others, rate in work if not others <= able) for able, _ in work)
    return min([len(own) * speed, *bounds])


def beyond_own_workers(snapshot: Snapshot, demand: Demand) -> str:
    """A type that has work waiting, and that none of the operator's workers runs although there are some, or ""."""
    own = {worker.name for worker in own_workers(snapshot, demand)}
    waiting = (kind for kind in _listed(demand) if kind.pending and kind.name != SNARK_MARKET_TASK)
    return next((kind.name for kind in waiting if own and own.isdisjoint(kind.workers)), "")


def with_work(workers: list[QueueWorker], demand: Demand) -> list[QueueWorker]:
    """Without those that idle because they run none of the pending jobs, which says nothing of their speed."""
    waiting = [kind for kind in _listed(demand) if kind.pending]
    return [worker for worker in workers if not waiting or any(worker.name in kind.workers for kind in waiting)]


def own_sellers(snapshot: Snapshot, demand: Demand) -> int:
    market = [kind for kind in _listed(demand) if kind.name == SNARK_MARKET_TASK]
    return sum(all(worker.name in kind.workers for kind in market) for worker in own_workers(snapshot, demand))


def sector_jobs_per_hour(demand: Demand) -> float:
    """What the cluster proves beside the Snark Market's jobs."""
    return sum(kind.done_last_hour for kind in _listed(demand) if kind.name != SNARK_MARKET_TASK)


def sector_share(demand: Demand) -> float:
    return sector_jobs_per_hour(demand) / max(sum(kind.done_last_hour for kind in _listed(demand)), 1)


def _listed(demand: Demand) -> tuple[TaskType, ...]:
    if demand.cluster:
        return demand.cluster.task_types
    return ()
