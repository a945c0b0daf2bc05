"""What we have learned about a machine or a hardware class."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class TrackRecord:
    launches: int = 0  # those whose outcome is known
    failures: int = 0
    boots: int = 0
    boot_minutes: float = 0.0  # summed over `boots`
    busy_gpu_hours: float = 0.0
    busy_jobs: int = 0
    jobs: int = 0
    spent_usd: float = 0.0
    bid_hours: float = 0.0  # for which our bids have held GPUs there
    evictions: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Ban:
    reason: str
    until: datetime | None = None  # None is a person's ban, which never expires

    def holds(self, now: datetime) -> bool:
        return self.until is None or now < self.until
