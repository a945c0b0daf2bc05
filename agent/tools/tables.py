"""All the tables: the fleet's, and the agent's own."""

from agent.models import WakeUp
from fleet.errors import NotFound
from fleet.reports import tables
from fleet.reports.table import Asked, Column, Found, Table


def _wake_ups(asked: Asked) -> Found:
    if asked.on("status", "wake_up"):
        return Found(records=WakeUp.objects.all())
    return Found(records=WakeUp.objects.active(), hints=["Ask for status=done or cancelled to get past ones."])


WAKE_UPS = Table(
    about="The reminders, digests and later operations that somebody has asked for.",
    columns=[
        Column("wake_up", float, "id"),
        Column("when", str, "when"),
        Column("about", str, lambda wake_up: wake_up.subject),
        Column("then", str, "then"),
        Column("until", str, "until"),
        Column("by", str, lambda wake_up: wake_up.author or "model"),
        Column("status", str, "status"),
    ],
    shown="wake_up when about then until by status",
    read=_wake_ups,
    searched="about",
)
TABLES = {**tables.TABLES, "wake_ups": WAKE_UPS}


def named(name: str) -> Table:
    if name in tables.TABLES:
        return tables.named(name)
    if name in TABLES:
        return TABLES[name]
    raise NotFound(f"There is no such table. The tables are {', '.join(TABLES)}.")
