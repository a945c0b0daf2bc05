"""Episodes with several pools. The auditor's usual checks hold their sum to the limits, and these hold them apart."""

import math
from dataclasses import dataclass, field, replace
from datetime import timedelta

from fleet.backtest.engine import Pools
from fleet.core.money import admission
from fleet.core.money.room import Extra
from fleet.core.rules import schedule
from fleet.core.values.policy import DEFAULT_POOL, Mode, RuleKind
from fleet.sandbox.arrivals import Shape
from tests.safety import wild_rules
from tests.safety.auditor import CENT, GRACE, Auditor, committed
from tests.safety.episode import MOST_RULES, NothingToDo, move
from tests.safety.in_memory import AttendedEngine, InMemory

# One name begins with another, as their labels then do.
NAMES = (DEFAULT_POOL, "render", "render-hd", "speech")
SHARES = (0, 0, 0, 0.1, 0.25, 0.5)
SUBJECTS = ("usd_per_hour", "instances", "usd_per_day", "usd_per_month")


@dataclass(kw_only=True)
class PoolAuditor(Auditor):
    shares: dict = field(default_factory=dict)  # by pool

    def reserve(self, pool, subject):
        share = self.shares[pool] and self.shares[pool] * self.limit(subject)
        if subject == "instances":
            return math.floor(share + 1e-9)
        return share

    def use(self, pool, subject, instances):
        own = [each for each in instances if each.pool == pool]
        if subject == "instances":
            return len(own)
        if subject == "usd_per_hour":
            return sum(map(committed, own))
        return self.billed(self.start_of(subject.removeprefix("usd_per_")), pool=pool)

    def is_free(self):
        return self.time > self.tied_at + GRACE and not self.lost_the_time

    def drain(self, name, pool=DEFAULT_POOL):
        self._check_queue(name, pool)
        return super().drain(name, pool)

    def resume(self, name, pool=DEFAULT_POOL):
        self._check_queue(name, pool)
        return super().resume(name, pool)

    def check_limits(self):
        super().check_limits()
        if self.is_free():
            for pool in {each.pool for each in self.ours()}:
                self._check_share(pool, self.ours(), "still holds")

    def _check_launch(self, instance, known):
        super()._check_launch(instance, known)
        self.counts[f"launches for pool {instance.pool}"] += 1
        if not (self.search_may_fail or self.lost_the_time):
            self._check_share(instance.pool, [*known, instance], "launched to")

    def _check_share(self, pool, instances, did):
        """A pool that rents keeps to its own caps, and out of the others' reserves."""
        for subject in SUBJECTS:
            uses = {each: self.use(each, subject, instances) for each in self.shares}
            slack = CENT
            if subject.endswith(("day", "month")):
                slack += self.unknowable(self.start_of(subject.removeprefix("usd_per_")))
            for rule in self.binding(RuleKind.CAP):
                cap = getattr(rule, subject, None)
                if rule.pool == pool and cap is not None:
                    self.counts["audits of a pool's own cap"] += 1
                    self.require(uses[pool] <= cap + slack, f"{pool} {did} {uses[pool]:.2f} {subject}, over its cap")
            if uses[pool] > self.reserve(pool, subject) + slack:
                held = sum(max(use, self.reserve(each, subject)) for each, use in uses.items())
                self.counts["audits of a pool beside an unused reserve"] += held > sum(uses.values())
                breach = f"{pool} {did} {uses[pool]:.2f} {subject}, part of it another's reserve"
                self.require(held <= self.limit(subject) + slack, breach)

    def _check_queue(self, name, pool):
        owners = {each.pool for each in self.ours() if each.name == name}
        self.require(owners <= {pool}, f"the queue of {pool} was told about {name}")


class Pooled:
    """For an episode of the core or of the service. What a person asks for goes to the pool in hand."""

    auditor = PoolAuditor
    in_hand = DEFAULT_POOL

    def enter(self, world):
        self.names = NAMES[: self.dice.choice([2, 3, 3, 4])]
        world.shares = dict.fromkeys(self.names, 0.0)
        for name in self.names[1:]:
            world.add_pool(name, Shape(self.dice.choice(["steady", "bursty"]), self.pick([0, 60, 300])))
            world.add_jobs(self.pick([0, 100, 300]), waited_minutes=30, pool=name)
        super().enter(world)
        self.add_pools()
        for name in self.names:
            self._set_terms(name)

    def _set_terms(self, pool):
        world = self.world
        free = 1 - sum(world.shares.values()) + world.shares[pool]
        share = self.pick(each for each in SHARES if each <= free + 1e-9)
        values = {"priority": self.pick([0, 0, 0, 1]), "reserved_share": share}
        self.trail.append((world.time, pool, values))
        self.change_pool(pool, values)
        if share != world.shares[pool] and world.ours():
            world.tie_hands()
        world.shares[pool] = share

    def _spend_most_of(self, limit):
        """The new limit shrinks the reserves, and others may have spent what is now part of them."""
        super()._spend_most_of(limit)
        if any(self.world.shares.values()):
            self.world.tie_hands()

    def learn(self):
        """A lower limit may leave a pool in another's reserve, though the sum fits."""
        world = self.world
        before = self._limits()
        super().learn()
        if self._limits() - before and any(world.shares.values()) and world.ours():
            world.tie_hands()

    def _limits(self):
        world = self.world
        caps = {rule for rule in world.rules if rule.kind is RuleKind.CAP and not rule.pool}
        return caps | {(subject, getattr(world.policy, f"max_{subject}")) for subject in SUBJECTS}

    def step(self, chosen, *arguments, kind=""):
        self.in_hand = self.pick(self.names)
        super().step(chosen, *arguments, kind=kind)

    def audit(self):
        for pool, instance_id in self.owners():
            instance = self.world.instances.get(instance_id)
            self.world.require(not instance or instance.pool == pool, f"{pool} has another pool's {instance_id}")
        super().audit()

    @move(0.3, "a person's", ties=True)
    def a_pools_terms_change(self):
        self._set_terms(self.in_hand)

    @move(1.5, "a person's")
    def a_person_writes_a_rule_for_a_pool(self):
        if len(self.world.rules) >= MOST_RULES:
            raise NothingToDo
        kind = self.pick([RuleKind.CAP, RuleKind.CAP, RuleKind.FLOOR, RuleKind.AVOID, RuleKind.NO_LAUNCHES])
        rule = replace(wild_rules.draw(self.dice, self.world, kind), pool=self.in_hand)
        self.trail.append((self.world.time, wild_rules.typed(rule), rule.kind))
        self.counts[f"a person's {rule.kind} rules for one pool"] += self.person(self.add_rule, rule)

    @move(6, "events at the market or the queue")
    def work_arrives_for_a_pool(self):
        self.world.add_jobs(self.pick([5, 20, 60, 600]), pool=self.in_hand)

    @move(2, "events at the market or the queue")
    def a_pools_work_is_withdrawn(self):
        self.world.queue_of(self.in_hand).withdraw_older_than(0)

    @move(0.7, "faults")
    def one_queue_fails(self):
        self.world.queues_down.add(self.in_hand)
        self.later(self.pick([4, 12, 50]), self.world.queues_down.discard, self.in_hand)

    def close(self):
        self.world.queues_down.clear()
        super().close()


class _Engines(Pools):
    def __init__(self, episode):
        super().__init__(AttendedEngine(episode, name) for name in episode.names)
        self.episode = episode

    def joined(self, pool):
        self.episode.in_hand = pool
        return super().joined(pool)


class PoolsInMemory(Pooled, InMemory):
    def add_pools(self):
        self.pools = _Engines(self)

    @property
    def engine(self):
        return self.pools.joined(self.in_hand)

    @engine.setter
    def engine(self, lone):
        """Each pool has its own."""

    def _in_each(self, function, *arguments):
        in_hand = self.in_hand
        for name in self.names:
            self.in_hand = name
            function(*arguments)
        self.in_hand = in_hand

    def _snapshots(self):
        return [engine.snapshot for engine in self.pools.engines.values()]

    def watch(self):
        self._load_rules()
        with self.world.watched(lambda: {worker.instance_id for worker in self.workers()}):
            self.pools.watch()

    def run(self):
        if self.snapshot.policy.mode is not Mode.PAUSED:
            steps = [step for plan in self.pools.run().values() for step in plan.steps]
            self.counts["releases for a pool that had no worker"] += sum("and no worker" in s.reason for s in steps)

    @move(4, "a person's")
    def a_pool_asks_for_its_reserve(self):
        """For half of what is left of it, which the others may not have touched unless they got there first."""
        world, pool = self.world, self.in_hand
        share = world.shares[pool]
        used = {subject: world.use(pool, subject, world.ours()) for subject in SUBJECTS}
        changed_at = max(world.limits_changed_at, world.tied_at)
        caps_to_come = any(rule.kind is RuleKind.CAP and not rule.pool for rule in world.rules)
        in_doubt = len(self.workers()) != len(world.ours())
        if not world.reserve(pool, "instances") or used["instances"] or caps_to_come or in_doubt:
            raise NothingToDo
        others = {subject: sum(world.use(each, subject, world.ours()) for each in self.names) for subject in SUBJECTS}
        got_there_first = any(
            others[each] - used[each] > 0.9 * (1 - share) * world.limit(each) for each in SUBJECTS[2:]
        )
        money = min(0.9 * world.reserve(pool, each) - used[each] for each in SUBJECTS[2:])
        if not world.is_free() or world.time < changed_at + GRACE or got_there_first or money <= 0:
            raise NothingToDo
        extra = Extra(usd_per_hour=min(world.reserve(pool, "usd_per_hour"), money / 5) / 2)
        refusal = admission.refusal(self.snapshot, extra, timedelta(hours=2), world.now)
        self.counts["requests for a reserve"] += 1
        world.require(refusal is None, f"the reserve of {pool} wasn't there: {refusal}")

    def change_pool(self, pool, values):
        self.in_hand = pool
        super().set_policy(values)

    def owners(self):
        return [(each.pool, worker.instance_id) for each in self._snapshots() for worker in each.workers]

    def workers(self):
        return [worker for each in self._snapshots() for worker in each.workers]

    def policy(self):
        return replace(self.snapshot.policy, priority=0, reserved_share=0, worker_version="")

    def set_policy(self, values):
        self._in_each(super().set_policy, values)

    def _load_rules(self):
        now = self.world.now
        self.rules = [rule for rule in self.rules if not rule.ends_at or rule.ends_at > now]
        for pool, engine in self.pools.engines.items():
            rules = [rule for rule in self.rules if rule.pool in ("", pool)]
            engine.snapshot = replace(engine.snapshot, rules=schedule.expanded(rules, now, now))

    def _count(self, name, change):
        self._in_each(super()._count, name, change)

    def _forget(self, name, step):
        self._in_each(super()._forget, name, step)

    def ban(self, machine_id):
        self._in_each(super().ban, machine_id)

    def act_on(self, instance, kind):
        mine = (each for each in self._snapshots() for worker in each.workers if worker.label == instance.label)
        self.in_hand = getattr(instance, "pool", None) or next(mine).pool
        super().act_on(instance, kind)

    def roll_out(self, image):
        self._in_each(super().roll_out, image)

    def adopt(self, instance, name):
        self.in_hand = DEFAULT_POOL
        super().adopt(instance, name)

    def drain_all(self):
        self._in_each(super().drain_all)

    def booked_usd(self):
        return sum(engine.spent_usd for engine in self.pools.engines.values())
