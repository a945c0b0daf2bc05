"""What every work queue offers."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable
from urllib.parse import SplitResult, urlsplit

from fleet.core.values.demand import Demand
from fleet.errors import FleetError

MAX_NAME_CHARS = 256


class DemandError(FleetError):
    """Demand is unknown, which is never the same as zero."""


class DemandSource(Protocol):
    def read(self) -> Demand: ...

    def drain(self, name: str) -> bool:
        """Asks that the worker get no more work. False means that the queue can't do that."""

    def resume(self, name: str) -> bool:
        """Undoes `drain`."""


class CannotDrain:
    """For a source that has no way to reach a worker. Its workers learn of a drain when they check in."""

    def drain(self, name: str) -> bool:
        return False

    def resume(self, name: str) -> bool:
        return False


@dataclass(frozen=True)
class Advice:
    """Something about a queue that works, but that its owner should know."""

    text: str
    fix: str


@runtime_checkable
class Advising(Protocol):
    def advice(self) -> list[Advice]:
        """What `doctor` warns of."""


def never_seen(server: str, what: str) -> Advice:
    return Advice(
        f"{server} shows no trace of {what}. A misspelt name would look like an empty queue.",
        "Check the name and the database in DEMAND_URL. If they are right, add a job and run doctor again.",
    )


def split_url(url: str) -> SplitResult:
    """Refuses a URL in which part of a password could be taken for the host, and so be shown or looked up."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        parts = None
    if not parts or "@" in parts.path + parts.query + parts.fragment:
        raise DemandError(
            "DEMAND_URL can't be read. In a password write / ? # [ ] as %2F %3F %23 %5B %5D, "
            "and after the host write @ as %40."
        )
    return parts


def address(parts: SplitResult) -> str:
    """Host and port, the only part of a URL that is safe to show."""
    return parts.netloc.rpartition("@")[2]
