"""A Curio cluster: which node can do which work, and what can harm it or leave its work waiting.

A node runs only the task types that its layers enable.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.curio import SNARK_MARKET_TASK, Cluster, TaskType
from fleet.core.values.demand import Demand, QueueWorker
from fleet.core.values.snapshot import Snapshot, own_workers
from fleet.core.values.words import plural
from fleet.core.values.worker import Phase, Worker

INDEX_ERASED_AFTER_MINUTES = 126
ERASES = (
    f"A Curio prover that can't reach the storage nodes deletes their paths from the sector index after "
    f"{INDEX_ERASED_AFTER_MINUTES} minutes."
)
VERSIONS_REMEMBERED = 20
SAFE_WAYS = "docs/curio.md has two safe ways to rent."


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


def concerns(snapshot: Snapshot, now: datetime) -> Iterator[Concern]:
    demand = snapshot.known_demand(now)
    if snapshot.policy.worker_version in snapshot.notes.barred_versions:
        text = (
            f"A rented prover joined a Curio cluster that keeps sectors. {ERASES} "
            "Provers with these settings are destroyed at once. "
            f"No other is rented until the worker's settings change. {SAFE_WAYS}"
        )
        yield Concern(kind=AlertKind.CLUSTER_AT_RISK, severity=Severity.CRITICAL, subject="barred", text=text)
    if demand is not None:
        yield from risks(snapshot, demand)


def risks(snapshot: Snapshot, demand: Demand) -> Iterator[Concern]:
    cluster = demand.cluster
    if cluster is None:
        return
    rented = _rented(snapshot, demand, cluster)
    joined = len(rented.difference(cluster.relays))
    if joined and exposure(cluster):
        text = _joined(cluster, joined)
        yield Concern(kind=AlertKind.CLUSTER_AT_RISK, severity=Severity.CRITICAL, subject="joined", text=text)
    text = " ".join(_missed_heartbeats(cluster))
    if text:
        if joined:
            severity = Severity.CRITICAL
            cure = f"Release the rented provers now, or check the storage nodes. {SAFE_WAYS}"
        else:
            severity = Severity.WARNING
            cure = "Check the storage nodes."
        yield Concern(kind=AlertKind.CLUSTER_AT_RISK, severity=severity, subject="heartbeats", text=f"{text} {cure}")
    for kind in cluster.task_types:
        if rented and kind.pending and not kind.workers:
            text = (
                f"{kind.pending} {kind.name} jobs wait, but no node runs {kind.name}, the rented ones included. "
                "Enable it in their layer, or leave it out of Policy's task_types."
            )
            yield Concern(kind=AlertKind.CLUSTER_AT_RISK, subject=kind.name, text=text)


def with_bars(snapshot: Snapshot) -> Snapshot:
    """Remembers the settings of each rented prover that has joined a cluster with sectors."""
    barred = snapshot.notes.barred_versions
    new = {worker.version for worker in snapshot.workers if worker.version and _has_intruded(snapshot, worker)}
    if new.issubset(barred):
        return snapshot
    barred = (*barred, *sorted(new.difference(barred)))[-VERSIONS_REMEMBERED:]
    return replace(snapshot, notes=replace(snapshot.notes, barred_versions=barred))


def endangers(snapshot: Snapshot, worker: Worker) -> bool:
    """One that is still booting with the same settings would join too. A stopped one can't until it is started."""
    would_join = worker.version in snapshot.notes.barred_versions
    return worker.phase is not Phase.STOPPED and (would_join or _has_intruded(snapshot, worker))


def goes_in_every_mode(snapshot: Snapshot, worker: Worker) -> bool:
    """We answer for a prover that we rented. One that a person set up may reach the storage nodes after all."""
    return not worker.adopted and endangers(snapshot, worker)


def _has_intruded(snapshot: Snapshot, worker: Worker) -> bool:
    demand = snapshot.demand
    if demand is None or demand.cluster is None or not exposure(demand.cluster):
        return False
    return worker.name in _nodes(demand, demand.cluster) and worker.name not in demand.cluster.relays


def _nodes(demand: Demand, cluster: Cluster) -> set[str]:
    """One that runs none of our task types is no worker, but can do the same harm."""
    return {*cluster.nodes, *(entry.name for entry in demand.workers or ())}


def _rented(snapshot: Snapshot, demand: Demand, cluster: Cluster) -> set[str]:
    names = {worker.name for worker in snapshot.workers}
    return {name for name in _nodes(demand, cluster) if name in names or name.startswith(snapshot.label_prefix)}


def exposure(cluster: Cluster) -> str:
    """What a rented prover could erase here, or ""."""
    if cluster.storage is None:
        if cluster.seals:
            return "keeps sectors"
        return ""
    if cluster.storage.paths:
        return f"has {_paths(cluster.storage.paths)}"
    return ""


def _joined(cluster: Cluster, count: int) -> str:
    if count == 1:
        who = "A rented prover has"
    else:
        who = f"{count} rented provers have"
    return f"{who} joined a Curio cluster that {exposure(cluster)}. {ERASES} {SAFE_WAYS}"


def _missed_heartbeats(cluster: Cluster) -> Iterator[str]:
    storage = cluster.storage
    if storage is None:
        return
    if storage.unreached:
        yield (
            f"Curio's checks of {_paths(storage.unreached)} have failed "
            f"for {plural(storage.unreached_minutes, 'minute')}. "
            f"After {INDEX_ERASED_AFTER_MINUTES} it deletes such a path from the sector index."
        )
    if storage.silent:
        yield f"Curio is getting no heartbeat from {_paths(storage.silent)}."


def _paths(count: int) -> str:
    if count == 1:
        return "1 storage path"
    return f"{count} storage paths"
