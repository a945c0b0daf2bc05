"""Whether what is stored is still current. Pages, `status`, the API and the metrics all mark it by this."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import BooleanField, ExpressionWrapper, Q, QuerySet, Value

from fleet import clock
from fleet.core.values.snapshot import STALE_AFTER
from fleet.core.values.worker import Phase
from fleet.models import FleetState, Instance


@dataclass(frozen=True)
class Source:
    read_at: datetime | None  # the last good reading
    error: str
    stale: bool  # the last reading failed, or it is old, or there has been none


@dataclass(frozen=True)
class Freshness:
    watch: Source
    listing: Source
    credit: Source
    queue: Source
    charges_compared_at: datetime | None = None  # which happens only while there is something to compare


def of(state: FleetState) -> Freshness:
    def source(read_at: datetime | None, error: str = "") -> Source:
        if read_at is None or state.watched_at is None:
            return Source(read_at, error, stale=True)
        failed = bool(error) and read_at != state.watched_at
        return Source(read_at, error, stale=failed or abs(clock.now() - read_at) > STALE_AFTER)

    # The credit is read after the listing, so it may be the only part that failed.
    credit_at = None if state.credit is None else state.vast_failing_since or state.watched_at
    credit = Source(credit_at, state.vast_error, stale=bool(state.vast_error) or source(credit_at).stale)
    return Freshness(
        watch=source(state.watched_at),
        listing=source(state.listed_at, state.vast_error),
        credit=credit,
        queue=source(state.demand_at, state.demand_error),
        charges_compared_at=state.charges_compared_at,
    )


def marked(instances: QuerySet[Instance]) -> QuerySet[Instance]:
    """Gives each a `stale`. One that is gone stays so, however old the listing is."""
    stale = ~Q(phase=Phase.GONE) if of(FleetState.current()).listing.stale else Value(False)
    return instances.annotate(stale=ExpressionWrapper(stale, BooleanField()))
