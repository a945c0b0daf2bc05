"""The world's own accounts. Fleetwarden never reads them; tests and backtests judge it by them."""

import math
from dataclasses import dataclass
from datetime import datetime

from fleet.core.values.market import Charge
from fleet.core.values.policy import DEFAULT_POOL
from fleet.sandbox.account import Account
from fleet.sandbox.instance import HALTED, Instance, State
from fleet.sandbox.machines import HOUR, Nature
from fleet.sandbox.queue import MARKET_DEADLINE_MINUTES

CATEGORIES = ("working", "idle", "booting", "failed", "disk", "traffic")


@dataclass(frozen=True, slots=True)
class Books:
    world: Account

    @property
    def instances(self) -> list[Instance]:
        """Every instance ever rented, in order."""
        return sorted([*self.world.destroyed, *self.world.instances.values()], key=lambda instance: instance.id)

    @property
    def usd_per_hour(self) -> float:
        return sum(instance.usd_per_hour for instance in self.world.instances.values())

    @property
    def committed_usd_per_hour(self) -> float:
        """The rate once everything that is loading or outbid runs."""
        return sum(
            instance.disk_per_hour + (0 if instance.state is State.STOPPED else instance.gpu_per_hour)
            for instance in self.world.instances.values()
        )

    def spent(self, start: datetime | None = None, end: datetime | None = None) -> float:
        if start is None and end is None:
            return self.world.spent_usd
        return sum(charge.usd for charge in self.charges(start or self.world.start, end or self.world.now))

    def charges(self, start: datetime, end: datetime) -> tuple[Charge, ...]:
        world = self.world
        first = world.seconds(start)
        last = min(world.seconds(end), world.time)
        spans = (
            (instance, max(first, instance.rented_at), min(last, _end_of(instance))) for instance in self.instances
        )
        return tuple(self._charge(instance, since, until) for instance, since, until in spans if since < until)

    def _charge(self, instance: Instance, since: float, until: float) -> Charge:
        bill = instance.bill(since, until)
        upload = instance.upload_bill(since, until)
        return Charge(
            instance_id=instance.id,
            label=instance.label,
            start=self.world.at(since),
            end=self.world.at(until),
            usd=sum(bill),
            download_usd=bill.traffic - upload,
            upload_usd=upload,
        )

    def by_category(self) -> dict[str, float]:
        totals = dict.fromkeys(CATEGORIES, 0.0)
        for instance in self.instances:
            for category, usd in self.categories_of(instance).items():
                totals[category] += usd
        return totals

    def categories_of(self, instance: Instance) -> dict[str, float]:
        usd = dict.fromkeys(CATEGORIES, 0.0)
        _, usd["disk"], usd["traffic"] = instance.bill(0, self.world.time)
        never_works = instance.ready_at is None and instance.nature.is_bad
        up_usd = up_hours = 0.0
        for stretch, hours in instance.hours_by_stretch(0, self.world.time):
            if stretch.state is State.WORKING:
                up_usd = up_usd + stretch.gpu * hours
                up_hours = up_hours + hours
            else:
                failed = never_works or stretch.state in (State.STALLED, State.EXITED)
                usd["failed" if failed else "booting"] += stretch.gpu * hours
        prover = self.world.prover_of(instance)
        busy_hours = (prover or instance).busy_gpu_seconds / HOUR / self.world.share_of(instance).size
        usd["working"] = up_usd * min(1.0, busy_hours / up_hours) if up_hours else 0.0
        usd["failed" if instance.nature is Nature.FAILS_JOBS else "idle"] += up_usd - usd["working"]
        return usd

    @property
    def jobs_done(self) -> int:
        return sum(queue.completed for queue in self.world.queues.values())

    @property
    def jobs_lost(self) -> int:
        """Jobs that were in hand when their instance was destroyed."""
        return sum(instance.jobs_lost for instance in self.world.destroyed)

    @property
    def evictions(self) -> int:
        return sum(instance.evictions for instance in self.instances)

    @property
    def jobs_evicted(self) -> int:
        """Jobs that were in hand when their instance was outbid."""
        return sum(instance.jobs_evicted for instance in self.instances)

    @property
    def bid_hours(self) -> float:
        """For which bids have held GPUs, booting or not."""
        spans = (span for i in self.instances if i.is_bid for span in i.hours_by_stretch(0, self.world.time))
        return sum(hours for stretch, hours in spans if stretch.state not in (*HALTED, State.DESTROYED))

    @property
    def usd_per_job(self) -> float | None:
        if self.jobs_done:
            return self.spent() / self.jobs_done
        return None

    def on_time_share(self, max_wait_minutes: float, pool: str = DEFAULT_POOL) -> float:
        """Of the jobs whose fate is known: those done, those withdrawn and those that have waited too long already."""
        queue = self.world.queue_of(pool)
        if queue.self_limited:
            limit = min(max_wait_minutes, MARKET_DEADLINE_MINUTES)
        else:
            limit = max_wait_minutes
        waiting = (*queue.jobs, *(at for _, at in queue.orphans))
        overdue = sum((queue.due_of(at) or at + limit * 60) < queue.time for at in waiting)
        known = queue.completed + queue.withdrawn + overdue
        if known:
            in_time = (minutes for minutes in queue.waits if minutes <= limit)
            by_wait = sum(queue.waits[minutes] - queue.deadline_waits.get(minutes, 0) for minutes in in_time)
            return (by_wait + queue.met_deadline) / known
        return 1.0

    def wait_minutes(self, quantile: float) -> int:
        """The wait that this share of the default pool's completed jobs stayed within."""
        remaining = quantile * self.world.queue.completed
        for minutes, jobs in sorted(self.world.queue.waits.items()):
            remaining = remaining - jobs
            if remaining <= 0:
                return minutes
        return 0


def _end_of(instance: Instance) -> float:
    if instance.destroyed_at is None:
        return math.inf
    return instance.destroyed_at
