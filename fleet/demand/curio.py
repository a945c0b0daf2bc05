"""Demand from a Curio cluster's database. Its task table alone understates the work, so the pipelines count too."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from fleet.core.values.demand import Demand, QueueWorker
from fleet.demand import curio_sql as sql
from fleet.demand.database import Database
from fleet.demand.source import MAX_NAME_CHARS, DemandError
from fleet.text import untrusted

if TYPE_CHECKING:
    from fleet.demand.database import Connection

MARKET, POREP, SNAP = "PSProve", "PoRep", "UpdateProve"
DEFAULT_TASK_TYPES = (MARKET, POREP, SNAP)

STATEMENT_SECONDS = 10
HISTORY_SECONDS = 120
MAX_ARRIVALS = 2_000_000


@dataclass(frozen=True, kw_only=True)
class Backlog:
    """The work that one of Curio's tables holds."""

    pending: int = 0
    running: int = 0
    upcoming: int = 0
    oldest: timedelta | None = None
    from_market: bool = False
    self_limited: bool = False


class CurioSource:
    def __init__(self, url: str, task_types: tuple[str, ...] = ()) -> None:
        self._database = Database(url)
        # Curio's names are case-sensitive, and a misspelt one would read as an empty queue.
        spelling = {name.lower(): name for name in DEFAULT_TASK_TYPES}
        self._types = [spelling.get(name.lower(), name) for name in task_types or DEFAULT_TASK_TYPES]

    def read(self) -> Demand:
        with self._database.transaction(STATEMENT_SECONDS) as connection:
            if hidden := connection.execute(sql.HIDDEN_SCHEMA).fetchone():
                raise DemandError(f"The role in DEMAND_URL lacks USAGE on Curio's schema, {hidden.nspname}.")
            backlogs = [*self._tasks(connection), *self._pipelines(connection)]
            completed = _one(connection, sql.COMPLETED, types=self._types).jobs
            workers = tuple(map(_worker, connection.execute(sql.WORKERS, {"types": self._types})))
        ages = [max(backlog.oldest.total_seconds(), 0) for backlog in backlogs if backlog.oldest is not None]
        return Demand(
            pending=sum(backlog.pending for backlog in backlogs),
            running=sum(backlog.running for backlog in backlogs),
            completed=completed,
            oldest_pending_seconds=max(ages, default=None),
            upcoming=sum(backlog.upcoming for backlog in backlogs),
            workers=workers,
            self_limited=any(backlog.self_limited for backlog in backlogs),
            market_pending=sum(backlog.pending for backlog in backlogs if backlog.from_market),
        )

    def drain(self, name: str) -> bool:
        return self._cordon(name, True)

    def resume(self, name: str) -> bool:
        return self._cordon(name, False)

    def arrivals(self, start: datetime, end: datetime) -> list[datetime]:
        """When each task was first posted, in order, from `start` up to but not including `end`."""
        asked = {"types": self._types, "start": start, "end": end, "limit": MAX_ARRIVALS + 1}
        with self._database.transaction(HISTORY_SECONDS) as connection:
            posted = [row.posted.astimezone(UTC) for row in connection.execute(sql.ARRIVALS, asked)]
        if len(posted) > MAX_ARRIVALS:
            raise DemandError(f"Curio's history has over {MAX_ARRIVALS:,} tasks in that period. Choose a shorter one.")
        return posted

    def _tasks(self, connection: "Connection") -> list[Backlog]:
        return [
            Backlog(pending=row.pending, running=row.running, oldest=row.oldest, from_market=row.name == MARKET)
            for row in connection.execute(sql.TASKS, {"types": self._types})
        ]

    def _pipelines(self, connection: "Connection") -> list[Backlog]:
        has = _one(connection, sql.FEATURES)
        readers = ((POREP, has.sealing, _awaiting_seed), (SNAP, has.snap, _snap), (MARKET, has.market, _market))
        return [read(connection) for task_type, present, read in readers if present and task_type in self._types]

    def _cordon(self, name: str, cordoned: bool) -> bool:
        """False for an unknown node, a role that may only read, or a cluster too old to cordon."""
        from psycopg import errors

        with self._database.transaction(STATEMENT_SECONDS, read_only=False) as connection:
            try:
                return connection.execute(sql.CORDON, {"name": name, "cordoned": cordoned}).rowcount > 0
            except (errors.InsufficientPrivilege, errors.ReadOnlySqlTransaction, errors.UndefinedColumn):
                connection.rollback()
                return False


def _awaiting_seed(connection: "Connection") -> Backlog:
    """The seed takes about 75 minutes to come, and the proof is due then."""
    return Backlog(upcoming=_one(connection, sql.AWAITING_SEED).sectors)


def _snap(connection: "Connection") -> Backlog:
    """Only a node with spare capacity creates a Snap task, so a backlog shows nowhere but here."""
    sectors = _one(connection, sql.SNAP)
    oldest = _one(connection, sql.SNAP_AGE, ready=sectors.ready).oldest
    return Backlog(pending=sectors.ready, upcoming=sectors.encoding, oldest=oldest)


def _market(connection: "Connection") -> Backlog:
    """Jobs fetched from the Snark Market that have no task yet."""
    market = _one(connection, sql.MARKET)
    return Backlog(pending=market.fetched, oldest=market.oldest, from_market=True, self_limited=market.selling)


def _worker(row: Any) -> QueueWorker:
    name = untrusted.name(row.name, MAX_NAME_CHARS)
    return QueueWorker(
        name=name, running=row.running, completed=row.completed, failed=row.failed, cordoned=row.cordoned
    )


def _one(connection: "Connection", query: str, **values: object) -> Any:
    return connection.execute(query, values).fetchone()
