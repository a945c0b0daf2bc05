"""A rented instance as it truly is: its states, what lies ahead of it and what it is billed."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from random import Random
from typing import NamedTuple

from fleet.core.values.market import RentalStatus
from fleet.core.values.policy import DEFAULT_POOL
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.machines import HOUR, Machine, Nature

MINUTE = 60.0
IMAGE_GB = 4.0
TRANSFER_SECONDS = 300  # a job's traffic is billed with that of the others in this time
OUTAGE_SHARE = 0.05
PRICE_RISE_SHARE = 0.03


class State(StrEnum):
    CREATED = "created"
    PULLING = "pulling"
    DOWNLOADING = "downloading"
    WARMING = "warming"
    WORKING = "working"
    STALLED = "stalled"
    EXITED = "exited"
    OFFLINE = "offline"
    STOPPED = "stopped"
    OUTBID = "outbid"
    DESTROYED = "destroyed"


STATUS = {
    State.CREATED: RentalStatus.LOADING,
    State.PULLING: RentalStatus.LOADING,
    State.DOWNLOADING: RentalStatus.RUNNING,
    State.WARMING: RentalStatus.RUNNING,
    State.WORKING: RentalStatus.RUNNING,
    State.STALLED: RentalStatus.RUNNING,
    State.EXITED: RentalStatus.EXITED,
    State.OFFLINE: RentalStatus.OFFLINE,
    State.STOPPED: RentalStatus.STOPPED,
    State.OUTBID: RentalStatus.STOPPED,
}
HALTED = frozenset({State.STOPPED, State.OUTBID})  # it keeps its disk, and its GPUs are on the market
# vast.ai doesn't say whether a crashed container bills for its GPU, so the sandbox assumes the worse.
BILLS_GPU = frozenset({State.DOWNLOADING, State.WARMING, State.WORKING, State.STALLED, State.EXITED})
CONTAINER_RUNS = frozenset({State.DOWNLOADING, State.WARMING, State.WORKING, State.STALLED})
BILLS_NOTHING = frozenset({State.OFFLINE, State.DESTROYED})


class Stretch(NamedTuple):
    """A state and its rates in $/hour, which hold until the next stretch begins."""

    since: float
    state: State
    gpu: float
    disk: float
    traffic: float


class Bill(NamedTuple):
    gpu: float
    disk: float
    traffic: float


class Transfer(NamedTuple):
    """What the traffic of its jobs cost in the minutes up to `at`."""

    at: float
    download: float
    upload: float


Agenda = list[tuple[float, State]]


@dataclass(slots=True, kw_only=True)
class Instance:
    """Times are seconds since the world's start; `World.at` turns them into dates."""

    id: int
    offer_id: int
    machine_id: int
    label: str
    name: str  # in the queue; empty for an instance that does other work
    pool: str = DEFAULT_POOL  # whose queue it serves
    nature: Nature
    image: str = ""
    bad_image: bool = False
    workers_per_gpu: int = 1
    shares_gpus: bool = False  # rented on top of another of the account's instances
    environment: dict[str, str] = field(default_factory=dict)
    start_script: str = ""
    disk_gb: float
    gpu_per_hour: float
    disk_per_hour: float
    traffic_per_hour: float = 0.0  # while it downloads
    ends_at: float
    on_demand_per_hour: float | None = None  # only for a bid: what its GPUs cost without one when it was rented

    stretches: list[Stretch] = field(default_factory=list)
    billed_usd: float = 0.0  # before the last stretch
    transfers: list[Transfer] = field(default_factory=list)
    transferred_usd: float = 0.0
    jobs_billed: int = 0
    agenda: Agenda = field(default_factory=list)
    price_rise: tuple[float, float] | None = None  # when, and by what factor
    start_queued: bool = False
    ready_at: float | None = None
    jobs: int = 0  # like the next two, filled in by the destroy; until then see the queue's prover
    busy_gpu_seconds: float = 0.0
    jobs_lost: int = 0

    contest_at: float | None = None  # when a bid next meets a rival or, once outbid, tries to come back
    evictions: int = 0
    jobs_evicted: int = 0
    eviction_shown_at: float = 0.0

    gives_up_at: float | None = None  # from then on it destroys itself when it has no job, unless it hears from us
    ended_by: str = ""  # "timer" or "itself", if nobody asked

    status_message: str | None = None  # replaces the usual one
    planted_log: list[str] = field(default_factory=list)
    unlisted_for: int = 0  # listings that will still leave it out
    visible_at: float = 0.0

    @property
    def state(self) -> State:
        return self.stretches[-1].state

    @property
    def is_bid(self) -> bool:
        return self.on_demand_per_hour is not None

    def shown_state(self, time: float) -> State:
        """vast.ai is late in telling of an eviction."""
        return self.stretches[-2 if time < self.eviction_shown_at and self.state is State.OUTBID else -1].state

    @property
    def rented_at(self) -> float:
        return self.stretches[0].since

    @property
    def destroyed_at(self) -> float | None:
        if self.state is State.DESTROYED:
            return self.stretches[-1].since
        return None

    @property
    def usd_per_hour(self) -> float:
        """What it bills right now, traffic apart."""
        return self.stretches[-1].gpu + self.stretches[-1].disk

    @property
    def next_event_at(self) -> float:
        return min(
            self.agenda[0][0] if self.agenda else math.inf,
            self.price_rise[0] if self.price_rise else math.inf,
            math.inf if self.state is State.STOPPED else self.ends_at,
            self.contest_at or math.inf,
            self.gives_up_at or math.inf,
        )

    def enter(self, state: State, time: float) -> None:
        gpu = self.gpu_per_hour if state in BILLS_GPU else 0.0
        disk = 0.0 if state in BILLS_NOTHING else self.disk_per_hour
        traffic = self.traffic_per_hour if state is State.DOWNLOADING else 0.0
        if self.stretches:
            self.billed_usd = self.total_bill(time) - self.transferred_usd
        else:
            self.billed_usd = 0.0
        self.stretches.append(Stretch(time, state, gpu, disk, traffic))
        if state is State.WORKING and self.ready_at is None:
            self.ready_at = time

    def hours_by_stretch(self, start: float, end: float) -> list[tuple[Stretch, float]]:
        ends = [stretch.since for stretch in self.stretches[1:]] + [end]
        return [
            (stretch, max(0.0, min(until, end) - max(stretch.since, start)) / HOUR)
            for stretch, until in zip(self.stretches, ends, strict=True)
        ]

    def total_bill(self, time: float) -> float:
        last = self.stretches[-1]
        return (
            self.billed_usd + self.transferred_usd + (last.gpu + last.disk + last.traffic) * (time - last.since) / HOUR
        )

    def bill(self, start: float, end: float) -> Bill:
        gpu = disk = traffic = 0.0
        for stretch, hours in self.hours_by_stretch(start, end):
            gpu += stretch.gpu * hours
            disk += stretch.disk * hours
            traffic += stretch.traffic * hours
        traffic += sum(each.download + each.upload for each in self.transfers if start < each.at <= end)
        return Bill(gpu, disk, traffic)

    def upload_bill(self, start: float, end: float) -> float:
        return sum(transfer.upload for transfer in self.transfers if start < transfer.at <= end)

    def bill_jobs(self, completed: int, time: float, machine: Machine, conditions: Conditions) -> None:
        """For the traffic of the jobs that it has finished since this was last called."""
        jobs = completed - self.jobs_billed
        if not jobs:
            return
        self.jobs_billed = completed
        download = jobs * conditions.job_download_gb * machine.usd_per_gb_moved
        upload = jobs * conditions.job_upload_gb * machine.usd_per_gb_uploaded
        self.transferred_usd += download + upload
        if self.transfers and self.transfers[-1].at // TRANSFER_SECONDS == time // TRANSFER_SECONDS:
            earlier = self.transfers.pop()
            download += earlier.download
            upload += earlier.upload
        self.transfers.append(Transfer(time, download, upload))

    def schedule_boot(self, time: float, machine: Machine, conditions: Conditions, roll: Random) -> None:
        slow = self.nature is Nature.SLOW_BOOT
        seconds_per_gb = 8000 / (machine.download_mbps * (roll.uniform(0.6, 0.75) if slow else roll.uniform(0.75, 1)))
        pulling = time + roll.uniform(15, 45)
        running = pulling + IMAGE_GB * seconds_per_gb + (roll.uniform(8, 15) if slow else roll.uniform(1, 4)) * MINUTE
        # A restart finds the download on its disk.
        if self.ready_at is not None:
            download = 0.0
        else:
            download = conditions.download_gb * seconds_per_gb
        ready = running + download + conditions.warmup_minutes * MINUTE * roll.uniform(1 if slow else 0.75, 1.25)
        self.traffic_per_hour = machine.usd_per_gb_moved * HOUR / seconds_per_gb
        boot = [
            (pulling, State.PULLING),
            (running, State.DOWNLOADING),
            (running + download, State.WARMING),
            (ready, State.WORKING),
        ]
        if self.bad_image:
            self.agenda = boot[:1]
        elif self.nature is Nature.DUD or self.shares_gpus:
            self.agenda = [boot[0], (running, State.CREATED)]
        elif self.nature is Nature.NEVER_JOINS:
            self.agenda = boot[:-1]
        else:
            self.agenda = boot + _later_life(self.nature, ready, conditions, roll)
        if conditions.surprises and roll.random() < PRICE_RISE_SHARE and not self.is_bid:
            self.price_rise = (ready + roll.uniform(1, 24) * HOUR, roll.uniform(1.1, 1.4))


ENDINGS = {Nature.STALLS: State.STALLED, Nature.EXITS: State.EXITED, Nature.GOES_OFFLINE: State.OFFLINE}


def _later_life(nature: Nature, ready: float, conditions: Conditions, roll: Random) -> Agenda:
    if nature in ENDINGS:
        return [(ready + roll.uniform(0.5, 6) * HOUR, ENDINGS[nature])]
    if conditions.surprises and roll.random() < OUTAGE_SHARE:
        down = ready + roll.uniform(1, 24) * HOUR
        return [(down, State.OFFLINE), (down + roll.uniform(2, 8) * MINUTE, State.WORKING)]
    return []
