"""What has been learned about running several workers on each GPU. It is stored as JSON, within WatchNotes."""

from dataclasses import dataclass, field
from datetime import datetime

from fleet.core.values.average import Average
from fleet.core.values.market import Hardware

WORKERS_VARIABLE = "FLEET_WORKERS_PER_GPU"
ANY_GPU = ""  # stands for the models that haven't been measured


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
    hosts_own: bool = False  # another host does well with no more memory, so it says nothing about others


@dataclass(frozen=True, slots=True, kw_only=True)
class SlotRecord:
    measurements: tuple[Measurement, ...] = ()  # oldest first
    curves: dict[str, Curve] = field(default_factory=dict)  # by GPU model
    aims: dict[str, int] = field(default_factory=dict)  # the number for each model's next launch, room allowing
    version: str = ""  # of the worker that `proven` is about
    proven: dict[str, int] = field(default_factory=dict)  # the highest number that has worked on each model
    setbacks: tuple[Setback, ...] = ()
    gpu_use: Average = field(default_factory=Average)  # of busy workers, over hours of work
    mostly_idle: bool = False


def launch_variables(workers_per_gpu: int) -> dict[str, str]:
    return {WORKERS_VARIABLE: str(workers_per_gpu)}
