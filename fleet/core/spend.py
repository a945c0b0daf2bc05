"""Running totals of money spent."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Cost:
    """What one worker cost, in dollars, and finished since it was last accrued."""

    label: str
    at: datetime
    working: float = 0.0
    booting: float = 0.0
    idle: float = 0.0
    failed: float = 0.0
    disk: float = 0.0
    traffic: float = 0.0
    jobs: int = 0

    @property
    def usd(self) -> float:
        return self.working + self.booting + self.idle + self.failed + self.disk + self.traffic


@dataclass(frozen=True, slots=True, kw_only=True)
class Spend:
    """It is stored as JSON, so every field has a default."""
