"""The jobs that vast.ai runs on a schedule. The sandbox carries out only those that destroy an instance."""

import math
from dataclasses import dataclass

from fleet.sandbox.machines import DAY, HOUR


@dataclass(slots=True, kw_only=True)
class ScheduledJob:
    """Its times are Unix seconds, as on the wire."""

    id: int
    instance_id: int
    api_endpoint: str
    request_method: str
    frequency: str
    hour_of_the_day: int | None
    start_time: float
    end_time: float
    last_executed_around: float | None = None

    @property
    def destroys(self) -> bool:
        return (self.request_method, self.api_endpoint) == ("DELETE", f"/api/v0/instances/{self.instance_id}/")

    def next_firing(self, after: float) -> float:
        """An hourly job ignores its start, as on vast.ai."""
        if self.frequency == "HOURLY" or self.hour_of_the_day is None:
            at = (after // HOUR + 1) * HOUR
        else:
            offset = self.hour_of_the_day * HOUR
            at = ((max(after, self.start_time - 1) - offset) // DAY + 1) * DAY + offset
        return at if at <= self.end_time else math.inf
