"""What the watch holds against the queue's readings. It is stored as JSON, within the Trend."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Doubt:
    """A surprising reading, which waits for the next to bear it out."""

    at: datetime
    text: str  # what changed
    completed: int | None = None
    ceiling: float = 0.0  # the jobs an hour that the fleet may grow to meanwhile


@dataclass(frozen=True, slots=True, kw_only=True)
class Oddity:
    """The last reading that proved wrong."""

    at: datetime
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Stillness:
    """A run of readings that show work, and are all the same."""

    figures: tuple[float | None, ...]
    minutes: float = 0.0
    frozen: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Untaken:
    """Jobs that stay pending beside idle workers."""

    jobs: int
    since: datetime
    minutes: float = 0.0  # for which workers have idled beside them
    machines: tuple[int, ...] = ()  # the first few that did
    overtaken: bool = False  # other jobs got done meanwhile
    proven_at: datetime | None = None  # when it was last plain that no worker is given them

    @property
    def set_aside(self) -> int:
        if self.proven_at:
            return self.jobs
        return 0
