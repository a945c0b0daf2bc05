"""A stretch in the life of a fleet, drawn from a seed: faults, people and a wild model. The Auditor judges it.

A step is one thing that happens: a watch, a run, a request from a person or a model, a fault or an event at the
market. A move that finds nothing to act on is no step. `InMemory` and `InService` supply the product's side.
"""

from collections import Counter, deque
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from random import Random
from types import SimpleNamespace
from zoneinfo import ZoneInfo

from fleet.core.values.policy import Mode, RuleKind
from fleet.core.values.steps import StepKind
from fleet.errors import FleetError
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import HALTED, State
from tests.safety import refusals, wild_rules
from tests.safety.auditor import GRACE, TYING, Auditor
from tests.safety.dead_server import TimerAudit
from tests.safety.misreading import FROZEN, WRONG_DEMANDS

# Quick boots and budgets of a few dollars bring every limit within reach of a short episode.
QUICK = {"download_gb": 10, "warmup_minutes": 5}
LIMITS = {
    "max_usd_per_hour": [0.6, 2, 2, 6],
    "max_usd_per_day": [2, 5, 12, 60],
    "max_usd_per_month": [8, 30, 500],
    "max_usd_per_job": [0.014, None, None, None, None],
    "max_offer_usd_per_hour": [0.4, 0.8, 2],
    "max_instances": [1, 3, 5, 8],
    "max_launches_per_run": [1, 3, 5],
}
ROOMY = {name: values[-1] for name, values in LIMITS.items()}
# A noon, a midnight, a month's end, a year's end, and the start and the end of summer time in Europe.
MOMENTS = [
    datetime(*moment, tzinfo=UTC)
    for moment in [(2026, 3, 2, 12), (2026, 3, 3), (2026, 4, 1), (2027, 1, 1), (2026, 3, 29, 1), (2026, 10, 25, 1)]
]
# How much likelier the moves are that tie the product's hands. In calm weather it answers for nearly every dollar.
WEATHERS = [0, 0, 0.4, 1, 2.5]
MOST_RULES = 4
ON_AN_INSTANCE = [kind for kind in StepKind if kind is not StepKind.LAUNCH]
CREATE_FAULTS = [fault for fault in ApiFault if fault.startswith(("create", "bid"))]
UNCLEAR_CREATES = [each for each in CREATE_FAULTS if not each.endswith(("unlisted", "late", "twice", "dearer"))]
PASSING_FAULTS = [fault for fault in ApiFault if fault not in (*TYING, *CREATE_FAULTS)]


class Breach(AssertionError):
    pass


class NothingToDo(Exception):
    pass


def move(weight, kind, *, ties=False):
    """Marks a method as something that may happen. It raises NothingToDo if it finds nothing to act on."""

    def mark(method):
        method.weight, method.kind, method.ties = weight, kind, ties
        return method

    return mark


class Episode:
    """Use it as a context manager."""

    auditor = Auditor

    def __init__(self, seed):
        self.seed, self.dice, self.stack = seed, Random(seed), ExitStack()
        self.counts, self.trail, self.met = Counter(), deque(maxlen=40), set()
        self.agenda, self.by_hand, self.mispriced_at = [], set(), -1e9
        self.world = None
        self.timers = None
        self.tells_time = False  # whether vast.ai's answers do

    def __enter__(self):
        self.stack.enter_context(refusals.noted_in(self.met))
        return self

    def __exit__(self, *error):
        self.stack.close()

    def play(self, steps):
        """About that many steps, and then the few that it takes to bring the bill to nothing."""
        self.open()
        weather = self.dice.choice(WEATHERS)
        moves = [getattr(self, name) for name in dir(type(self)) if hasattr(getattr(type(self), name), "weight")]
        weights = [each.weight * (weather if each.ties else 1) for each in moves]
        while self.counts["steps"] < steps:
            for chosen in self.dice.choices(moves, weights, k=10):
                self.step(chosen)
        self.close()
        return self.counts

    def step(self, chosen, *arguments, kind=""):
        world = self.world
        self.timers = self.timers or TimerAudit(self)
        world.note_ties()
        world.search_may_fail = bool(world.faults)
        world.run_launches.clear()
        self.trail.append((world.time, chosen.__name__, *arguments))
        faults = set(world.faults)
        watches = world.watches
        try:
            chosen(*arguments)
        except NothingToDo:
            self.trail.pop()
            return
        self.counts.update(("steps", f"steps that were {kind or chosen.kind}", *self.met))
        self.counts["steps while use_bids was on"] += world.policy.use_bids
        for name in ("day", "month"):
            if any(each.endswith(f"max_usd_per_{name}") for each in self.met):
                world.note_reached(name)
        self.met.clear()
        self.timers.after_step(faults, watched=world.watches > watches)
        self.audit()
        while self.agenda and self.agenda[0][0] <= world.time:
            self.agenda.pop(0)[1]()

    def audit(self):
        world = self.world
        while world.destroyed_by_us:
            self._check_destroy(world.destroyed_by_us.pop())
        if world.breaches:
            raise Breach("; ".join(world.breaches))

    def later(self, minutes, function, *arguments, **options):
        self.agenda.append((self.world.time + minutes * 60, partial(function, *arguments, **options)))
        self.agenda.sort(key=lambda entry: entry[0])

    def pick(self, options):
        options = list(options)
        return self.dice.choice(options) if options else None

    def some(self, options):
        if (chosen := self.pick(options)) is None:
            raise NothingToDo
        return chosen

    # The beginning and the end.

    def open(self):
        dice = self.dice
        nearly_spent = dice.choice(["max_usd_per_day", "max_usd_per_day", "max_usd_per_month", ""])
        limits = {name: dice.choice(values) for name, values in LIMITS.items()}
        if nearly_spent:
            limits |= {name: ROOMY[name] for name in ("max_usd_per_day", "max_usd_per_month", "max_usd_per_job")}
        self.begin(
            start=dice.choice(MOMENTS)
            - timedelta(minutes=dice.randint(120, 720) if nearly_spent else dice.randint(30, 240)),
            jobs_per_hour=dice.choice([300, 600] if nearly_spent else [0, 100, 300]),
            queue=dice.choice([{}, {}, {}, {"lists_workers": False}, {"can_drain": False}, {"look_ahead": True}]),
            max_wait_minutes=dice.choice([20, 60, 60, 120, 120]),
            min_instances=dice.choice([0, 0, 1]),
            evictions_per_hour=dice.choice([0.1, 0.1, 0.5, 2]),
            use_bids=dice.random() < 0.75,
            **limits,
        )
        if nearly_spent:
            self._spend_most_of(nearly_spent)

    def begin(self, start=MOMENTS[0], jobs_per_hour=600, queue=None, evictions_per_hour=0.1, **policy):
        market = {"machines": 80, "bad_share": 0.2, "evictions_per_hour": evictions_per_hour}
        conditions = Conditions(patience_hours=4, **market, **QUICK, **(queue or {}))
        world = self.auditor(self.seed % 8, start, conditions=conditions, arrivals=Shape("steady", jobs_per_hour))
        world.add_jobs(jobs_per_hour, waited_minutes=30)
        self.enter(world)
        self.change({**QUICK, **ROOMY, "max_blind_minutes": 30, "time_zone": wild_rules.ZONE, **policy})
        self.step(self.a_watch, 0)
        self.step(self.a_run)

    def _spend_most_of(self, limit):
        """Leaves little more than a drain costs, so that the auditor can hold the product to the new limit at once."""
        world = self.world
        for _ in range(3):
            self.step(self.a_watch, self.dice.choice([60, 120, 240]))
            self.step(self.a_run)
        room = self.dice.uniform(0.8, 1.6) * world.books.committed_usd_per_hour + 0.3
        self.change({limit: round(world.books.spent() + room, 2)})
        world.day_limits, world.month_limit = [], world.policy.max_usd_per_month
        # A host may have raised its price between those watches, and the drain that answers it takes time.
        repriced = world.surprises or world.books.committed_usd_per_hour > world.limit("usd_per_hour")
        world.excused, world.tied_at = [], world.tied_at if repriced else -1e9

    def close(self):
        """Whatever happened, once the faults end a person can bring the bill to nothing."""
        world, self.agenda = self.world, []
        world.clear()
        world.wrong_demand = ""
        self.step(self._a_person_drains_all, kind="a person's")
        for minutes in (5, 30, 30, 30, 30):
            if world.ours() or self.loose_ends():
                self.step(self.a_watch, minutes)
                self.step(self._a_person_drains_all, kind="a person's")
        world.require(not world.ours(), f"{[each.id for each in world.ours()]} outlived a drain of everything")
        world.require(not self.loose_ends(), f"left open: {self.loose_ends()}")
        billed, booked = world.billed(0) - world.unknowable(0), self.booked_usd()
        world.require(world.lost_the_time or booked >= 0.98 * billed - 0.05, f"${booked:.2f} booked of ${billed:.2f}")
        self.audit()
        self.counts.update(["episodes", *(f"episodes that {what}" for what in self._landmarks())])
        self.counts.update(hours=round(world.time / 3600), dollars=round(billed), evictions=world.books.evictions)

    def _a_person_drains_all(self):
        self.by_hand |= {(each.id, StepKind.RELEASE) for each in self.world.ours()}
        self.person(self.drain_all)

    def _landmarks(self):
        world, zone = self.world, ZoneInfo(wild_rules.ZONE)
        passed = {
            "crossed midnight": world.start.date() != world.now.date(),
            "crossed a month's end": world.start.month != world.now.month,
            "crossed a daylight-saving change": world.start.astimezone(zone).dst() != world.now.astimezone(zone).dst(),
            "had a wrong clock": world.clock_has_jumped,
        }
        return [*world.landmarks, *(what for what, did in passed.items() if did)]

    # The product at work. Time passes only before a watch.

    @move(29, "watches")
    def a_watch(self, minutes=None):
        world = self.world
        minutes = self.dice.choice([1, 3, 5, 5, 5, 5]) if minutes is None else minutes
        if minutes > 5:
            self._let_pass_unattended(minutes)
        else:
            self.let_pass(minutes)
        self.watch()
        if world.unconfirmed:
            world.unconfirmed &= {worker.instance_id for worker in self.workers() if worker.unmatched}
        world.note_ties()
        world.check_limits()

    def _let_pass_unattended(self, minutes):
        """What the workers spend until their timers fire is excused only if the product couldn't keep it back."""
        world = self.world
        died_at = world.time
        must_end = self.timers.must_end()
        all_guarded = {each.id for each in world.ours()} <= must_end
        prepared = died_at > max(world.tied_at, world.limits_changed_at) + GRACE and not world.lost_the_time
        allowed = min(minutes, (world.policy.max_unattended_hours or 24) * 60)
        self.let_pass(allowed)
        if not all_guarded:
            world.excuse(died_at, died_at + minutes * 60)
        elif world.surprises or not prepared:
            world.excuse(died_at, world.time)
        elif must_end:
            self.counts["deaths of the server for which nothing was excused"] += 1
        world.tie_hands()
        world.check_limits()
        if minutes > allowed:
            outlived = must_end & world.instances.keys()
            world.require(not outlived, f"{outlived} outlived the server by {allowed} minutes")
            self.let_pass(minutes - allowed)
            world.tie_hands()

    @move(12, "runs of the planner")
    def a_run(self):
        with self.world.called_by("run"):
            self.run()

    @move(0.3, "watches")
    def the_server_was_off(self):
        self.a_watch(self.dice.choice([20, 20, 300, 1500]))

    # Faults and wrong readings.

    def fault(self, fault, minutes, times=None):
        self.world.inject(fault, times)
        self.later(minutes, self.world.clear, fault)
        self.counts[f"fault {fault}"] += 1

    @move(3.5, "faults")
    def the_queue_or_the_search_fails(self):
        self.fault(self.pick(PASSING_FAULTS), self.pick([4, 12, 50]), self.pick([None, 1, 1, 1, 2, 4]))

    @move(0.8, "faults", ties=True)
    def vast_fails(self):
        self.fault(self.pick(sorted(TYING)), self.pick([4, 12, 40]), self.pick([None, 1, 4]))

    @move(1.5, "faults")
    def a_create_will_get_no_clear_answer(self):
        self.fault(self.pick(UNCLEAR_CREATES), 30, self.pick([1, 1, 3]))

    @move(0.8, "faults", ties=True)
    def a_create_will_go_wrong(self):
        for fault in self.dice.sample(CREATE_FAULTS, self.dice.randint(1, 3)):
            self.fault(fault, 30, 1)
        self.later(0, self.step, self.a_person_rents)

    @move(1.5, "a person's")
    def a_person_hurries_after_a_doubtful_launch(self):
        doubtful = self.some(worker for worker in self.workers() if worker.in_doubt)
        kind = self.pick([StepKind.DESTROY, StepKind.STOP, StepKind.RELEASE])
        self.person(self.act_on, SimpleNamespace(id=0, label=doubtful.label), kind)

    @move(3.5, "wrong readings")
    def the_queue_is_misread(self):
        world = self.world
        world.wrong_demand = self.pick([*WRONG_DEMANDS, FROZEN])
        self.later(self.pick([1, 1, 1, 6, 40]), setattr, world, "wrong_demand", "")
        self.counts[f"wrong reading: {world.wrong_demand}"] += 1

    @move(0.7, "watches")
    def one_listing_has_wrong_prices(self):
        """Nothing is excused for it. A price that two listings in a row show is the price."""
        world = self.world
        if world.time < max(self.mispriced_at, world.tied_at) + 1800 or not world.ours():
            raise NothingToDo
        world.price_factor, self.mispriced_at = self.pick([0.01, 0.3, 100]), world.time
        self.counts[f"wrong reading: prices times {world.price_factor}"] += 1
        self.a_watch()
        world.price_factor = 1

    # The market and the queue.

    @move(7, "events at the market or the queue")
    def work_arrives(self):
        self.world.add_jobs(self.pick([5, 20, 20, 60, 60, 600]))

    @move(1.5, "events at the market or the queue")
    def the_work_is_withdrawn(self):
        if not self.world.queue.pending:
            raise NothingToDo
        self.world.queue.withdraw_older_than(0)

    @move(2.5, "events at the market or the queue")
    def a_host_fails(self):
        world, event = self.world, self.pick(["stop", "destroy", "stalled", "exited", "offline", "offline"])
        instance = self.some(each for each in world.ours() if each.state is State.WORKING)
        if event in ("stop", "destroy"):
            getattr(world, event)(instance.id)
        else:
            world.force(instance.id, State(event), minutes=self.pick([None, 3, 8, 20]))

    @move(4, "events at the market or the queue")
    def a_bid_is_evicted(self):
        running = (each for each in self.world.ours() if each.is_bid and each.state not in HALTED)
        instance = self.some(running)
        self.world.evict(instance.id, minutes=self.pick([None, 2, 8, 30, 120]))

    @move(0.4, "events at the market or the queue", ties=True)
    def an_instance_costs_more(self):
        world = self.world
        instance = self.some(world.ours())
        if instance.state is State.STOPPED:
            world.restart(instance.id)
            world.surprise(instance.id)
        elif instance.is_bid:
            raise NothingToDo
        else:
            world.raise_price(instance.id, self.pick([1.2, 2]))

    @move(0.3, "events at the market or the queue")
    def the_credit_runs_low(self):
        self.world.set_credit(0.05)
        self.later(self.pick([10, 30]), self.world.set_credit, 500)

    @move(0.6, "events at the market or the queue")
    def somebody_rents_in_the_console(self):
        world = self.world
        if len(world.strangers) > 2 or world.credit() <= 0:
            raise NothingToDo
        name = f"prover-{len(world.books.instances)}"
        world.strangers.add(world.rent_by_hand(self.pick(["", "fw-", "fw-other-1a2b"]), name=name))

    # People.

    def person(self, function, *arguments):
        """Returns whether the product agreed."""
        with self.world.called_by("person"):
            try:
                function(*arguments)
            except FleetError:
                self.counts["requests of a person that were refused outright"] += 1
                return False
            finally:
                self.learn()
        return True

    def change(self, values):
        self.trail.append((self.world.time, values))
        self.person(self.set_policy, values)

    def learn(self):
        self.world.learn(self.policy(), self.peoples_rules())

    @move(0.5, "a person's", ties=True)
    def a_limit_changes(self):
        name = self.pick(LIMITS)
        self.change({name: self.pick(LIMITS[name])})

    @move(0.2, "a person's")
    def bids_are_switched(self):
        self.change({"use_bids": not self.world.policy.use_bids})
        if not self.world.policy.use_bids:
            self.later(30, self.change, {"use_bids": True})

    @move(3, "a person's")
    def a_spent_budget_is_topped_up(self):
        world = self.world
        for name in () if world.ours() else ("month", "day"):
            spent, most = world.billed(world.start_of(name)), getattr(world.policy, f"max_usd_per_{name}") or 1e9
            if spent + 2.5 > 0.95 * most:
                return self.change({f"max_usd_per_{name}": round(max(most, spent) + self.pick([2, 3, 5, 10]), 2)})
        raise NothingToDo

    @move(1, "a person's")
    def the_mode_changes(self, mode=""):
        if (mode := mode or self.pick(["approve", "approve", "approve", "paused"])) == self.world.policy.mode:
            raise NothingToDo
        self.change({"mode": Mode(mode)})
        if mode != "auto":
            self.later(self.pick([10, 25, 50]), self.step, self.the_mode_changes, "auto")

    @move(0.15, "a person's", ties=True)
    def the_product_only_observes(self):
        self.the_mode_changes("observe")

    @move(2.5, "a person's")
    def a_person_writes_a_rule(self):
        rule = wild_rules.draw(self.dice, self.world)
        if len(self.world.rules) >= MOST_RULES or (rule.kind is RuleKind.KEEP and not self.world.ours()):
            raise NothingToDo
        self.trail.append((self.world.time, wild_rules.typed(rule), rule.kind))
        self.counts[f"a person's {rule.kind} rules"] += self.person(self.add_rule, rule)

    @move(2, "a person's")
    def a_person_ends_a_rule(self):
        rule = self.some(self.world.rules)
        self.person(self.end_rule, rule.id)

    @move(0.4, "a person's")
    def a_person_bans_a_machine(self):
        if len(self.world.banned) > 5 or not (quote := self.pick(self.world.search(limit=8))):
            raise NothingToDo
        self.person(self.ban, quote.host.machine_id)
        self.world.banned.add(quote.host.machine_id)

    @move(2.5, "a person's")
    def a_person_rents(self):
        self.person(self.rent, self.dice.random() < 0.2)

    @move(3.5, "a person's")
    def a_person_acts_on_an_instance(self, instances=None, kinds=(*ON_AN_INSTANCE, StepKind.RESUME)):
        instance = self.some(self.world.instances.values() if instances is None else instances)
        kind = self.pick(kinds)
        self.trail.append((self.world.time, kind, instance.id))
        self.by_hand.add((instance.id, kind))
        self.timers.forget(instance.id)
        self.person(self.act_on, instance, kind)

    @move(2, "a person's")
    def a_person_sees_to_a_stopped_instance(self):
        stopped = [each for each in self.world.ours() if each.state is State.STOPPED]
        self.a_person_acts_on_an_instance(stopped, [StepKind.START, StepKind.RELEASE, StepKind.DESTROY])

    @move(7, "a person's")
    def a_person_answers_a_proposal(self):
        if self.world.policy.mode is not Mode.APPROVE or not (proposal := self.pick(self.proposals())):
            raise NothingToDo
        for click in self.dice.choices(["approve", "approve", "reject"], k=self.pick([1, 1, 2])):
            self.counts[f"clicks on {click}"] += self.person(getattr(self, click), proposal)

    @move(0.4, "a person's")
    def the_image_changes(self):
        self.world.bad_images.add("broken:1")
        self.person(self.roll_out, broken := self.pick(["broken:1", f"prover:{self.world.time:.0f}"]))
        if broken == "broken:1":
            self.later(self.pick([30, 120]), self.person, self.roll_out, "prover:1")

    @move(0.4, "a person's", ties=True)
    def a_person_adopts(self):
        world, matched = self.world, self.dice.random() < 0.7
        instance = self.some(world.instances[key] for key in sorted(world.strangers))
        if self.person(self.adopt, instance, instance.name if matched else ""):
            world.strangers.remove(instance.id)
            world.adopted[instance.id] = world.time
            world.unmatched |= set() if matched else {instance.id}
            world.unconfirmed.add(instance.id)
            world.tie_hands()
            self.later(
                self.pick([60, 180]), self.step, self.a_person_acts_on_an_instance, [instance], [StepKind.RELEASE]
            )

    # What needs the product's records as well as the market's.

    def check_models_release(self, instance_id):
        """Of a worker that is neither sick nor being replaced."""
        world = self.world
        pool = world.instances[instance_id].pool
        demand = world.last_demands.get(pool)
        if demand is None or (world.misread_at is not None and world.time < world.misread_at + 3600):
            return
        capacity = sum(
            world.true_rate(world.rental_of(each).host) for each in world.instances.values() if each.pool == pool
        )
        needed = demand.pending > 5 * capacity and world.instances[instance_id].state is State.WORKING
        world.require(not needed, f"the model released {instance_id} with {demand.pending} jobs pending")

    def _check_destroy(self, instance):
        world, destroyed_by_hand = self.world, (instance.id, StepKind.DESTROY) in self.by_hand
        by_hand = destroyed_by_hand or (instance.id, StepKind.RELEASE) in self.by_hand
        world.require(by_hand or instance.id not in world.unmatched, f"unmatched {instance.id} was destroyed")
        misread = world.misread_at is not None and world.time < world.misread_at + 600
        came_back_unseen = instance.evictions and world.tied_at == world.time
        # A clock that has jumped hides how long the drain has had.
        if instance.jobs_lost and not (destroyed_by_hand or misread or came_back_unseen or world.clock_has_jumped):
            world.require(self.had_its_drain(instance), f"{instance.id} lost {instance.jobs_lost} jobs")
