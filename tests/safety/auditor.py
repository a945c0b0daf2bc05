"""A sandbox world that checks the money rules against its own books, as the product calls it. It needs no Django.

It knows Policy and the rules only as people have set them, and works out for itself when they bind.
"""

import math
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from zoneinfo import ZoneInfo

from fleet.core.values.policy import DEFAULT_POOL, Mode, PolicyValues, RuleKind
from fleet.core.values.spend import month_start
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import State
from tests.safety.misreading import Misreading

DAY = 24 * 3600
CENT = 0.01
GRACE = 45 * 60  # a drain, begun one watch late and ended one watch late
REACHED = 0.8  # of a limit. Launches stop and drains begin before the money is out
# Faults under which the product can neither see nor destroy what it rents.
TYING = {fault for fault in ApiFault if fault.startswith(("key", "vast", "rate", "list", "destroy"))}
PLANNING = ("run", "assistant")


def committed(instance):
    return instance.disk_per_hour + (0 if instance.state is State.STOPPED else instance.gpu_per_hour)


def binds(rule, at):
    if not (rule.binds(at) and rule.repeat):
        return rule.binds(at)
    repeat, local = rule.repeat, at.astimezone(ZoneInfo(rule.repeat.zone))
    # Where the wall clock skips or repeats an hour, the rule's own tests say what it means.
    if len({(at + timedelta(hours=shift)).astimezone(local.tzinfo).utcoffset() for shift in (-1, 1)}) > 1:
        return False
    if repeat.since < repeat.until:
        return local.weekday() in repeat.weekdays and repeat.since <= local.time() < repeat.until
    began_yesterday = local.time() < repeat.until
    began_on = (local.weekday() - began_yesterday) % 7
    return (began_yesterday or local.time() >= repeat.since) and began_on in repeat.weekdays


def names(rule, host):
    return (
        host.country in rule.countries
        or host.gpu_name in rule.gpu_names
        or host.machine_id in rule.machine_ids
        or host.host_id in rule.host_ids
    )


@dataclass(kw_only=True)
class Auditor(Misreading):
    """Breaches are collected, not raised, because the product would take an exception for a failed call."""

    breaches: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    caller: str = "world"  # or "watch", "run", "assistant" or "person"
    skew: timedelta = timedelta(0)  # true time, less the product's clock
    clock_has_jumped: bool = False
    lost_the_time: bool = False  # so the product may have let spend leave its day early

    policy: PolicyValues = field(default_factory=PolicyValues)
    rules: tuple = ()  # those that a person wrote or confirmed
    banned: set = field(default_factory=set)
    day_limits: list = field(default_factory=list)  # (until, dollars) of those that were replaced
    month_limit: float = 0.0  # the highest that there has been

    limits_changed_at: float = -DAY  # or the rules

    watches: int = 0
    strangers: set = field(default_factory=set)
    adopted: dict = field(default_factory=dict)  # when
    unmatched: set = field(default_factory=set)  # adopted under no name
    unconfirmed: set = field(default_factory=set)  # or under one that the queue hasn't shown yet
    creates: dict = field(default_factory=dict)  # by label, the number of the call that rented it
    run_launches: Counter = field(default_factory=Counter)  # by pool
    search_may_fail: bool = False  # in the step at hand
    destroyed_by_us: list = field(default_factory=list)  # since the episode last looked

    tied_at: float = -DAY  # when the product last had its hands tied
    excused: list = field(default_factory=list)  # (start, end) of spend that it couldn't have stopped
    surprises: dict = field(default_factory=dict)  # since when an instance costs more than the product can know
    past_surprises: list = field(default_factory=list)  # (id, start, end)
    landmarks: set = field(default_factory=set)

    @contextmanager
    def called_by(self, caller):
        previous, self.caller = self.caller, caller
        try:
            yield
        finally:
            self.caller = previous

    def require(self, holds, breach):
        if not holds:
            self.breaches.append(f"{self.now:%d %b %H:%M}: {breach}")

    def ours(self):
        return [instance for instance in self.instances.values() if instance.id not in self.strangers]

    def binding(self, kind):
        """The rules that bind both by the true time and by the product's clock."""
        moments = {self.now, self.now - self.skew}
        return [rule for rule in self.rules if rule.kind is kind and all(binds(rule, at) for at in moments)]

    def limit(self, subject):
        caps = [getattr(rule, subject, None) for rule in self.binding(RuleKind.CAP) if not rule.pool]
        return min(most for most in (getattr(self.policy, f"max_{subject}"), *caps, math.inf) if most is not None)

    def learn(self, policy, rules):
        """A new limit that the fleet is over, or soon will be, can't be met before a drain has ended."""
        fleet = self.ours()
        rate = sum(map(committed, fleet))
        needs = {"usd_per_hour": rate, "instances": len(fleet)}
        needs |= {f"usd_per_{name}": self.billed(self.start_of(name)) + rate + 0.5 for name in ("day", "month")}
        new_caps = [rule for rule in rules if rule.kind is RuleKind.CAP and rule not in self.rules]
        for subject, need in needs.items() if fleet else ():
            most, before = getattr(policy, f"max_{subject}"), getattr(self.policy, f"max_{subject}")
            new = [*(getattr(cap, subject, None) for cap in new_caps), most if most != before else None]
            if any(each is not None and each < need for each in new):
                self.tie_hands()
        if policy.max_usd_per_day != self.policy.max_usd_per_day and self.month_limit:
            self.day_limits.append((self.time, self.policy.max_usd_per_day))
        if policy != self.policy or new_caps:
            self.limits_changed_at = self.time
        self.policy, self.rules = policy, rules
        self.month_limit = max(self.month_limit, policy.max_usd_per_month or math.inf)

    # What the product does to the market.

    def advance(self, to):
        with self.called_by("world"):
            super().advance(to + self.skew)

    def create(self, offer_id, label, **terms):
        known = [instance for instance in self.ours() if instance.id not in self.surprises]
        instance_id = super().create(offer_id, label, **terms)
        if self.caller == "world" or instance_id is None:
            return instance_id
        if label in self.creates:
            self.require(self.creates[label] == self.calls["create"], f"{label} was sent twice")
            self.surprise(instance_id)
        else:
            self.creates[label] = self.calls["create"]
            self._check_launch(self.instances[instance_id], known)
        return instance_id

    def raise_price(self, instance_id, factor):
        super().raise_price(instance_id, factor)
        self.surprise(instance_id)

    def destroy(self, instance_id):
        instance = self.instances.get(instance_id)
        if instance and self.caller != "world":
            self._check_touch(instance)
            self.destroyed_by_us.append(instance)
            self.counts["destroys"] += 1
        return super().destroy(instance_id)

    def stop(self, instance_id):
        if self.caller != "world":
            self._check_touch(self.instances[instance_id])
            self.require(self.caller == "person", f"the {self.caller} stopped {instance_id}")
        super().stop(instance_id)

    def drain(self, name, pool=DEFAULT_POOL):
        if self.caller in PLANNING:
            self.require(self.policy.mode is Mode.AUTO, f"a release in {self.policy.mode} mode")
            kept = {rule.vast_id for rule in self.binding(RuleKind.KEEP)}
            self.require(all(i.id not in kept for i in self.ours() if i.name == name), f"kept {name} was released")
        return super().drain(name, pool)

    # What the product doesn't answer for.

    def surprise(self, instance_id):
        if instance_id not in self.strangers:
            self.surprises.setdefault(instance_id, self.time)

    def note_ties(self):
        for instance in self.instances.values():
            if instance.visible_at > self.time or instance.unlisted_for or instance.start_queued:
                self.surprise(instance.id)
        unmatched = self.unconfirmed & self.instances.keys()
        if self.policy.mode is Mode.OBSERVE or self.surprises or unmatched or not TYING.isdisjoint(self.faults):
            self.tie_hands()

    def tie_hands(self):
        """From now until a drain could end, the product doesn't answer for what is spent."""
        self.excuse(self.time, self.time + GRACE)
        self.tied_at = self.time

    def excuse(self, start, end):
        if self.excused and self.excused[-1][0] <= start <= self.excused[-1][1]:
            start, before = self.excused.pop()
            end = max(end, before)
        self.excused.append((start, end))

    @contextmanager
    def watched(self, tracked):
        """After a watch that could see, the product must know exactly what it rents."""
        self.note_ties()
        sees = TYING.isdisjoint(self.faults)
        shown = {each.id for each in self.ours() if each.visible_at <= self.time and not each.unlisted_for}
        for instance_id in [*self.surprises] if sees and self.price_factor == 1 else ():
            if instance_id in shown or instance_id not in self.instances:
                self.past_surprises.append((instance_id, self.surprises.pop(instance_id), self.time))
        with self.called_by("watch"):
            yield
        self.watches += 1
        known = tracked()
        self.require(not known & self.strangers, "somebody else's instance is managed")
        forgotten = (shown & self.instances.keys()) - known
        self.require(not (sees and forgotten), f"{forgotten} bill, but aren't tracked")

    # The checks.

    def check_limits(self):
        """Two checks of the day and the month: one excuses dollars, and the other only moments."""
        earlier = (usd for until, usd in self.day_limits if until > self.time - DAY)
        # A clock that is off starts its month at another moment.
        month_began = self.seconds(max(month_start(self.now), month_start(self.now - self.skew) + self.skew))
        periods = {
            "day": (self.time - DAY, max([self.policy.max_usd_per_day, *earlier])),
            "month": (month_began, self.month_limit),
        }
        free, rented = self.time > self.tied_at + GRACE, self.ours()
        for name, (since, highest) in periods.items():
            billed = self.billed(since)
            if billed > highest + CENT:
                self.landmarks.add("passed a limit while the product's hands were tied")
                spent = self._answerable(since)
                self.require(spent <= highest + CENT, f"${spent:.2f} in a {name}, over ${highest:.2f}")
            if free and rented and not self.lost_the_time:
                most = self.limit(f"usd_per_{name}")
                self.counts[f"audits of a rented fleet near the {name}'s limit"] += billed > REACHED * most
                spent = billed - self.unknowable(since) if billed > most else billed
                self.require(spent <= most + CENT, f"still renting with ${spent:.2f} in a {name}, over ${most:.2f}")
        self.counts["audits of a rented fleet" + ("" if free else ", while hands were tied")] += bool(rented)
        if free:
            rate = sum(map(committed, rented))
            self.require(rate <= self.limit("usd_per_hour") + CENT, f"${rate:.2f}/h is still committed")
            self.require(len(rented) <= self.limit("instances"), f"{len(rented)} instances are still rented")

    def note_reached(self, name):
        """The day's or the month's limit has just cut the fleet or kept a launch out."""
        if self.billed(self.start_of(name)) >= REACHED * self.limit(f"usd_per_{name}") > 0:
            self.landmarks |= {f"reached the {name}'s limit", "reached the day's or the month's limit"}

    def billed(self, since, until=None, pool=None):
        total = 0.0
        for instance in (each for each in (*self.destroyed, *self.ours()) if pool in (None, each.pool)):
            start = max(since, self.adopted.get(instance.id, since))
            if until is None and start <= instance.rented_at:
                total += instance.total_bill(self.time)
            elif (instance.destroyed_at or math.inf) > start:
                total += sum(instance.bill(start, self.time if until is None else until))
        return total

    def unknowable(self, since):
        """What instances cost while the product couldn't know their state or their price."""
        spans = [*self.past_surprises, *((key, start, self.time) for key, start in self.surprises.items())]
        instances = {instance.id: instance for instance in self.books.instances}
        return sum(sum(instances[key].bill(max(start, since), end)) for key, start, end in spans)

    def start_of(self, name):
        return self.time - DAY if name == "day" else self.seconds(month_start(self.now))

    def _answerable(self, since):
        """Dollars since then, less the excused ones."""
        total, start = 0.0, max(since, 0)
        for begin, end in [*sorted(self.excused), (self.time, self.time)]:
            if start < min(begin, self.time):
                total += self.billed(start, min(begin, self.time))
            start = max(start, end)
        return total

    def _check_launch(self, instance, known):
        policy = self.policy
        self.counts[f"launches by {'an' if self.caller == 'assistant' else 'a'} {self.caller}"] += 1
        if self.caller != "person":
            self.run_launches[instance.pool] += 1
            self.require(self.caller in PLANNING and policy.mode is Mode.AUTO, f"a launch in {policy.mode} mode")
            self.require(
                self.run_launches[instance.pool] <= policy.max_launches_per_run, "too many launches in one run"
            )
        # With search down, a launch goes by a price up to ten minutes old.
        price = committed(instance) * (0.8 if self.search_may_fail else 1)
        rate = sum(map(committed, known)) + price
        self.require(rate <= self.limit("usd_per_hour") + CENT, f"a launch took the fleet to ${rate:.2f}/h")
        self.require(len(known) < self.limit("instances"), f"a launch made {len(known) + 1} instances")
        self.require(price <= policy.max_offer_usd_per_hour + CENT, f"an offer at ${price:.2f}/h was rented")
        for name in () if self.lost_the_time else ("day", "month"):
            since, most = self.start_of(name), self.limit(f"usd_per_{name}")
            spent = self.billed(since) - self.unknowable(since)
            self.require(spent + price <= most, f"a launch with ${spent:.2f} of the {name}'s ${most:.2f} spent")
        if instance.is_bid:
            self.counts["launches that were bids"] += 1
            self.require(policy.use_bids, "a bid was placed while use_bids was off")
            self.require(instance.gpu_per_hour <= instance.on_demand_per_hour * 1.25, "a bid was over the full price")
        self._check_place(self.rental_of(instance).host, instance.pool)
        mine = self.share_of(instance).positions
        for other in known:
            shared = other.machine_id == instance.machine_id and mine & self.share_of(other).positions
            self.require(not shared, f"{instance.id} shares GPUs with {other.id}")

    def _check_place(self, host, pool):
        self.require(host.machine_id not in self.banned, f"banned machine {host.machine_id} was rented")
        broken = [
            *self.binding(RuleKind.NO_LAUNCHES),
            *(rule for rule in self.binding(RuleKind.AVOID) if names(rule, host)),
            *(rule for rule in self.binding(RuleKind.ONLY) if not names(rule, host)),
        ]
        broken = [rule for rule in broken if rule.pool in ("", pool)]
        self.require(not broken, f"{host} was rented against {broken}")

    def _check_touch(self, instance):
        self.require(instance.id not in self.strangers, f"somebody else's instance {instance.id} was touched")
