"""Demand from a Curio cluster's database. Its task table alone understates the work, so the pipelines count too."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from typing import TYPE_CHECKING, Any

from fleet.core.values.curio import DEADLINE_MINUTES, SNARK_MARKET_TASK, Cluster, Sales, SalesDay, Storage, TaskType
from fleet.core.values.demand import Demand, QueueWorker
from fleet.demand import curio_sql as sql
from fleet.demand.database import Database
from fleet.demand.source import MAX_NAME_CHARS, Advice, DemandError
from fleet.text import untrusted

if TYPE_CHECKING:
    from fleet.demand.database import Connection

MARKET, POREP, SNAP = SNARK_MARKET_TASK, "PoRep", "UpdateProve"
DEFAULT_TASK_TYPES = (MARKET, POREP, SNAP)
SECTOR_TASKS = frozenset({"WdPost", "WinPost", "SDR", "TreeRC", "UpdateEncode"})
RELAY_LAYER = "cuzk-relay"
# The tables that demand can be read without, and what is lost with each.
OPTIONAL_TABLES = {
    "what the Snark Market pays": ("proofshare_provider_payments",),
    "whether rented provers endanger the sector index": ("storage_path", "sector_path_url_liveness"),
}

STATEMENT_SECONDS = 10
OPTIONAL_SECONDS = 2
HISTORY_SECONDS = 120
MAX_ARRIVALS = 2_000_000

EPOCH = timedelta(seconds=30)
GENESES = (datetime(2020, 8, 24, 22, tzinfo=UTC), datetime(2022, 11, 1, 18, 13, tzinfo=UTC))  # mainnet, calibration
SEED_CONFIDENCE_EPOCHS = 3
PRECOMMIT_LIFE = timedelta(days=30)


@dataclass(frozen=True, kw_only=True)
class Backlog:
    """The work that one of Curio's tables holds."""

    task_type: str = ""
    pending: int = 0
    running: int = 0
    upcoming: int = 0
    oldest: timedelta | None = None
    from_market: bool = False
    self_limited: bool = False

    @property
    def forfeited(self) -> bool:
        """The market takes back a job that misses its deadline, but Curio keeps it until a prover comes."""
        return (
            self.from_market and not self.running and (self.oldest or timedelta()) > timedelta(minutes=DEADLINE_MINUTES)
        )


class CurioSource:
    def __init__(self, url: str, task_types: tuple[str, ...] = ()) -> None:
        self._database = Database(url)
        # Curio's names are case-sensitive, and a misspelt one would read as an empty queue.
        spelling = {name.lower(): name for name in DEFAULT_TASK_TYPES}
        self._types = list(dict.fromkeys(spelling.get(name.lower(), name) for name in task_types or DEFAULT_TASK_TYPES))

    def read(self) -> Demand:
        with self._database.transaction(STATEMENT_SECONDS) as connection:
            hidden = connection.execute(sql.HIDDEN_SCHEMA).fetchone()
            if hidden:
                raise DemandError(f"The role in DEMAND_URL lacks USAGE on Curio's schema, {hidden.nspname}.")
            has = _one(connection, sql.FEATURES)
            backlogs = [*self._tasks(connection), *self._pipelines(connection, has)]
            completed = _one(connection, sql.COMPLETED, types=self._types).jobs
            rows = connection.execute(sql.WORKERS, {"types": self._types}).fetchall()
            nodes = connection.execute(sql.NODES).fetchall()
            if not any(MARKET in node.tasks for node in nodes):
                backlogs = [replace(each, pending=0, oldest=None) if each.forfeited else each for each in backlogs]
            cluster = self._cluster(connection, backlogs, nodes)
            if has.market and MARKET in self._types:
                sales = _sales(connection, rows, has.now)
            else:
                sales = None
        ages = [max(backlog.oldest.total_seconds(), 0) for backlog in backlogs if backlog.oldest is not None]
        return Demand(
            pending=sum(backlog.pending for backlog in backlogs),
            running=sum(backlog.running for backlog in backlogs),
            completed=completed,
            oldest_pending_seconds=max(ages, default=None),
            upcoming=sum(backlog.upcoming for backlog in backlogs),
            workers=_holding_the_fetcher(tuple(map(_worker, rows)), cluster),
            self_limited=any(backlog.self_limited for backlog in backlogs),
            market_pending=sum(backlog.pending for backlog in backlogs if backlog.from_market),
            cluster=cluster,
            sales=sales,
            drops_silent=True,
        )

    def sales_since(self, first: date) -> tuple[SalesDay, ...]:
        """For the days that a reading no longer covers."""
        with self._database.transaction(STATEMENT_SECONDS) as connection:
            return tuple(map(_sales_day, connection.execute(sql.PAYMENTS, {"since": _midnight(first)})))

    def advice(self) -> list[Advice]:
        found = []
        with self._database.transaction(STATEMENT_SECONDS) as connection:
            who = _one(connection, "SELECT quote_ident(current_user) AS role, quote_ident(current_schema) AS schema")
            for subject, tables in OPTIONAL_TABLES.items():
                lacking = connection.execute(sql.UNREADABLE, {"tables": list(tables)}).fetchall()
                if lacking:
                    names = ", ".join(f"{who.schema}.{row.name}" for row in lacking)
                    text = f"The role in DEMAND_URL can't see {subject}."
                    found.append(Advice(text, f"In Curio's database, run: GRANT SELECT ON {names} TO {who.role};"))
        return found

    def login_advice(self, role: str) -> list[Advice]:
        """On the role with which rented provers log in."""
        with self._database.transaction(STATEMENT_SECONDS) as connection:
            login = _one(connection, sql.LOGIN, role=role)
        texts = []
        if login is None or not login.starts_curio:
            texts.append("The role in CURIO_DB_USER doesn't exist, or lacks a grant that Curio needs at its start.")
        if login is not None and login.superuser:
            texts.append("With the role in CURIO_DB_USER, a rented host can become a superuser of the database.")
        if texts:
            return [Advice(" ".join(texts), "Create the provers' role as docs/curio.md shows.")]
        return []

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
            Backlog(
                task_type=row.name,
                pending=row.pending,
                running=row.running,
                oldest=row.oldest,
                from_market=row.name == MARKET,
            )
            for row in connection.execute(sql.TASKS, {"types": self._types})
        ]

    def _pipelines(self, connection: "Connection", has: Any) -> list[Backlog]:
        backlogs = []
        if has.sealing and POREP in self._types:
            backlogs += [_seeded(row, has.now) for row in connection.execute(sql.AWAITING_SEED)]
        if has.snap and SNAP in self._types:
            backlogs.append(_snap(connection))
        if has.market and MARKET in self._types:
            backlogs.append(_market(connection))
        return backlogs

    def _cluster(self, connection: "Connection", backlogs: list[Backlog], nodes: list[Any]) -> Cluster:
        done = dict(connection.execute(sql.LAST_HOUR, {"types": self._types}).fetchall())
        task_types = (
            TaskType(
                name=name,
                pending=sum(backlog.pending for backlog in backlogs if backlog.task_type == name),
                upcoming=sum(backlog.upcoming for backlog in backlogs if backlog.task_type == name),
                done_last_hour=done.get(name, 0),
                workers=tuple(sorted({_name(node) for node in nodes if name in node.tasks})),
            )
            for name in self._types
        )
        return Cluster(
            task_types=tuple(task_types),
            fetcher=next((_name(node) for node in nodes if node.fetches), ""),
            nodes=tuple(_name(node) for node in nodes),
            relays=tuple(_name(node) for node in nodes if RELAY_LAYER in node.layers),
            seals=any(SECTOR_TASKS.intersection(node.tasks) for node in nodes),
            storage=_storage(connection),
        )

    def _cordon(self, name: str, cordoned: bool) -> bool:
        """False for an unknown node, a role that may only read, or a cluster too old to cordon."""
        from psycopg import errors

        with self._database.transaction(STATEMENT_SECONDS, read_only=False) as connection:
            try:
                return connection.execute(sql.CORDON, {"name": name, "cordoned": cordoned}).rowcount > 0
            except (errors.InsufficientPrivilege, errors.ReadOnlySqlTransaction, errors.UndefinedColumn):
                connection.rollback()
                return False


def _seeded(row: Any, now: datetime) -> Backlog:
    """Only a node that runs PoRep creates its task, so with none up a sector past its seed shows nowhere but here.

    The database doesn't name its network. The networks' epochs are years apart, so the nearest reading is right.
    """
    since_genesis = ((row.seed_epoch or 0) + SEED_CONFIDENCE_EPOCHS) * EPOCH
    waited = min((now - genesis - since_genesis for genesis in GENESES), key=abs)
    if waited < timedelta():
        return Backlog(task_type=POREP, upcoming=row.sectors)
    return Backlog(task_type=POREP, pending=row.sectors, oldest=min(waited, PRECOMMIT_LIFE))


def _snap(connection: "Connection") -> Backlog:
    """Only a node with spare capacity creates a Snap task, so a backlog shows nowhere but here."""
    sectors = _one(connection, sql.SNAP)
    oldest = _one(connection, sql.SNAP_AGE, ready=sectors.ready).oldest
    return Backlog(task_type=SNAP, pending=sectors.ready, upcoming=sectors.encoding, oldest=oldest)


def _market(connection: "Connection") -> Backlog:
    """Jobs fetched from the Snark Market that have no task yet."""
    market = _one(connection, sql.MARKET)
    return Backlog(
        task_type=MARKET, pending=market.fetched, oldest=market.oldest, from_market=True, self_limited=market.selling
    )


def _sales(connection: "Connection", workers: list[Any], now: datetime) -> Sales | None:
    challenges = _optional(connection, sql.CHALLENGES)
    if not challenges:
        return None
    sales = Sales(
        challenges=challenges[0].proofs,
        by_worker=tuple((_name(row), row.sold) for row in workers if row.sold),
        ask_fil=float(challenges[0].ask_fil or 0),
    )
    today = now.astimezone(UTC).date()
    yesterday = today - timedelta(days=1)
    days = _optional(connection, sql.PAYMENTS, since=_midnight(yesterday))
    if days is None:
        return sales
    paid = {row.day: _sales_day(row) for row in days}
    sales = replace(sales, days=tuple(paid.get(day, SalesDay(day=day)) for day in (yesterday, today)))
    prices = _optional(connection, sql.LATEST_PRICE)
    if not prices:
        return sales
    return replace(sales, fil_per_proof=float(prices[0].fil), paid_seconds_ago=max(prices[0].age.total_seconds(), 0))


def _sales_day(row: Any) -> SalesDay:
    return SalesDay(day=row.day, paid=row.paid, fil=float(row.fil))


def _storage(connection: "Connection") -> Storage | None:
    rows = _optional(connection, sql.STORAGE)
    if not rows:
        return None
    paths, silent, unreached, since = rows[0]
    minutes = max(since.total_seconds() / 60, 0.0) if since else 0.0
    return Storage(paths=paths, silent=silent, unreached=unreached, unreached_minutes=minutes)


def _holding_the_fetcher(workers: tuple[QueueWorker, ...], cluster: Cluster) -> tuple[QueueWorker, ...]:
    """The fetch goes on under a cordon, and its loss halts the market's intake for up to 15 minutes.

    So it counts as a job in hand, which a drain waits for, while any other prover depends on it.
    """
    sellers = {name for kind in cluster.task_types if kind.name == MARKET for name in kind.workers}
    if not any(worker.name in sellers and not worker.cordoned for worker in workers):
        return workers
    return tuple(
        replace(worker, running=(worker.running or 0) + 1)
        if worker.cordoned and worker.name == cluster.fetcher
        else worker
        for worker in workers
    )


def _worker(row: Any) -> QueueWorker:
    return QueueWorker(
        name=_name(row), running=row.running, completed=row.completed, failed=row.failed, cordoned=row.cordoned
    )


def _name(row: Any) -> str:
    return untrusted.name(row.name, MAX_NAME_CHARS)


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def _optional(connection: "Connection", query: str, **values: object) -> list[Any] | None:
    """None without the grant, in an older cluster, or if it is slow or its data odd. Demand is known all the same."""
    from psycopg import errors

    try:
        with connection.transaction(force_rollback=True):
            connection.execute(f"SET LOCAL statement_timeout = '{OPTIONAL_SECONDS}s'")
            return connection.execute(query, values).fetchall()
    except (errors.ProgrammingError, errors.DataError, errors.QueryCanceled):
        return None


def _one(connection: "Connection", query: str, **values: object) -> Any:
    return connection.execute(query, values).fetchone()
