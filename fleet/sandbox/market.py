"""The offers on sale at any moment: a function of the seed, the time and the GPUs that the account holds."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from fleet.core.rules import same_gpu
from fleet.core.values.market import GB_PER_TB, Host, Price, Quote
from fleet.core.values.policy import PolicyValues
from fleet.core.values.slots import least_vram_gb
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.machines import Machine, build_machine

HOURS_PER_MONTH = 720
SIZES = (1, 2, 4, 8)
Held = Mapping[int, frozenset[int]]  # machine id to the positions of its GPUs that the account holds
NO_GPUS: frozenset[int] = frozenset()


class Share(NamedTuple):
    """Adjacent GPUs of one machine: what an offer sells."""

    machine: Machine
    first: int
    size: int

    @property
    def offer_id(self) -> int:
        return self.machine.id * 100 + self.first * 10 + self.size

    @property
    def positions(self) -> frozenset[int]:
        return frozenset(range(self.first, self.first + self.size))


class Shelf(NamedTuple):
    """One machine's offers that pass a filter, by price, and how long they stay as they are."""

    since: float
    until: float
    held: frozenset[int]
    offers: tuple[tuple[float, Quote], ...]


class Market:
    def __init__(self, seed: int, start: datetime, conditions: Conditions) -> None:
        self._start = start
        count = conditions.machines + round(conditions.machines * conditions.misfit_share)
        built = (build_machine(seed, index, conditions) for index in range(count))
        self.machines = {machine.id: machine for machine in built}
        # A replay searches thousands of times, and a machine's offers change a few times a day.
        self._shelves: dict[PolicyValues, dict[int, Shelf]] = {}

    def share(self, offer_id: int) -> Share | None:
        machine = self.machines.get(offer_id // 100)
        first = offer_id // 10 % 10
        size = offer_id % 10
        if machine is None or size not in SIZES or first % size or first + size > machine.gpus:
            return None
        return Share(machine, first, size)

    def is_free(self, share: Share, time: float, held: Held) -> bool:
        machine = share.machine
        return share.positions.isdisjoint(machine.taken_in(machine.spell_at(time)) | held.get(machine.id, NO_GPUS))

    def quote(self, share: Share, time: float, disk_gb: float) -> Quote:
        machine = share.machine
        spell = share.machine.spell_at(time)
        return Quote(
            id=share.offer_id,
            host=machine.host(share.first, share.size),
            price=Price(
                gpu_per_hour=machine.price_in(spell) * share.size,
                disk_per_hour=machine.usd_per_gb_month * disk_gb / HOURS_PER_MONTH,
                download_per_gb=machine.usd_per_gb_moved,
                upload_per_gb=machine.usd_per_gb_uploaded,
            ),
            disk_gb=float(machine.disk_gb_per_gpu * share.size),
            ends_at=self._start + timedelta(seconds=machine.contract_end(time)),
            min_bid=machine.floor_in(spell) * share.size,
        )

    def offers(self, time: float, disk_gb: float, held: Held) -> Iterator[Quote]:
        for machine in self.machines.values():
            for share in _free_shares(machine, time, held.get(machine.id, NO_GPUS)):
                yield self.quote(share, time, disk_gb)

    def matching(self, policy: PolicyValues, time: float, held: Held) -> list[Quote]:
        """The offers that pass the policy's filter and price, cheapest first."""
        if policy not in self._shelves:
            suitable = (machine for machine in self.machines.values() if any(_sizes_for(policy, machine)))
            self._shelves[policy] = {machine.id: Shelf(0, 0, NO_GPUS, ()) for machine in suitable}
        shelves = self._shelves[policy]
        found: list[tuple[float, Quote]] = []
        for machine_id, (since, until, ours, offers) in shelves.items():
            if since <= time < until and ours == held.get(machine_id, NO_GPUS):
                found += offers
            else:
                shelves[machine_id] = self._stock(self.machines[machine_id], policy, time, held)
                found += shelves[machine_id].offers
        return [quote for _, quote in sorted(found, key=itemgetter(0))]

    def _stock(self, machine: Machine, policy: PolicyValues, time: float, held: Held) -> Shelf:
        ours = held.get(machine.id, NO_GPUS)
        sizes = set(_sizes_for(policy, machine))
        shares = (share for share in _free_shares(machine, time, ours) if share.size in sizes)
        quotes = (self.quote(share, time, policy.disk_gb) for share in shares)
        offers = tuple((q.price.per_hour, q) for q in quotes if q.price.per_hour <= policy.max_offer_usd_per_hour)
        return Shelf(time, machine.next_change(time), ours, offers)


@lru_cache(maxsize=8)
def market_of(seed: int, start: datetime, conditions: Conditions) -> Market:
    return Market(seed, start, conditions)


def _free_shares(machine: Machine, time: float, held: frozenset[int]) -> Iterable[Share]:
    """One offer of each size, as on vast.ai, so siblings often share GPUs."""
    busy = machine.taken_in(machine.spell_at(time)) | held
    for size in SIZES:
        for first in range(0, machine.gpus - size + 1, size):
            if busy.isdisjoint(range(first, first + size)):
                yield Share(machine, first, size)
                break


def _sizes_for(policy: PolicyValues, machine: Machine) -> Iterable[int]:
    if max(machine.usd_per_gb_moved, machine.usd_per_gb_uploaded) * GB_PER_TB > policy.max_usd_per_tb:
        return
    for size in SIZES:
        roomy = machine.disk_gb_per_gpu * size >= policy.disk_gb
        if size <= machine.gpus and roomy and _passes(policy, machine.host(0, size)):
            yield size


def _passes(policy: PolicyValues, host: Host) -> bool:
    return (
        host.cpu_ram_gb >= policy.min_ram_gb
        and host.gpu_ram_gb >= least_vram_gb(policy)
        and host.cpu_cores >= policy.min_cpu_cores
        and host.download_mbps >= policy.min_download_mbps
        and host.cuda >= policy.min_cuda
        and host.compute_capability >= policy.min_compute_capability
        and host.compute_capability <= (policy.max_compute_capability or host.compute_capability)
        and policy.cpu_arch in ("", host.cpu_arch)
        and policy.gpu_arch in ("", host.gpu_arch)
        and host.reliability >= policy.min_reliability
        and host.num_gpus <= (policy.max_gpus_per_instance or host.num_gpus)
        and (host.verified or not policy.verified_only)
        and (not policy.gpu_names or any(same_gpu(name, host.gpu_name) for name in policy.gpu_names))
    )
