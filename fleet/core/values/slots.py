"""What has been learned about running several workers on each GPU. All of it is stored as JSON."""

from dataclasses import dataclass, field
from datetime import datetime

from fleet.core.values.average import Average
from fleet.core.values.market import Hardware, Host
from fleet.core.values.policy import PolicyValues

WORKERS_VARIABLE = "FLEET_WORKERS_PER_GPU"
ANY_GPU = ""  # stands for the models that haven't been measured
WORTH_A_WORKER = 1.03
SAME_MEMORY = 1.02  # cards of one size report slightly different figures


@dataclass(frozen=True, slots=True, kw_only=True)
class Measurement:
    """What one instance finished while work was waiting."""

    label: str
    machine_id: int
    hardware: Hardware
    version: str
    workers_per_gpu: int
    slots: int
    gpu_hours: float
    jobs: int
    failure_share: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Curve:
    """For one GPU model."""

    gains: tuple[float, ...]  # its speed with 1, 2, 3… workers, over its speed with one
    chances: tuple[float, ...]  # that each of those numbers is the best

    @property
    def best(self) -> int:
        return best_number(self.gains)


@dataclass(frozen=True, slots=True, kw_only=True)
class Setback:
    """A number at which a worker failed."""

    machine_id: int
    gpu_name: str
    version: str
    workers_per_gpu: int
    vram_gb: float  # that each of them had
    at: datetime
    until: datetime
    lacked_memory: bool = False  # or so the jobs' error said
    hosts_own: bool = False  # another host does well with no more memory, so it says nothing about others

    def holds(self, version: str, now: datetime) -> bool:
        return self.version == version and now < self.until

    def has_less_than(self, host: Host, workers_per_gpu: int) -> bool:
        """Whether each of its workers had clearly less memory than each would have there."""
        return self.vram_gb * SAME_MEMORY < host.gpu_ram_gb / workers_per_gpu


@dataclass(frozen=True, slots=True, kw_only=True)
class GpuUse:
    """The share of their time for which busy workers' GPUs are in use."""

    setup: str = ""  # the worker's version and workers_per_gpu, for which it was measured
    average: Average = field(default_factory=Average)
    mostly_idle: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class SlotRecord:
    measurements: tuple[Measurement, ...] = ()  # oldest first
    curves: dict[str, Curve] = field(default_factory=dict)  # by GPU model
    aims: dict[str, int] = field(default_factory=dict)  # the number for each model's next launch, room allowing
    version: str = ""  # of the worker that `proven` is about
    proven: dict[str, int] = field(default_factory=dict)  # the highest number that has worked on each model


def best_number(gains: tuple[float, ...]) -> int:
    """Each worker takes memory and loses a job when the host vanishes, so of equals the fewest win."""
    enough = max(gains) / WORTH_A_WORKER
    return next(number for number, gain in enumerate(gains, start=1) if gain >= enough)


def least_vram_gb(policy: PolicyValues) -> float:
    """Of a card that may be rented."""
    return max(policy.min_vram_gb, policy.vram_per_worker_gb or 0.0)


def launch_variables(workers_per_gpu: int) -> dict[str, str]:
    return {WORKERS_VARIABLE: str(workers_per_gpu)}
