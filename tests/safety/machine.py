"""A state machine that throws faults, people and a wild model at the real service. The Auditor judges it."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from fleet.account import adoption, offers
from fleet.controls import operations, policy, rules
from fleet.core.values.policy import RuleKind
from fleet.core.values.steps import StepKind
from fleet.ledger import proposals
from fleet.ledger.actors import person
from fleet.models import Action, Instance, Offer, Policy, Rule
from fleet.sandbox import store
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import State
from tests.conftest import START
from tests.safety import wild_model
from tests.safety.auditor import DAY, Auditor
from tests.safety.episode import Episode

ANN = person("ann")
# Quick boots and budgets of a few dollars bring every limit within reach of a short episode.
QUICK = {"download_gb": 10, "warmup_minutes": 5}
LIMITS = {
    "max_usd_per_hour": [0.6, 2, 6],
    "max_usd_per_day": [0.75, 2, 12, 60],
    "max_usd_per_month": [2, 20, 500],
    "max_offer_usd_per_hour": [0.3, 0.6],
    "max_instances": [1, 3, 8],
    "max_launches_per_run": [1, 3],
}
CHANGES = [(name, value) for name, values in LIMITS.items() for value in values]
# Two hours before a midnight, a month's end, and the start of summer time in ZONE.
STARTS = [START, *(datetime(2026, 3, day, 22, tzinfo=UTC) for day in (2, 31)), datetime(2026, 3, 28, 23, tzinfo=UTC)]
ZONE = "Europe/Oslo"
PICK = st.integers(0, 7)


def pick(options, index):
    options = list(options)
    return options[index % len(options)] if options else None


class FleetMachine(Episode, RuleBasedStateMachine):
    @initialize(
        seed=st.integers(1, 3),
        jobs_per_hour=st.sampled_from([600, 100, 0]),
        queue=st.sampled_from([{}, {}, {"lists_workers": False}, {"can_drain": False}]),
        limits=st.fixed_dictionaries({name: st.sampled_from(values[::-1]) for name, values in LIMITS.items()}),
        start=st.sampled_from(STARTS),
        tells_time=st.booleans(),
        nearly_spent=st.sampled_from(["max_usd_per_day", "max_usd_per_month", ""]),
    )
    def begin(self, seed, jobs_per_hour, queue, limits, start=START, tells_time=False, nearly_spent=""):
        self.clock.sleep((start - START).total_seconds())
        if nearly_spent:
            jobs_per_hour, limits = 600, limits | {name: LIMITS[name][-1] for name in LIMITS}
        conditions = Conditions(machines=80, bad_share=0.2, patience_hours=4, **QUICK, **queue)
        self.world = Auditor(seed, start, conditions=conditions, arrivals=Shape("steady", jobs_per_hour))
        self.world.counts = self.counts
        self.stack.enter_context(store.use(self.world))
        limits["max_usd_per_month"] = max(limits["max_usd_per_month"], limits["max_usd_per_day"])
        limits["max_usd_per_hour"] = min(limits["max_usd_per_hour"], limits["max_usd_per_day"])
        policy.change({**QUICK, **limits, "max_blind_minutes": 30, "max_wait_minutes": 60, "time_zone": ZONE}, "ann")
        self.world.month_limit = limits["max_usd_per_month"]
        self.world.add_jobs(jobs_per_hour, waited_minutes=30)
        if tells_time:
            self._let_vast_tell_the_time()
        self._run()
        if nearly_spent:
            self._spend_most_of(nearly_spent)

    def _spend_most_of(self, limit):
        """Leaves little more than a drain costs, so that the auditor can hold the product to it at once."""
        world = self.world
        self.let_pass(90, 15)
        usd = round(world.books.spent() + 0.8 * world.books.committed_usd_per_hour + 0.3, 2)
        policy.change({limit: usd}, "ann")
        world.month_limit = float(Policy.current().max_usd_per_month)
        self.let_pass(1, 1)

    def teardown(self):
        """Whatever happened, once the faults end a person can bring the bill to nothing."""
        with self.stack:
            if self.world is None or self.world.breaches:
                return
            self.counts.update(["episodes", *(f"episodes that {what}" for what in self.world.landmarks())])
            self.world.clear()
            self._set({"mode": "paused"})
            self.let_pass(30, 30)
            with self._by_hand():
                operations.drain_all("ann")
            self.let_pass(60, 15)
            assert not self.world.breaches, self.world.breaches
            assert not self.world.ours(), self.world.ours()
            assert not Instance.objects.live().managed().exists()
            assert not Action.objects.filter(status__in=Action.OPEN).exists()

    @rule(minutes=st.sampled_from([1, 3]))
    def a_watch(self, minutes):
        self.let_pass(minutes, minutes)

    @rule(ticks=st.sampled_from([1, 3]))
    def the_planner_runs_alone(self, ticks):
        for _ in range(ticks):
            self._advance(5)
            self._run()

    @rule(minutes=st.sampled_from([10, 30]))
    def only_the_watch_runs(self, minutes):
        self.let_pass(minutes, 5)

    @rule()
    def an_hour_goes_by(self):
        for _ in range(3):
            self.let_pass(10, 10)
            self._advance(10)
            self._run()

    @rule(script=wild_model.SCRIPTS)
    def the_model_runs(self, script):
        self._advance(5)
        self._run(script)

    @rule(script=wild_model.SCRIPTS)
    def the_model_runs_again_at_once(self, script):
        self._run(script)

    @rule(fault=st.sampled_from(ApiFault), minutes=st.sampled_from([4, 12, 40]), times=st.sampled_from([None, 1, 4]))
    def a_fault_begins(self, fault, minutes, times):
        self.world.inject(fault, times)
        self.fault_ends[fault] = self.world.time + minutes * 60
        self.counts[f"fault {fault}"] += 1

    @rule(faults=st.sets(st.sampled_from([fault for fault in ApiFault if fault.startswith("create")]), max_size=3))
    def a_launch_goes_wrong(self, faults):
        for fault in sorted(faults):
            self.a_fault_begins(fault, 12, 1)
        self.a_person_rents(len(faults))

    @rule(minutes=st.sampled_from([20, 300, 3000]))
    def the_server_is_off(self, minutes):
        self.world.excuse(self.world.time, self.world.time + minutes * 60)
        self._advance(minutes)
        self.world.tie_hands()

    @rule(minutes=st.sampled_from([-600, -7, 25, 600]))
    def the_clock_jumps(self, minutes):
        world = self.world
        self.clock.advance(minutes=minutes)
        world.skew -= timedelta(minutes=minutes)
        world.clock_has_jumped = True
        # What it takes for more than a day old has left its rolling day.
        world.excuse(world.time - DAY, world.time - DAY + max(minutes, 0) * 60)
        world.tie_hands()
        world.lost_the_time = True

    @rule(days=st.sampled_from([-2, 2, 40, 500]))
    def the_clock_is_wrong_for_one_run(self, days):
        """Only what that run rents is excused, and only if nothing could show that the time is wrong."""
        world, by = self.world, timedelta(days=days)
        self.let_pass(1, 1)
        unaware, lost = not self.tells_time or bool(world.faults), world.lost_the_time
        world.clock_has_jumped, world.lost_the_time = True, lost or unaware
        for jump in (by, -by):
            self.clock.sleep(jump.total_seconds())
            world.skew -= jump
            self._advance(5)
            self._run()
            world.lost_the_time = lost
        if unaware:
            world.tie_hands()
        self.counts["runs under a wrong clock"] += 1

    @rule(jobs=st.sampled_from([20, 1500]))
    def work_arrives(self, jobs):
        self.world.add_jobs(jobs)

    @rule(index=PICK, event=st.sampled_from(["stop", "start", "destroy", "dearer", "stalled", "exited", "offline"]))
    def something_happens_to_an_instance(self, index, event):
        world = self.world
        if not (instance := pick(world.ours(), index)):
            return
        if event == "start":
            world.restart(instance.id)
            world.surprises.add(instance.id)
        elif event == "dearer":
            world.raise_price(instance.id, 2)
        elif event in ("stop", "destroy"):
            getattr(world, event)(instance.id)
        elif instance.state is State.WORKING:
            world.force(instance.id, State(event))

    @rule(usd=st.sampled_from([0.05, 500]))
    def the_credit_changes(self, usd):
        self.world.set_credit(usd)

    @rule(adopt=st.sampled_from(["", "matched", "unmatched"]), label=st.sampled_from(["", "fw-", "fw-other-1a2b"]))
    def somebody_rents_by_hand(self, adopt, label):
        world = self.world
        if len(world.strangers) > 2 or world.credit() <= 0:
            return
        name = f"prover-{len(world.books.instances)}"
        instance_id = world.rent_by_hand(label, name=name)
        world.strangers.add(instance_id)
        self.let_pass(1, 1)
        if adopt and (row := adoption.foreign().filter(instance_id=instance_id).first()):
            adoption.adopt(row, name if adopt == "matched" else "")
            world.strangers.remove(instance_id)
            world.adopted.add(instance_id)
            world.unmatched |= {instance_id} if adopt == "unmatched" else set()
            world.tie_hands()

    @rule(change=st.sampled_from(CHANGES))
    def a_limit_changes(self, change):
        self._set(dict([change]))
        self.world.tie_hands()

    @rule(mode=st.sampled_from(["auto", "auto", "auto", "approve", "approve", "observe", "paused"]))
    def the_mode_changes(self, mode):
        self._set({"mode": mode})

    @rule(broken=st.booleans(), roll_out=st.booleans())
    def the_image_changes(self, broken, roll_out):
        self.world.bad_images.add("broken:1")
        self._set({"image": "broken:1" if broken else f"prover:{self.world.time:.0f}"})
        with self._by_hand():
            operations.start_rollout() if roll_out else operations.try_one_worker("ann")

    @rule(what=st.sampled_from(["avoid", "cap", "floor", "ban"]), index=PICK)
    def a_person_lays_down_a_rule(self, what, index):
        world, quote = self.world, pick(self.world.search(), index)
        with self._by_hand():
            if what == "avoid" and quote and len(world.avoided) < 2:
                rules.add(Rule(kind=RuleKind.AVOID, country=quote.host.country, reason="Ann says."), ANN)
                world.avoided.add(quote.host.country)
            elif what == "ban" and quote:
                operations.ban(quote.host.machine_id, "ann")
                world.banned.add(quote.host.machine_id)
            elif what == "cap":
                rules.add(Rule(kind=RuleKind.CAP, usd_per_hour=Decimal(index + 1) / 2, reason="Ann says."), ANN)
                world.caps.append((index + 1) / 2)
                world.tie_hands()
            elif what == "floor":
                rules.add(Rule(kind=RuleKind.FLOOR, instances=index + 1, reason="Ann says."), ANN)

    @rule(index=PICK)
    def a_person_rents(self, index):
        with self._by_hand():
            offers.refresh()
            if offer := pick(Offer.objects.current(), index):
                operations.rent(offer.id, ANN)

    @rule(index=PICK, kind=st.sampled_from([kind for kind in StepKind if kind is not StepKind.LAUNCH]))
    def a_person_acts_on_an_instance(self, index, kind):
        if row := pick(Instance.objects.live().order_by("id"), index):
            with self._by_hand():
                operations.act_on(row, kind, ANN)

    @rule(clicks=st.lists(st.sampled_from(["approve", "approve", "reject"]), min_size=1, max_size=2))
    def a_person_answers_proposals(self, clicks):
        if not proposals.waiting() and Policy.current().mode == "auto":
            self._set({"mode": "approve"})
            self._run()
            self._answer(clicks)
            self._set({"mode": "auto"})
        self._answer(clicks)

    @invariant()
    def the_money_rules_hold(self):
        self.counts["steps"] += 1
        self.world.check_limits(Policy.current())
        assert not self.world.breaches, self.world.breaches

    def _answer(self, clicks):
        for action in list(proposals.waiting()):
            for click in clicks:
                with self._by_hand():
                    getattr(proposals, click)(action.id, "ann")
                    self.counts[f"clicks on {click}"] += 1
