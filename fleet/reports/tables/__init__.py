"""The tables that a query can read: all that a person can see, except what hosts and workers wrote."""

from fleet.errors import NotFound
from fleet.reports.table import Table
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


def named(name: str) -> Table:
    if name not in TABLES:
        raise NotFound(f"There is no such table. The tables are {', '.join(TABLES)}.")
    return TABLES[name]
