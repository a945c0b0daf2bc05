"""The jobs that vast.ai runs on a schedule. The sandbox carries out only those that destroy an instance."""

import math
from dataclasses import dataclass
from datetime import datetime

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

    @classmethod
    def destroying(cls, instance_id: int, at: datetime) -> "ScheduledJob":
        """A timer for a whole UTC hour, under the instance's own id."""
        return cls(
            id=instance_id,
            instance_id=instance_id,
            api_endpoint=f"/api/v0/instances/{instance_id}/",
            request_method="DELETE",
            frequency="DAILY",
            hour_of_the_day=at.hour,
            start_time=0,
            end_time=at.timestamp() + DAY,
        )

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
        if at <= self.end_time:
            return at
        return math.inf
