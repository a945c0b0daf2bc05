"""The tables that a query can read: all that a person can see, except what hosts and workers wrote."""

from dataclasses import replace
from typing import Any

from fleet import pools
from fleet.errors import NotFound
from fleet.models import Pool
from fleet.reports.table import Asked, Column, Found, Table
from fleet.reports.tables import hardware, logs, money, settings, work

TABLES = {
    "offers": hardware.OFFERS,
    "instances": hardware.INSTANCES,
    "machines": hardware.MACHINES,
    "costs": money.COSTS,
    "charges": money.CHARGES,
    "demand": work.DEMAND,
    "forecast": work.FORECAST,
    "actions": logs.ACTIONS,
    "changes": logs.CHANGES,
    "approvals": logs.APPROVALS,
    "alerts": logs.ALERTS,
    "rules": settings.RULES,
    "policy": settings.POLICY,
    "manual": settings.MANUAL,
}
# The tables that cover all pools, by the path to a record's pool. The others are the current pool's.
POOL_OF = {"instances": "pool", "charges": "pool", "actions": "pool", "alerts": "pool", "rules": "pool"}


def named(name: str) -> Table:
    if name not in TABLES:
        raise NotFound(f"There is no such table. The tables are {', '.join(TABLES)}.")
    table = TABLES[name]
    if not Pool.objects.exists():
        return table
    if name == "costs":
        return replace(table, detail=_with_pool(money.COST_DETAIL, "instance__pool"))
    if name in POOL_OF:
        return _with_pool(table, POOL_OF[name])
    return table


def _with_pool(table: Table, path: str) -> Table:
    def read(asked: Asked) -> Found:
        found = table.read(asked)
        if pools.chosen():
            records: Any = found.records
            found.records = records.filter(**{f"{path}__in": ("", pools.chosen())})
        return found

    return replace(table, columns=[*table.columns, Column("pool", str, path)], shown=f"{table.shown} pool", read=read)
