"""When the waiting jobs will be done and what they will cost, for `status` and the rows of the pools."""

import logging
from dataclasses import dataclass
from datetime import datetime

from fleet import store
from fleet.core.forecast.need import Timeliness
from fleet.core.money.headroom import Raise
from fleet.core.planner import completion, completion_text
from fleet.core.values.snapshot import Snapshot

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Backlog:
    """An estimate for the jobs that wait now, as in auto mode. Null is unknown."""

    jobs: int
    done_at: datetime | None
    usd: float | None
    due_at: datetime | None  # of the deadline rule that they fall under
    late_jobs: int
    raises: list[Raise]  # the limits that are too low for it
    text: str


def of(snapshot: Snapshot, now: datetime) -> Backlog | None:
    """None if no job waits, or the queue can't be read."""
    demand = snapshot.known_demand(now)
    if demand is None or not demand.pending:
        return None
    try:
        found = completion.of(store.with_offers(snapshot), now)
    except Exception:  # the page with Pause and Drain everything must open whatever else fails
        logger.exception("The backlog of pool %s can't be worked out.", snapshot.pool)
        return None
    if found is None:
        return None
    return Backlog(
        jobs=found.jobs,
        done_at=found.done_at,
        usd=found.usd,
        due_at=found.deadline.ends_at if found.deadline else None,
        late_jobs=found.late_jobs,
        raises=list(found.raises),
        text=completion_text.described(snapshot, found, now),
    )


def timeliness(forecast: Timeliness, backlog: Backlog | None) -> Timeliness:
    """A launch might still be in time, unless the limits keep it out."""
    if backlog and backlog.raises and forecast is not Timeliness.LATE:
        return Timeliness.WILL_BE_LATE
    return forecast
