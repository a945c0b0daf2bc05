"""Whether launches work, and how far a change of worker version has come."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class LaunchHealth:
    """It is stored as JSON, so every field has a default."""

    halted_at: datetime | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Rollout:
    version: str
    started_at: datetime
    halted: str = ""  # why, once a new worker has failed
