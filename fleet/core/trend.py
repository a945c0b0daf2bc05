"""Running estimates of demand."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Trend:
    """It is stored as JSON, so every field has a default."""

    arrivals_per_hour: float | None = None
