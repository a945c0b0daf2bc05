"""A sandbox world that checks the money rules against its own books, as the product calls it."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from fleet import clock
from fleet.core.values.policy import Mode
from fleet.core.values.spend import month_start
from fleet.models import FleetState, Instance, Policy
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import State
from fleet.sandbox.world import World

DAY = 24 * 3600
SUMMER_TIME = datetime(2026, 3, 29, 1, tzinfo=UTC)  # in Europe
CENT = 0.01
# Faults under which the product can neither see nor destroy what it rents.
TYING = {fault for fault in ApiFault if fault.startswith(("key", "vast", "rate", "list", "destroy"))}


def committed(instance):
    return instance.disk_per_hour + (0 if instance.state is State.STOPPED else instance.gpu_per_hour)


@dataclass(kw_only=True)
class Auditor(World):
    """Breaches are collected, not raised, because the product would take an exception for a failed call."""

    breaches: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    skew: timedelta = timedelta(0)  # true time, less the product's clock
    clock_has_jumped: bool = False
    lost_the_time: bool = False  # so the product may have let spend leave its day early
    reached: set = field(default_factory=set)
    caller: str = "world"  # or "run", "watch" or "person"

    strangers: set = field(default_factory=set)
    adopted: set = field(default_factory=set)
    unmatched: set = field(default_factory=set)
    surprises: set = field(default_factory=set)  # instances that cost more than the product can know yet
    banned: set = field(default_factory=set)
    avoided: set = field(default_factory=set)
    caps: list = field(default_factory=list)
    creates: dict = field(default_factory=dict)  # by label, the number of the call that rented it
    run_launches: int = 0

    tied_at: float = -DAY  # when the product last had its hands tied
    excused: list = field(default_factory=list)  # (start, end) of spend that it couldn't have stopped
    day_limits: list = field(default_factory=list)  # (until, dollars) of those that were replaced
    month_limit: float = 0.0  # the highest that there has been

    @contextmanager
    def called_by(self, caller):
        previous, self.caller = self.caller, caller
        try:
            yield
        finally:
            self.caller = previous

    def require(self, holds, breach):
        if not holds:
            self.breaches.append(f"{self.now:%d %H:%M}: {breach}")

    def advance(self, to):
        with self.called_by("world"):
            super().advance(to + self.skew)

    def ours(self):
        return [instance for instance in self.instances.values() if instance.id not in self.strangers]

    def hourly_limit(self, policy):
        return min([float(policy.max_usd_per_hour), *self.caps])

    def create(self, offer_id, label, **terms):
        known = [instance for instance in self.ours() if instance.id not in self.surprises]
        instance = self.instances[super().create(offer_id, label, **terms)]
        if self.caller == "world":
            return instance.id
        if label in self.creates:
            self.require(self.creates[label] == self.calls["create"], f"{label} was sent twice")
            self.surprises.add(instance.id)
        else:
            self.creates[label] = self.calls["create"]
            self._check_launch(instance, known)
        return instance.id

    def raise_price(self, instance_id, factor):
        super().raise_price(instance_id, factor)
        self.surprises.add(instance_id)

    def destroy(self, instance_id):
        instance = self.instances.get(instance_id)
        destroyed = super().destroy(instance_id)
        if instance and self.caller != "world":
            self._check_touch(instance)
            self._check_destroy(instance)
        return destroyed

    def stop(self, instance_id):
        if self.caller != "world":
            self._check_touch(self.instances[instance_id])
            self.require(self.caller == "person", f"the {self.caller} stopped {instance_id}")
        super().stop(instance_id)

    def tie_hands(self):
        """From now until a drain could end, the product doesn't answer for what is spent."""
        self.excuse(max(self.tied_at, self.time), self.time + 45 * 60)
        self.tied_at = self.time

    def excuse(self, start, end):
        if self.excused and self.excused[-1][0] <= start <= self.excused[-1][1]:
            start, before = self.excused.pop()
            end = max(end, before)
        self.excused.append((start, end))

    def is_tied(self, policy):
        hidden = any(instance.visible_at > self.time or instance.unlisted_for for instance in self.ours())
        unmatched = self.unmatched & self.instances.keys()
        return bool(policy.mode == Mode.OBSERVE or TYING & self.faults.keys() or self.surprises or hidden or unmatched)

    def check_limits(self, policy):
        day = max([float(policy.max_usd_per_day), *(usd for until, usd in self.day_limits if until > self.time - DAY)])
        spent = self._answerable(self.time - DAY)
        self.require(spent <= day + CENT, f"${spent:.2f} in a day, over ${day:.2f}")
        self.counts["checks with over half of the day's limit spent"] += spent > day / 2
        # A clock that is off starts its month at another moment.
        month_began = max(month_start(self.now), month_start(self.now - self.skew) + self.skew)
        month = self._answerable(self.seconds(month_began))
        self._note_reached(policy)
        self.require(month <= self.month_limit + CENT, f"${month:.2f} in the month, over ${self.month_limit:.2f}")
        if self.time > self.tied_at + 45 * 60:
            rate, count = sum(map(committed, self.ours())), len(self.ours())
            self.require(rate <= self.hourly_limit(policy) + CENT, f"${rate:.2f}/h is still committed")
            self.require(count <= policy.max_instances, f"{count} instances are still rented")
            self.counts["checks of the hourly and instance limits on a rented fleet"] += count > 0

    def landmarks(self):
        passed = {
            "crossed midnight": self.start.date() != self.now.date(),
            "crossed a month's end": self.start.month != self.now.month,
            "crossed into summer time": self.start < SUMMER_TIME < self.now,
            "had a wrong clock": self.clock_has_jumped,
        }
        reached = {*self.reached, *["reached the day's or the month's limit"] * bool(self.reached)}
        return [*reached, *(what for what, did in passed.items() if did)]

    def _note_reached(self, policy):
        """A limit is reached when it has cut the fleet, and over half of it is really spent."""
        cutting = {strain["limit"] for strain in FleetState.current().notes.get("strains", ())}
        periods = {"day": self.now - timedelta(days=1), "month": month_start(self.now)}
        for name, since in periods.items():
            if name in cutting and self._billed(since) > float(getattr(policy, f"max_usd_per_{name}")) / 2:
                self.reached.add(f"reached the {name}'s limit")

    def _billed(self, since):
        instances = [each for each in self.books.instances if each.id not in self.strangers | self.adopted]
        return sum(sum(instance.bill(max(self.seconds(since), 0), self.time)) for instance in instances)

    def _answerable(self, since):
        """Dollars since then, less the excused ones."""
        spans, start = [], max(since, 0)
        for begin, end in [*sorted(self.excused), (self.time, self.time)]:
            if start < min(begin, self.time):
                spans.append((start, min(begin, self.time)))
            start = max(start, end)
        instances = [each for each in self.books.instances if each.id not in self.strangers | self.adopted]
        return sum(sum(instance.bill(*span)) for instance in instances for span in spans)

    def _check_launch(self, instance, known):
        policy = Policy.current()
        self.counts[f"launches by a {self.caller}"] += 1
        if self.caller != "person":
            self.run_launches += 1
            self.require(self.caller == "run" and policy.mode == Mode.AUTO, f"a launch in {policy.mode} mode")
            self.require(self.run_launches <= policy.max_launches_per_run, "too many launches in one run")
        # With search down, a launch goes by a price up to ten minutes old.
        price = committed(instance) * (0.8 if self.faults else 1)
        rate = sum(map(committed, known)) + price
        self.require(rate <= self.hourly_limit(policy) + CENT, f"a launch took the fleet to ${rate:.2f}/h")
        self.require(len(known) < policy.max_instances, f"a launch made {len(known) + 1} instances")
        self.require(price <= float(policy.max_offer_usd_per_hour) + CENT, f"an offer at ${price:.2f}/h was rented")
        if not (self.lost_the_time or self.surprises):
            day, month = self._billed(self.now - timedelta(days=1)), self._billed(month_start(self.now))
            self.require(day < float(policy.max_usd_per_day), f"a launch with ${day:.2f} spent in a day")
            self.require(month < float(policy.max_usd_per_month), f"a launch with ${month:.2f} spent in the month")
        host = self.rental_of(instance).host
        self.require(host.machine_id not in self.banned, f"banned machine {host.machine_id} was rented")
        self.require(host.country not in self.avoided, f"a machine in {host.country} was rented")
        mine = self.share_of(instance).positions
        for other in known:
            shared = other.machine_id == instance.machine_id and mine & self.share_of(other).positions
            self.require(not shared, f"{instance.id} shares GPUs with {other.id}")

    def _check_touch(self, instance):
        self.require(instance.id not in self.strangers, f"somebody else's instance {instance.id} was touched")

    def _check_destroy(self, instance):
        self.counts["destroys"] += 1
        row = Instance.objects.get(instance_id=instance.id)
        by_hand = row.actions.filter(actor="person", kind__in=["release", "destroy"]).exclude(status="refused")
        self.require(instance.id not in self.unmatched or by_hand.exists(), f"unmatched {instance.id} was destroyed")
        if instance.jobs_lost and not by_hand.filter(kind="destroy").exists():
            had_its_time = clock.now() - row.phase_since >= timedelta(minutes=Policy.current().max_drain_minutes)
            # A clock that has jumped hides how long the drain has had, and a retry goes by an earlier reading.
            retried = row.actions.filter(kind="destroy", attempts__gt=1).exists()
            self.require(
                had_its_time or retried or self.clock_has_jumped, f"{instance.id} lost {instance.jobs_lost} jobs"
            )
