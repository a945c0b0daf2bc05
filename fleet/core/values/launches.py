"""How the latest launches went, and the rollout of a new worker version."""

from dataclasses import dataclass
from datetime import datetime

from fleet.core.values.worker import Fault


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    """A launch that has failed, or whose outcome is still open."""

    label: str
    machine_id: int
    owner: int
    hardware_class: str = ""
    version: str = ""
    failed: bool = False
    in_loading: bool = False  # it failed before its container started
    blamed: bool = False  # its machine was banned and its records charged for the failure


@dataclass(frozen=True, slots=True, kw_only=True)
class LaunchHealth:
    """It is stored as JSON, so every field has a default."""

    halted_at: datetime | None = None
    attempts: tuple[Attempt, ...] = ()  # in launch order, since the latest launch that worked
    proven_version: str | None = None
    failed_version: str = ""
    failed_probes: int = 0
    next_probe_at: datetime | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Suspect:
    """A machine whose worker failed while no other could show whose fault that was."""

    machine_id: int
    hardware_class: str
    version: str
    fault: Fault
    reason: str  # for its ban
    at: datetime
    unproven: bool = False  # its launch is not in the records yet
    witnesses: tuple[tuple[str, int], ...] = ()  # workers of that time, and the count of jobs at which each convicts it


@dataclass(frozen=True, slots=True, kw_only=True)
class Rollout:
    version: str
    started_at: datetime
    halted: str = ""  # why, once a new worker has failed
    hosts_words: str = ""  # that worker's status message
    passed: int = 0  # new workers that have proved themselves
    keep_old: int | None = None  # old workers beyond this number have been replaced
    old_at_launch: int | None = None  # how many there were when the replacement under way was rented
