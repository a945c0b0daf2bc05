"""A list or a stream goes on showing a job as in hand after its worker has gone."""

from dataclasses import replace

from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot


def as_pending(demand: Demand, snapshot: Snapshot) -> Demand:
    """The queue can't know that an instance is gone or stopped. We do, and its jobs need another worker."""
    if not demand.held_by:
        return demand
    alive = {worker.name for worker in snapshot.workers if not worker.is_stopped}
    gone = {name for name, _ in demand.held_by if name.startswith(snapshot.label_prefix) and name not in alive}
    jobs = sum(count for name, count in demand.held_by if name in gone)
    return replace(
        demand,
        pending=demand.pending + jobs,
        running=demand.running and demand.running - jobs,
        workers=demand.workers and tuple(worker for worker in demand.workers if worker.name not in gone),
        held_by=(),
    )
