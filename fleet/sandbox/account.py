"""The renting side of the world: a vast.ai account, its instances and its credit."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from random import Random
from typing import Any, overload

from fleet.core.values.market import SEARCH_ROWS, Host, Price, Quote, Rental
from fleet.core.values.policy import DEFAULT_POOL, MOST_WORKERS_PER_GPU, PolicyValues
from fleet.core.values.slots import WORKERS_VARIABLE
from fleet.errors import FleetError
from fleet.sandbox import logs
from fleet.sandbox.auction import Auction, Rival, new_rival, next_rival_at
from fleet.sandbox.chance import dice
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.instance import HALTED, STATUS, Instance, State
from fleet.sandbox.jobs import JobShape
from fleet.sandbox.machines import HOUR, Nature
from fleet.sandbox.market import NO_GPUS, Held, Market, Share, market_of
from fleet.sandbox.queue import Prover, WorkQueue

CARD_BALANCE_USD = 2000.0
SSH_HOST = "ssh.sandbox.invalid"
DEFAULT_POLICY = PolicyValues()
NEVER_RESUMES_SHARE = 0.3  # of evictions
RESUME_RETRY_SECONDS = 600
POOL_LABEL = re.compile(r"fw-[^-]+-(.+)-[^-]+")  # the default pool's labels lack the middle part


class OfferTaken(FleetError):
    pass


class GpuConflict(OfferTaken):
    """A bid for GPUs that the account itself holds."""


class OutOfCredit(FleetError):
    pass


REBOOT_MINUTES = 3


@dataclass
class Account:
    seed: int
    start: datetime
    _: KW_ONLY
    conditions: Conditions = field(default_factory=Conditions)
    time: float = 0.0  # seconds since `start`
    queue: WorkQueue = field(default_factory=WorkQueue)
    other_queues: dict[str, WorkQueue] = field(default_factory=dict)  # by pool; `queue` is the default pool's
    auction: Auction = field(default_factory=Auction)

    first_instance_id: int = 7_000_001
    instances: dict[int, Instance] = field(default_factory=dict)
    destroyed: list[Instance] = field(default_factory=list)
    launches: dict[int, int] = field(default_factory=dict)  # by machine
    settled_usd: float = 0.0  # the bills of all destroyed instances
    paid_usd: float | None = None  # None: a saved card keeps the credit up

    natures: dict[int, Nature] = field(default_factory=dict)  # by machine, over what the seed gave
    next_natures: list[Nature] = field(default_factory=list)  # for the next machines rented
    bad_images: set[str] = field(default_factory=set)

    @cached_property
    def market(self) -> Market:
        return market_of(self.seed, self.start, self.conditions)

    @cached_property
    def _rentals(self) -> dict[int, tuple[object, Rental]]:
        """A replay lists thousands of times, and an instance seldom changes."""
        return {}

    @property
    def now(self) -> datetime:
        return self.at(self.time)

    @property
    def queues(self) -> dict[str, WorkQueue]:
        return {DEFAULT_POOL: self.queue, **self.other_queues}

    def queue_of(self, pool: str) -> WorkQueue:
        """A pool's queue is there from the first time that it is asked for."""
        if pool == DEFAULT_POOL:
            return self.queue
        if pool not in self.other_queues:
            self.other_queues[pool] = WorkQueue(time=self.time)
        return self.other_queues[pool]

    def prover_of(self, instance: Instance) -> Prover | None:
        return self.queue_of(instance.pool).provers.get(instance.id)

    def at(self, time: float) -> datetime:
        return self.start + timedelta(seconds=time)

    def seconds(self, at: datetime) -> float:
        return (at - self.start).total_seconds()

    @property
    def spent_usd(self) -> float:
        return self.settled_usd + sum(instance.total_bill(self.time) for instance in self.instances.values())

    def credit(self) -> float:
        if self.paid_usd is None:
            return CARD_BALANCE_USD - self.spent_usd % (CARD_BALANCE_USD / 2)
        return self.paid_usd - self.spent_usd

    def set_credit(self, usd: float) -> None:
        """Also removes the saved card, so that the credit can run out."""
        self.paid_usd = self.spent_usd + usd

    def search(self, policy: PolicyValues = DEFAULT_POLICY, limit: int = SEARCH_ROWS) -> tuple[Quote, ...]:
        return self.with_floors(self.market.matching(policy, self.time, self.unavailable())[:limit])

    def quote(self, offer_id: int, disk_gb: float = DEFAULT_POLICY.disk_gb) -> Quote | None:
        share = self.market.share(offer_id)
        if share is None or not self.market.is_free(share, self.time, self.unavailable()):
            return None
        return self.with_floors([self.market.quote(share, self.time, disk_gb)])[0]

    def with_floors(self, quotes: Iterable[Quote]) -> tuple[Quote, ...]:
        """The market's offers, with the bids of rivals and the echoes of ours in their `min_bid`."""
        stirred = self.auction.stirred_machines()
        if not stirred:
            return tuple(quotes)
        return tuple(
            replace(quote, min_bid=self.auction.shown_floor(share, self.time))
            if quote.host.machine_id in stirred and (share := self.market.share(quote.id))
            else quote
            for quote in quotes
        )

    def unavailable(self) -> Held:
        """The GPUs that the account holds, and those that it has lost to on-demand renters."""
        taken = dict(self.held())
        for rival in self.auction.rivals_at(self.time):
            if rival.bid_per_gpu is None:
                taken[rival.machine_id] = taken.get(rival.machine_id, NO_GPUS) | rival.positions
        return taken

    def held(self) -> Held:
        held: dict[int, frozenset[int]] = {}
        for instance in self.instances.values():
            if instance.state not in HALTED:
                held[instance.machine_id] = held.get(instance.machine_id, NO_GPUS) | self.share_of(instance).positions
        return held

    def share_of(self, instance: Instance) -> Share:
        share = self.market.share(instance.offer_id)
        assert share is not None
        return share

    def nature_of(self, machine_id: int) -> Nature:
        return self.natures.get(machine_id, self.market.machines[machine_id].nature_with_the_image)

    def true_rate(self, host: Host, workers_per_gpu: int = 1) -> float:
        """Jobs per hour that this host does while it works."""
        rate = self.market.machines[host.machine_id].jobs_per_gpu_hour * host.num_gpus
        rate *= self.conditions.job.gain(workers_per_gpu)
        if self.nature_of(host.machine_id) is Nature.SLOW:
            return rate / 3
        return rate

    def typical_rate(self, host: Host, workers_per_gpu: int = 1) -> float:
        """Jobs per hour of the median healthy host with this hardware."""
        rate = self.market.machines[host.machine_id].typical_jobs_per_gpu_hour * host.num_gpus
        return rate * self.conditions.job.gain(workers_per_gpu)

    def reshape_jobs(self, job: JobShape) -> None:
        """For every job that starts from now on."""
        self.conditions = replace(self.conditions, job=job)
        self._rentals.clear()
        for instance in self.instances.values():
            prover = self.prover_of(instance)
            if prover:
                prover.job = job
                prover.gpu_ram_gb = self.share_of(instance).machine.gpu.ram_mb / 1000

    @overload
    def create(self, offer_id: int, label: str, *, bid: None = None, **options: Any) -> int: ...
    @overload
    def create(self, offer_id: int, label: str, *, bid: float | None, **options: Any) -> int | None: ...
    def create(  # type: ignore[misc]
        self,
        offer_id: int,
        label: str,
        *,
        disk_gb: float = DEFAULT_POLICY.disk_gb,
        image: str = "",
        environment: Mapping[str, str] | None = None,
        start_script: str = "",
        even_if_held: bool = False,
        bid: float | None = None,
        even_if_too_low: bool = False,
        outbid: bool = False,
    ) -> int | None:
        """Rents an offer and returns the instance's id. Raises OfferTaken or OutOfCredit.

        A bid that is too low rents nothing and returns None. With `even_if_too_low` it leaves an outbid instance,
        as any bid does with `outbid`.
        """
        if self.paid_usd is not None and self.credit() <= 0:
            raise OutOfCredit("The sandbox account has no credit.")
        share = self.market.share(offer_id)
        held = self.held()
        if share and bid is not None and not even_if_held and share.positions & held.get(share.machine.id, NO_GPUS):
            raise GpuConflict(f"The account already holds GPUs of offer {offer_id}.")
        if share is None or not self.market.is_free(share, self.time, {} if even_if_held else self.unavailable()):
            raise OfferTaken(f"Offer {offer_id} is no longer on the market.")
        too_low = bid is not None and not self._is_enough(bid, share)
        if too_low and not (even_if_too_low or outbid):
            return None
        machine = share.machine
        quote = self.market.quote(share, self.time, disk_gb)
        price = quote.price if bid is None else quote.at_bid(bid).price
        if self.next_natures:
            self.natures[machine.id] = self.next_natures.pop(0)
        instance = Instance(
            id=self.first_instance_id + sum(self.launches.values()),
            offer_id=offer_id,
            machine_id=machine.id,
            label=label,
            name=(environment or {}).get("FLEET_WORKER_NAME", label),
            pool=_pool_in(label),
            nature=self.nature_of(machine.id),
            image=image,
            bad_image=image in self.bad_images,
            workers_per_gpu=_workers_per_gpu(environment or {}),
            shares_gpus=not share.positions.isdisjoint(held.get(machine.id, NO_GPUS)),
            environment=dict(environment or {}),
            start_script=start_script,
            disk_gb=disk_gb,
            gpu_per_hour=price.gpu_per_hour,
            disk_per_hour=price.disk_per_hour,
            ends_at=machine.contract_end(self.time),
            on_demand_per_hour=price.on_demand_per_hour,
        )
        self.instances[instance.id] = instance
        self.launches[machine.id] = self.launches.get(machine.id, 0) + 1
        if too_low or outbid:
            instance.enter(State.OUTBID, self.time)
            instance.contest_at = self.time + RESUME_RETRY_SECONDS
        else:
            self._boot(instance)
        return instance.id

    def destroy(self, instance_id: int) -> bool:
        """False if there is no such instance."""
        instance = self.instances.pop(instance_id, None)
        if instance is None:
            return False
        prover = self.prover_of(instance)
        if prover:
            instance.jobs_lost = self.queue_of(instance.pool).leave(instance_id)
            instance.jobs = prover.completed
            instance.busy_gpu_seconds = prover.busy_gpu_seconds
            del self.queue_of(instance.pool).provers[instance_id]
        instance.agenda = []
        instance.environment = {}
        instance.start_script = ""
        self._leave_auction(instance)
        instance.enter(State.DESTROYED, self.time)
        self.settled_usd += instance.total_bill(self.time)
        self.destroyed.append(instance)
        return True

    def stop(self, instance_id: int) -> None:
        """An outbid instance is stopped already, and may still come back by itself."""
        instance = self.instances[instance_id]
        instance.start_queued = False
        if instance.state not in HALTED or (instance.state is State.OUTBID and self.time >= instance.ends_at):
            self.force(instance_id, State.STOPPED)

    def evict(self, instance_id: int, *, minutes: float | None = None) -> None:
        """An on-demand renter takes a bid's GPUs now: for good, or for some minutes, after which it may resume."""
        instance = self.instances[instance_id]
        share = self.share_of(instance)
        if minutes is None:
            until = instance.ends_at
        else:
            until = self.time + minutes * 60
        rival = Rival(machine_id=instance.machine_id, positions=share.positions, bid_per_gpu=None, until=until)
        self._evict(instance, rival, resumes=minutes is not None)

    def restart(self, instance_id: int) -> bool:
        """Starts a stopped instance. False if it can't start now; the start then stays queued."""
        instance = self.instances[instance_id]
        if instance.state in HALTED:
            instance.start_queued = not self._can_start(instance)
            if not instance.start_queued:
                self._boot(instance)
        return not instance.start_queued

    def reboot(self, instance_id: int) -> None:
        """Restarts a running container. Its files stay, so it warms up in a few minutes."""
        if self.instances[instance_id].state in (State.WARMING, State.WORKING):
            self.force(instance_id, State.WARMING, minutes=REBOOT_MINUTES)

    def force(self, instance_id: int, state: State, *, minutes: float | None = None) -> None:
        """Puts an instance in a state now, for good or for some minutes, after which it works."""
        instance = self.instances[instance_id]
        instance.agenda = [] if minutes is None else [(self.time + minutes * 60, State.WORKING)]
        self._enter(instance, state)

    def raise_price(self, instance_id: int, factor: float) -> None:
        instance = self.instances[instance_id]
        instance.gpu_per_hour = round(instance.gpu_per_hour * factor, 4)
        instance.enter(instance.state, self.time)

    def rent_by_hand(self, label: str = "", *, name: str = "") -> int:
        """A healthy instance, up at once, as if rented in the console. With a name, it works for the queue."""
        offer = next(quote for quote in self.search() if not self.nature_of(quote.host.machine_id).is_bad)
        instance_id = self.create(offer.id, label, image="by-hand", environment={"FLEET_WORKER_NAME": name})
        self.force(instance_id, State.WORKING)
        return instance_id

    def rentals(self) -> tuple[Rental, ...]:
        return tuple(self._remembered_rental(instance) for instance in self.instances.values())

    def _remembered_rental(self, instance: Instance) -> Rental:
        key = (len(instance.stretches), instance.label, instance.status_message, instance.ends_at)
        if self.time < instance.eviction_shown_at:
            return self.rental_of(instance)
        if self._rentals.get(instance.id, (None,))[0] != key:
            self._rentals[instance.id] = key, self.rental_of(instance)
        return self._rentals[instance.id][1]

    def rental_of(self, instance: Instance) -> Rental:
        machine, first, size = self.share_of(instance)
        return Rental(
            id=instance.id,
            label=instance.label,
            status=STATUS[instance.shown_state(self.time)],
            status_message=logs.status_message(instance),
            host=replace(machine.host(first, size), gpu_ids=()),  # vast.ai names GPUs only in offers
            price=Price(
                gpu_per_hour=instance.gpu_per_hour,
                disk_per_hour=instance.disk_per_hour,
                download_per_gb=machine.usd_per_gb_moved,
                upload_per_gb=machine.usd_per_gb_uploaded,
            ),
            started_at=self.at(instance.rented_at),
            ends_at=self.at(instance.ends_at),
            ssh_host=SSH_HOST,
            ssh_port=10_000 + instance.id % 30_000,
            outbid=instance.shown_state(self.time) is State.OUTBID,
            is_bid=instance.is_bid,  # its price is the bid: vast.ai's row has no on-demand price
            gpu_use=self._gpu_use(instance),
        )

    def _gpu_use(self, instance: Instance) -> float | None:
        """As if it always had work, since nobody looks at the figure at any other time."""
        if instance.state is State.WORKING:
            return self.conditions.job.gpu_use(instance.workers_per_gpu)
        return None

    def logs(self, instance_id: int) -> list[str]:
        instance = self.instances[instance_id]
        return logs.container_log(instance, self.prover_of(instance), self.at)

    def _boot(self, instance: Instance) -> None:
        machine = self.market.machines[instance.machine_id]
        roll = dice(self.seed, "boot", machine.id, self.launches[machine.id], len(instance.stretches))
        instance.schedule_boot(self.time, machine, self.conditions, roll)
        instance.enter(State.CREATED, self.time)
        if instance.is_bid:
            instance.start_queued = False
            self.auction.won(instance.id, self.share_of(instance), instance.gpu_per_hour, self.time)
            instance.contest_at = next_rival_at(machine, self.time, self.conditions, self._dice("first", instance))

    def _can_start(self, instance: Instance) -> bool:
        share = self.share_of(instance)
        return (
            self.market.is_free(share, self.time, self.unavailable())
            and self.time < instance.ends_at
            and self.credit() > 0
            and (not instance.is_bid or self._is_enough(instance.gpu_per_hour, share))
        )

    def _is_enough(self, bid: float, share: Share) -> bool:
        return bid >= self.auction.floor(share, self.time) - 1e-9

    def _contest(self, instance: Instance) -> None:
        """A running bid meets a rival, or an outbid one tries to come back."""
        if instance.state is State.OUTBID:
            instance.contest_at = self.time + RESUME_RETRY_SECONDS
            if self._can_start(instance):
                self._boot(instance)
            return
        share = self.share_of(instance)
        roll = self._dice("rival", instance)
        rival = new_rival(share, self.time, roll)
        if rival.bid_per_gpu is None or rival.bid_per_gpu * share.size > instance.gpu_per_hour:
            self._evict(instance, rival, resumes=roll.random() >= NEVER_RESUMES_SHARE)
        else:
            instance.contest_at = next_rival_at(share.machine, self.time, self.conditions, roll)

    def _evict(self, instance: Instance, rival: Rival, *, resumes: bool) -> None:
        prover = self.prover_of(instance)
        if prover:
            unnoticed = self.conditions.redelivery_minutes * 60
            instance.jobs_evicted += self.queue_of(instance.pool).leave(instance.id, unnoticed_seconds=unnoticed)
            prover.uncounted = prover.completed, prover.failed
        self.force(instance.id, State.OUTBID)
        self.auction.rivals.append(rival)
        instance.evictions += 1
        instance.eviction_shown_at = self.time + self._dice("shown", instance).uniform(30, 90)
        instance.contest_at = rival.until if resumes else None

    def _leave_auction(self, instance: Instance) -> None:
        if instance.is_bid:
            instance.contest_at = None
            self.auction.left(instance.id, self.market.machines[instance.machine_id], self.time)

    def _dice(self, purpose: str, instance: Instance) -> Random:
        return dice(self.seed, "auction", purpose, instance.offer_id, round(self.time * 1000))

    def _enter(self, instance: Instance, state: State) -> None:
        instance.enter(state, self.time)
        if state in HALTED:
            self._leave_auction(instance)
        queue = self.queue_of(instance.pool)
        if instance.id in queue.provers:
            queue.leave(instance.id)
        if instance.name and state in (State.WORKING, State.STALLED):
            machine, _, size = self.share_of(instance)
            rate = machine.jobs_per_gpu_hour / (3 if instance.nature is Nature.SLOW else 1)
            failure_share = 0.8 if instance.nature is Nature.FAILS_JOBS else 0.0
            prover = Prover(
                name=instance.name,
                job_seconds=HOUR / rate,
                failure_share=failure_share,
                workers_per_gpu=instance.workers_per_gpu,
                gpu_ram_gb=machine.gpu.ram_mb / 1000,
                job=self.conditions.job,
            )
            prover.retries_lost_jobs = instance.environment.get("FLEET_RETRY_LOST_JOBS") != "0"
            prover = queue.provers.setdefault(instance.id, prover)
            queue.join(instance.id, min(size, self.conditions.gpus_used or size))
            prover.stalled = state is State.STALLED


def _workers_per_gpu(environment: Mapping[str, str]) -> int:
    asked = environment.get(WORKERS_VARIABLE, "1")
    if asked in map(str, range(1, MOST_WORKERS_PER_GPU + 1)):
        return int(asked)
    return 1


def _pool_in(label: str) -> str:
    named = POOL_LABEL.fullmatch(label)
    if named:
        return named[1]
    return DEFAULT_POOL
