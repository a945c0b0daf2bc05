"""What one watch leaves for the next."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from fleet.core.values.bids import BidRecord
from fleet.core.values.launches import Suspect


class Limit(StrEnum):
    HOUR = "hour"
    DAY = "day"
    MONTH = "month"


@dataclass(frozen=True, slots=True, kw_only=True)
class Strain:
    """A limit that has forced workers out. It holds the fleet down until it lapses or the limit is raised."""

    limit: Limit
    usd: float  # the limit's value at the time
    until: datetime
    size: int  # the workers that were kept


@dataclass(frozen=True, slots=True, kw_only=True)
class WatchNotes:
    """It is stored as JSON, so every field has a default."""

    watched_at: datetime | None = None
    blind_since: datetime | None = None  # the first of an unbroken run of failed demand reads
    empty_since: datetime | None = None  # the first of an unbroken run of reads that showed no work
    retired: tuple[tuple[int, datetime], ...] = ()  # instance ids that a lagging listing may still show
    unwanted: tuple[str, ...] = ()  # labels released before any listing showed them, in case one turns up late
    barred_versions: tuple[str, ...] = ()  # of workers that joined a Curio cluster that keeps sectors
    strains: tuple[Strain, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    bids: BidRecord = field(default_factory=BidRecord)
