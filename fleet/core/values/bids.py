"""What our bids have shown so far. `watch.outbid` keeps it up to date."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class BidRecord:
    """It is stored as JSON, so every field has a default."""

    chances: tuple[float, ...] = ()  # that the market evicts at each of `forecast.evictions.RATES`
    learned_at: datetime | None = None

    hours: float = 0.0  # for which bids have held their GPUs
    evictions: int = 0
    waited_hours: float = 0.0  # for outbid workers
    returns: int = 0
    discount_usd: float = 0.0  # against the offers that would have been rented on demand
    lost_usd: float = 0.0  # the boots and downloads that evictions threw away, and the disks that waited

    @property
    def saved_usd(self) -> float:
        return self.discount_usd - self.lost_usd
