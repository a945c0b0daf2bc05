"""Demand from one row of the operator's own query on PostgreSQL."""

import json
import re
from typing import Any

from fleet.core.values.demand import Demand
from fleet.demand import urls
from fleet.demand.database import Database
from fleet.demand.report import QueueReport, checked, worker_of
from fleet.demand.source import CannotDrain, DemandError
from fleet.text import untrusted

STATEMENT_SECONDS = 10
MAX_ROW_CHARS = 2_000_000
EXAMPLE = "SELECT count(*) FROM jobs WHERE started_at IS NULL"
NUMBER_TYPES = (20, 21, 23, 700, 701, 1700)  # PostgreSQL's ids of the integers, the floats and numeric
# A standby of a quiet primary replays nothing either, so its age alone proves nothing.
CUT_OFF_STANDBY = """
SELECT CASE WHEN pg_is_in_recovery() THEN
    now() - pg_last_xact_replay_timestamp() > interval '5 minutes'
    AND (pg_is_wal_replay_paused() OR NOT EXISTS (SELECT FROM pg_stat_wal_receiver))
END AS cut_off
"""
INTERVAL = re.compile(r"P(?:#Y)?(?:#M)?(?:#D)?(?:T(?:#H)?(?:#M)?(?:#S)?)?".replace("#", r"(-?\d+(?:\.\d+)?)"))
UNIT_SECONDS = (365 * 86_400, 30 * 86_400, 86_400, 3600, 60, 1)
HINTS = {
    "42P01": "Check DEMAND_QUERY, and the database in DEMAND_URL.",
    "42501": "Grant the role SELECT on the tables in DEMAND_QUERY.",
    "42601": "DEMAND_QUERY must be one SELECT.",
    "42703": "Check DEMAND_QUERY.",
}


class SqlSource(CannotDrain):
    def __init__(self, url: str, query: str) -> None:
        self._query = query.rstrip("; \t\r\n")
        if not self._query:
            raise DemandError(f"A DEMAND_URL that starts with sql+ needs DEMAND_QUERY, such as: {EXAMPLE}")
        self._database = Database(urls.inner(url), title="The database", search_path=None, hints=HINTS)

    def read(self) -> Demand:
        # As a subquery it can only be one statement, and the server cuts its answer to size.
        bounded = f"SELECT left(row_to_json(demand.*)::text, {MAX_ROW_CHARS + 1}) FROM ({self._query}\n) demand LIMIT 2"
        with self._database.transaction(STATEMENT_SECONDS) as connection:
            connection.execute("SET LOCAL intervalstyle = iso_8601")
            if connection.execute(CUT_OFF_STANDBY).fetchall()[0][0]:
                raise DemandError("The database is a standby that no longer follows its primary, so it is out of date.")
            rows = connection.execute(bounded.encode(), binary=True).fetchall()
            shape = connection.cursor(row_factory=lambda _: tuple)  # names may repeat
            columns = shape.execute(f"SELECT * FROM ({self._query}\n) demand LIMIT 0".encode()).description
        if len(rows) != 1:
            raise DemandError(f"DEMAND_QUERY gave {'several rows' if rows else 'no row'}. It must give one: {EXAMPLE}")
        if len(rows[0][0]) > MAX_ROW_CHARS:
            raise DemandError(f"DEMAND_QUERY gave more than the limit of {MAX_ROW_CHARS:,} characters.")
        numeric = [column.type_code in NUMBER_TYPES for column in columns or ()]
        return checked(_figures(rows[0][0], numeric), "DEMAND_QUERY", summed=True)


def _figures(row: str, numeric: list[bool]) -> dict[str, Any]:
    names = [name for name, _ in json.loads(row, object_pairs_hook=list)]
    if names and "pending" not in names and names[0] not in QueueReport.model_fields:
        names[0] = "pending"
    for name in names:
        if name not in QueueReport.model_fields or names.count(name) > 1:
            raise DemandError(
                f"DEMAND_QUERY has a column {untrusted.name(name, 63)!r}. Use each of these names at most once: "
                "pending, running, completed, failed, lost, run_again, commonest_error, oldest_pending_seconds, "
                "upcoming, workers."
            )
    figures = dict(zip(names, json.loads(row).values(), strict=True))
    if "pending" in figures and figures["pending"] is None and numeric[names.index("pending")]:
        figures["pending"] = 0  # the sum of no rows
    if str(figures.get("oldest_pending_seconds")).startswith("P"):
        figures["oldest_pending_seconds"] = _seconds(figures["oldest_pending_seconds"])
    if "workers" in figures and figures["workers"] is None:
        figures["workers"] = []  # json_agg of no rows
    for worker in figures["workers"] if isinstance(figures.get("workers"), list) else ():
        if isinstance(worker, dict) and isinstance(worker.get("name"), str):
            worker["name"] = worker_of(worker["name"])
    return figures


def _seconds(interval: str) -> float | str:
    """Each part has its own sign, as in P1DT-1H. What can't be read is left for the report's check to refuse."""
    found = INTERVAL.fullmatch(interval)
    if not found:
        return interval
    seconds = sum(float(amount) * unit for amount, unit in zip(found.groups("0"), UNIT_SECONDS, strict=True))
    return max(seconds, 0.0)  # the job may have been added by a clock that is ahead
