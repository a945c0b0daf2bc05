"""The machines of the simulated market, drawn from a seed. docs/sandbox.md says where each figure comes from."""

import math
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from random import Random
from statistics import NormalDist
from typing import NamedTuple, TypeVar

from fleet.core.values.market import Host
from fleet.sandbox.chance import dice, draw
from fleet.sandbox.conditions import Conditions

HOUR = 3600.0
DAY = 24 * HOUR
FIRST_MACHINE_ID = 10_000
Option = TypeVar("Option")


class Nature(StrEnum):
    """What a host will really do once rented. No offer shows it."""

    HEALTHY = "healthy"
    SLOW_BOOT = "slow_boot"  # healthy, once it is up
    DUD = "dud"  # the container never starts
    NEVER_JOINS = "never_joins"  # the container runs and bills, but the worker never comes up
    SLOW = "slow"  # a third of the speed
    STALLS = "stalls"  # works for a while, then takes nothing and goes on billing
    FAILS_JOBS = "fails_jobs"
    EXITS = "exits"
    GOES_OFFLINE = "goes_offline"  # for good

    @property
    def is_bad(self) -> bool:
        return self not in (Nature.HEALTHY, Nature.SLOW_BOOT)


class Gpu(NamedTuple):
    name: str
    ram_mb: int
    compute_cap: int
    median_usd: float
    spread: float  # standard deviation of the price's logarithm
    speed: float
    cpu_arch: str = "amd64"


GPUS = {
    Gpu("RTX 3090", 24576, 860, 0.16, 0.21, 0.70): 22,
    Gpu("RTX 4090", 24564, 890, 0.33, 0.17, 1.10): 32,
    Gpu("RTX 5090", 32607, 1200, 0.42, 0.22, 1.30): 22,
    Gpu("RTX 5070 Ti", 16303, 1200, 0.11, 0.21, 1.00): 5,
    Gpu("RTX A5000", 24564, 860, 0.20, 0.12, 0.65): 9,
    Gpu("L40S", 46068, 890, 0.60, 0.16, 1.10): 7,
    Gpu("RTX 3060", 12288, 860, 0.06, 0.20, 0.35): 3,
}
# The sandbox's image has no kernels for the old cards and no build for ARM, so every one of these is a bad rental.
MISFITS = {
    Gpu("Tesla P40", 24576, 610, 0.07, 0.15, 0.25): 6,
    Gpu("GTX 1070", 8192, 610, 0.04, 0.15, 0.15): 3,
    Gpu("Tesla V100", 16384, 700, 0.10, 0.15, 0.45): 3,
    Gpu("GB10", 122570, 1210, 0.25, 0.15, 0.50, cpu_arch="arm64"): 2,
}
RAM_GB_PER_GPU = {64: 8, 128: 17, 256: 45, 384: 16, 512: 14}
PROOFS_PER_HOUR = {64: 6, 128: 24, 256: 68, 384: 85, 512: 90}
TYPICAL_PROOFS_PER_HOUR = 76
RAM_PREMIUM = {64: 0.9, 128: 1.0, 256: 1.15, 384: 1.3, 512: 1.4}
MOST_RAM_GB = 2048
BAD_NATURES = {
    Nature.DUD: 25,
    Nature.NEVER_JOINS: 10,
    Nature.SLOW: 25,
    Nature.STALLS: 15,
    Nature.FAILS_JOBS: 10,
    Nature.EXITS: 8,
    Nature.GOES_OFFLINE: 7,
}
SLOW_BOOT_SHARE = 0.08
# The lowest bid as a share of the on-demand price, by the share of machines that ask less.
FLOOR_SHARES = {0.0: 0.22, 0.1: 0.38, 0.5: 0.65, 0.9: 1.0, 1.0: 1.25}
CONTENTION_SPREAD = 1.0  # the worst tenth of the machines evicts thirteen times as often as the best tenth, or more
LOCATIONS = {
    "Texas, US": 12,
    "California, US": 10,
    ", US": 8,
    "Quebec, CA": 8,
    "Norway, NO": 8,
    "Sweden, SE": 6,
    "Germany, DE": 7,
    "Poland, PL": 7,
    "Spain, ES": 5,
    "Taiwan, TW": 7,
    "Japan, JP": 5,
    "Vietnam, VN": 5,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Machine:
    seed: int
    id: int
    host_id: int
    gpu: Gpu
    gpus: int
    ram_mb_per_gpu: int
    cores_per_gpu: int
    disk_gb_per_gpu: int
    cuda: float
    verified: bool
    reliability: float
    location: str
    download_mbps: float
    usd_per_gpu_hour: float  # the level that its price drifts around
    usd_per_gb_month: float
    usd_per_gb_moved: float  # down
    usd_per_gb_uploaded: float
    occupancy: float  # the share of time for which other renters hold each GPU
    spell: float  # seconds between changes of its price and its other renters
    contract: float  # seconds between the ends of its contracts
    phase: float
    typical_jobs_per_gpu_hour: float  # of its GPU model and RAM
    jobs_per_gpu_hour: float
    nature: Nature
    floor_share: float  # of its on-demand price: the level that its lowest bid moves around
    contention: float  # how often it evicts, as a multiple of the market's mean
    echo_lag: float  # seconds until its offers show a bid of ours, and until they stop

    @property
    def nature_with_the_image(self) -> Nature:
        if self.gpu.cpu_arch != "amd64":
            return Nature.DUD
        if self.gpu in MISFITS:
            return Nature.FAILS_JOBS
        return self.nature

    def host(self, first: int, size: int) -> Host:
        return Host(
            machine_id=self.id,
            host_id=self.host_id,
            gpu_name=self.gpu.name,
            num_gpus=size,
            gpu_ids=tuple(self.id * 10 + index for index in range(first, first + size)),
            gpu_ram_gb=self.gpu.ram_mb / 1000,
            cpu_ram_gb=self.ram_mb_per_gpu * size / 1000,
            cpu_cores=float(self.cores_per_gpu * size),
            cuda=self.cuda,
            compute_capability=self.gpu.compute_cap / 100,
            cpu_arch=self.gpu.cpu_arch,
            gpu_arch="nvidia",
            verified=self.verified,
            datacenter=self.verified and self.host_id % 5 == 0,
            reliability=self.reliability,
            country=self.location[-2:],
            location=self.location.lstrip(", "),
            download_mbps=self.download_mbps,
        )

    def spell_at(self, time: float) -> int:
        return int(time / self.spell + self.phase)

    def contract_end(self, time: float) -> float:
        return float(round((int(time / self.contract + self.phase) + 1 - self.phase) * self.contract) + 1)

    def next_change(self, time: float) -> float:
        """A moment, just short of the true one, until which its offers stay as they are."""
        return min((self.spell_at(time) + 1 - self.phase) * self.spell, self.contract_end(time)) - 2

    def price_in(self, spell: int) -> float:
        """Per GPU-hour: a slow tide that all machines of a model share, and the host's own repricing."""
        days = spell * self.spell / DAY
        tide = 0.08 * math.sin(math.tau * (days / 9 + draw(self.seed, "tide", self.gpu.name)))
        repricing = 0.16 * (draw(self.seed, "price", self.id, spell // 3) - 0.5)
        return round(self.usd_per_gpu_hour * (1 + tide + repricing), 4)

    def floor_in(self, spell: int) -> float:
        """The lowest bid per GPU-hour."""
        swing = 0.2 * (draw(self.seed, "floor", self.id, spell) - 0.5)
        return round(self.price_in(spell) * self.floor_share * (1 + swing), 4)

    def taken_in(self, spell: int) -> frozenset[int]:
        """The GPUs that other renters hold."""
        return frozenset(i for i in range(self.gpus) if draw(self.seed, "taken", self.id, i, spell) < self.occupancy)


def build_machine(seed: int, index: int, conditions: Conditions) -> Machine:
    roll = dice(seed, "machine", index)
    gpu = _pick(roll, GPUS if index < conditions.machines else MISFITS)
    ram = _pick(roll, RAM_GB_PER_GPU)
    gpus = _pick(
        roll, {count: weight for count, weight in {1: 45, 2: 32, 4: 19, 8: 4}.items() if count * ram <= MOST_RAM_GB}
    )
    dearness = roll.gauss()
    reliability = round(1 - min(0.2, roll.lognormvariate(math.log(0.01), 1.0)), 4)
    if conditions.ram_sets_speed:
        ram_factor = PROOFS_PER_HOUR[ram] / TYPICAL_PROOFS_PER_HOUR
    else:
        ram_factor = 1
    typical = conditions.gpu_jobs_per_hour * gpu.speed * ram_factor
    rate = typical * roll.lognormvariate(0, 0.12)
    return Machine(
        seed=seed,
        id=FIRST_MACHINE_ID + index,
        host_id=500 + roll.randrange(max(1, conditions.machines * 2 // 3)),
        gpu=gpu,
        gpus=gpus,
        ram_mb_per_gpu=round(ram * roll.uniform(980, 1008)),
        cores_per_gpu=_pick(roll, {16: 1, 24: 1, 32: 9, 48: 5, 64: 4} if ram >= 256 else {8: 1, 12: 1, 16: 2, 32: 1}),
        disk_gb_per_gpu=round(roll.lognormvariate(math.log(700), 0.7)),
        cuda=_pick(roll, {12.4: 4, 12.8: 8, 13.0: 60, 13.1: 28}),
        verified=roll.random() < 0.88,
        reliability=reliability,
        location=_pick(roll, LOCATIONS),
        download_mbps=round(min(9000, roll.lognormvariate(math.log(840), 0.75)), 1),
        usd_per_gpu_hour=gpu.median_usd * RAM_PREMIUM[ram] * math.exp(gpu.spread * dearness),
        usd_per_gb_month=round(min(0.92, roll.lognormvariate(math.log(0.2), 0.5)), 3),
        usd_per_gb_moved=_traffic_price(roll),
        usd_per_gb_uploaded=_traffic_price(dice(seed, "upload", index)),
        occupancy=min(0.85, max(0.2, 0.5 - 0.12 * dearness)),  # bargains go first
        spell=roll.uniform(2, 10) * HOUR,
        contract=(roll.uniform(1, 5) if roll.random() < 0.08 else roll.uniform(20, 180)) * DAY,
        phase=roll.random(),
        typical_jobs_per_gpu_hour=typical,
        jobs_per_gpu_hour=rate,
        nature=_nature(roll, reliability, conditions),
        floor_share=_floor_share(draw(seed, "floor share", index)),
        contention=_contention(draw(seed, "contention", index)),
        echo_lag=16 * 75 ** draw(seed, "echo", index),  # up to 20 minutes
    )


def _traffic_price(roll: Random) -> float:
    return round(min(0.039, roll.lognormvariate(math.log(0.0026), 1.0)), 5)


def _floor_share(rank: float) -> float:
    (low, least), (high, most) = next(pair for pair in pairwise(FLOOR_SHARES.items()) if rank <= pair[1][0])
    return least + (most - least) * (rank - low) / (high - low)


def _contention(rank: float) -> float:
    """Log-normal, with a mean of 1."""
    return math.exp(NormalDist(-(CONTENTION_SPREAD**2) / 2, CONTENTION_SPREAD).inv_cdf(rank))


def _nature(roll: Random, reliability: float, conditions: Conditions) -> Nature:
    # Reliability is a weak hint: the worse half of the machines holds two thirds of the bad ones.
    tilt = min(conditions.bad_share, 1 - conditions.bad_share) / 3
    if roll.random() < conditions.bad_share + (tilt if reliability < 0.99 else -tilt):
        return _pick(roll, BAD_NATURES)
    if conditions.surprises and roll.random() < SLOW_BOOT_SHARE:
        return Nature.SLOW_BOOT
    return Nature.HEALTHY


def _pick(roll: Random, weights: dict[Option, int]) -> Option:
    return roll.choices(list(weights), list(weights.values()))[0]
