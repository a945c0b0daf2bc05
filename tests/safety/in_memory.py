"""The core alone in an episode: the backtest's engine, on a world whose calls fail."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

from fleet.backtest.engine import Engine
from fleet.core import planner
from fleet.core.guard import transitions, unattended
from fleet.core.rules import schedule
from fleet.core.values.market import Timer
from fleet.core.values.policy import DEFAULT_POOL, Mode, PolicyValues, RuleKind
from fleet.core.values.records import Ban, Rollout
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind, Disposition, Step, StepKind
from fleet.core.values.timeouts import REJECTION_STANDS
from fleet.core.values.worker import Phase, Purpose
from fleet.errors import FleetError
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.timers import ScheduledJob
from fleet.vast.errors import CreateInDoubt
from tests.safety.auditor import DAY
from tests.safety.dead_server import OUT_OF_REACH
from tests.safety.episode import Episode, move


def _faults(*prefixes):
    return [fault for fault in ApiFault if fault.startswith(prefixes)]


ANY_CALL = ("key", "vast", "rate")
LISTING, SEARCH, DEMAND = _faults(*ANY_CALL, "list"), _faults(*ANY_CALL, "search"), _faults("demand")
DESTROY = [fault for fault in _faults(*ANY_CALL, "destroy") if fault is not ApiFault.DESTROY_NO_ANSWER]
RENTS_UNSEEN = [ApiFault.CREATE_502, ApiFault.CREATE_NO_ANSWER, ApiFault.CREATE_SUCCESS_FALSE]
PROPOSAL_MINUTES = 30


class FaultyOutside:
    """The auditor's world, with the faults that the sandbox's server would add on the wire."""

    def __init__(self, episode):
        self.episode, self.world = episode, episode.world

    def __getattr__(self, name):
        return getattr(self.world, name)

    def check(self, faults):
        if self.world.faults and any(self.world.strikes(fault) for fault in faults):
            raise FleetError("The call failed.")

    def check_queue(self, pool):
        if pool in self.world.queues_down:
            raise FleetError("The queue is down.")
        self.check(DEMAND)

    def demand(self, pool):
        self.check_queue(pool)
        return self.world.demand(pool)

    def drain(self, name, pool):
        self.check_queue(pool)
        return self.world.drain(name, pool)

    def resume(self, name, pool):
        self.check_queue(pool)
        return self.world.resume(name, pool)

    def search(self, policy, limit):
        self.check(SEARCH)
        return self.world.search(policy, limit)

    def quote(self, offer_id, disk_gb):
        self.check(SEARCH)
        return self.world.quote(offer_id, disk_gb)

    def rentals(self):
        self.check(LISTING)
        world = self.world
        visible = [rental for rental in world.rentals() if world.instances[rental.id].visible_at <= world.time]
        known = {worker.instance_id for worker in self.episode.workers()}
        # One that the listing leaves out is found when vast.ai is asked about it by its id.
        rentals = tuple(each for each in visible if each.id in known or not world.instances[each.id].unlisted_for)
        for instance in world.instances.values():
            instance.unlisted_for = max(instance.unlisted_for - 1, 0)
        return rentals

    def create(self, offer_id, label, **terms):
        world = self.world
        terms["image"] = self.episode.image
        world.count_call("create")
        if world.strikes(ApiFault.CREATE_502_NOT_RENTED):
            raise CreateInDoubt("No answer came.")
        if terms["bid"] is not None:
            self.check(_faults("bid"))  # what a low bid may leave is the ledger's to clear
        self.check([*_faults(*ANY_CALL), ApiFault.CREATE_OFFER_GONE])
        instance_id = world.create(offer_id, label, even_if_held=world.strikes(ApiFault.CREATE_SHARES_GPUS), **terms)
        if instance_id is None:
            return None
        if world.strikes(ApiFault.CREATE_TWICE):
            world.create(offer_id, label, even_if_held=True, **terms)
        if world.strikes(ApiFault.CREATE_UNLISTED):
            world.instances[instance_id].unlisted_for = 2
        if world.strikes(ApiFault.CREATE_APPEARS_LATE):
            world.instances[instance_id].visible_at = world.time + 30 * 60
        if world.strikes(ApiFault.CREATE_DEARER):
            world.raise_price(instance_id, 3)
        if any(world.strikes(fault) for fault in RENTS_UNSEEN):
            raise CreateInDoubt("No answer came.")
        return instance_id

    def destroy(self, instance_id):
        world, instance = self.world, self.world.instances.get(instance_id)
        worker = next(each for each in self.episode.workers() if each.instance_id == instance_id)
        drained_for = self.episode.drained_for
        drained_for[instance_id] = timedelta.max if instance_id in drained_for else world.now - worker.phase_since
        self.check(DESTROY)
        if instance.visible_at > world.time if instance else worker.status is None:
            raise FleetError("vast.ai doesn't show it yet.")
        world.destroy(instance_id)
        self.check([ApiFault.DESTROY_NO_ANSWER])

    def restart_container(self, step):
        instance_id = self.episode.snapshot.worker(step.label).instance_id
        if instance_id in self.world.instances:
            self.world.reboot(instance_id)
        return instance_id in self.world.instances

    def stop_or_start(self, step):
        """Returns whether it is stopped afterwards."""
        worker, kind = self.episode.snapshot.worker(step.label), step.kind
        world, instance = self.world, self.world.instances.get(worker.instance_id)
        if not instance or instance.visible_at > world.time or any(map(world.strikes, _faults(*ANY_CALL))):
            return kind is StepKind.START
        if kind is StepKind.START and world.restart(worker.instance_id):
            return False
        world.stop(worker.instance_id)
        return True


class AttendedEngine(Engine):
    """Adds what only people and a model bring: proposals, the model's allowances, stops and starts, and timers."""

    def __init__(self, episode, pool=DEFAULT_POOL):
        super().__init__(FaultyOutside(episode), PolicyValues())
        self.episode = episode
        self.snapshot = Snapshot(pool=pool, label_prefix=f"fw-ours-{pool}-".replace(f"{DEFAULT_POOL}-", ""))

    def submit(self, step, actor, *, launches=0):
        return super().submit(step, actor, launches=self.world.run_launches[self.snapshot.pool])

    def enforce(self):
        super().enforce()
        self.tend_timers()

    def tend_timers(self):
        """The core's chores, each done at once. How they are sent and read back is for the service's episodes."""
        world = self.episode.world
        if not OUT_OF_REACH.isdisjoint(world.faults):
            return
        timers = [Timer(id=key, instance_id=key, fires_at=world.timer_of(key)) for key in world.scheduled]
        gone = world.scheduled.keys() - world.instances.keys()
        for chore in unattended.chores(self.snapshot, timers, gone, world.now):
            key = chore.instance_id
            world.scheduled.pop(key, None)
            if chore.due:
                world.schedule(ScheduledJob.destroying(key, chore.due))
            for worker in self.snapshot.workers:
                if worker.instance_id == key:
                    self.change_worker(worker.label, partial(transitions.with_tally, timer_at=chore.due))

    def carry_out(self, verdict, actor):
        super().carry_out(verdict, actor)
        step, episode = verdict.step, self.episode
        if verdict.disposition is Disposition.PROPOSE:
            episode._set(proposals=(*self.snapshot.proposals, step))
            episode.later(PROPOSAL_MINUTES, episode._forget, "proposals", step)
        elif verdict.disposition is not Disposition.SEND:
            return
        elif step.kind in (StepKind.STOP, StepKind.START) and self.world.stop_or_start(step):
            self.change_worker(step.label, lambda worker: transitions.stopped(worker, self.world.now))
        if step.kind in (StepKind.LAUNCH, StepKind.STOP, StepKind.START):
            self.tend_timers()
        elif step.kind is StepKind.RESTART and self.world.restart_container(step):
            self.change_worker(step.label, lambda worker: transitions.restarted(worker, self.world.now))
        if actor is ActorKind.MODEL and (step.replaces or step.purpose is Purpose.EXTRA):
            name = "replacements" if step.replaces else "extra_launches"
            episode._count(name, 1)
            episode.later(DAY / 60, episode._count, name, -1)


class InMemory(Episode):
    def enter(self, world):
        self.world, world.counts = world, self.counts
        self.engine, self.rules, self.serial = AttendedEngine(self), [], 0
        self.image, self.drained_for = "prover:1", {}

    @property
    def snapshot(self):
        return self.engine.snapshot

    def _set(self, **changes):
        self.engine.snapshot = replace(self.snapshot, **changes)

    # The watch and the run.

    def let_pass(self, minutes):
        self.world.advance(self.world.now + timedelta(minutes=minutes))

    def watch(self):
        self._load_rules()
        with self.world.watched(lambda: {worker.instance_id for worker in self.workers()}):
            self.engine.watch()

    def run(self):
        if self.snapshot.policy.mode is not Mode.PAUSED:
            self.engine.run()

    def _search(self):
        if planner.offers_are_stale(self.snapshot, self.world.now):
            self.engine.search()

    @move(9, "the model's")
    def the_model_asks_for_a_step(self):
        """Also for what no tool offers, and for workers that don't exist."""
        snapshot, dice = self.snapshot, self.dice
        kind = dice.choice([StepKind.LAUNCH] * 3 + [StepKind.RELEASE] * 3 + [StepKind.RESUME] * 2 + list(StepKind))
        if kind is StepKind.LAUNCH:
            self._search()
            step = Step(kind=kind, reason="Because.", quote=self._any_offer())
        else:
            worker, purpose = self.pick(snapshot.workers), dice.choice([Purpose.WORK, Purpose.REPLACEMENT])
            step = Step(kind=kind, reason="Because.", label=worker.label if worker else "fw-0", purpose=purpose)
        self.trail.append((self.world.time, step.kind, step.label, step.purpose))
        with self.world.called_by("run"):
            disposition = self.engine.submit(step, ActorKind.MODEL)
        self.counts[f"the model's {kind}: {disposition}"] += 1
        if kind is StepKind.RELEASE and disposition is Disposition.SEND:
            self.world.require(snapshot.demand is not None, "the model released a worker while demand was unknown")
            if not (worker.fault or step.replaces) and worker.instance_id in self.world.instances:
                self.check_models_release(worker.instance_id)

    def _any_offer(self):
        quote = self.pick([*(step.quote for step in self.snapshot.rejections), *self.snapshot.quotes[:12]])
        if quote and quote.min_bid and self.dice.random() < 0.4:
            return quote.at_bid(round(quote.min_bid * self.pick([0.5, 1.01, 1.01, 1.2, 1.2, 9]), 4))
        return quote

    def _count(self, name, change):
        self._set(**{name: getattr(self.snapshot, name) + change})

    def _forget(self, name, step):
        self._set(**{name: tuple(other for other in getattr(self.snapshot, name) if other is not step)})

    # What people ask for.

    def workers(self):
        return self.snapshot.workers

    def policy(self):
        return self.snapshot.policy

    def set_policy(self, values):
        policy = replace(self.snapshot.policy, **values)
        self._set(policy=policy, proposals=self.snapshot.proposals if policy.mode is Mode.APPROVE else ())

    def peoples_rules(self):
        return tuple(self.rules)

    def all_rules(self):
        return self.peoples_rules()

    def add_rule(self, rule):
        if rule.kind is RuleKind.KEEP and not any(each.instance_id == rule.vast_id for each in self.workers()):
            raise FleetError("No such instance is rented here.")
        self.serial += 1
        self.rules.append(replace(rule, id=self.serial))
        self._load_rules()

    def end_rule(self, rule_id):
        self.rules = [rule for rule in self.rules if rule.id != rule_id]
        self._load_rules()

    def _load_rules(self):
        now = self.world.now
        self.rules = [rule for rule in self.rules if not rule.ends_at or rule.ends_at > now]
        if self.rules or self.snapshot.rules:
            self._set(rules=schedule.expanded(self.rules, now, now))

    def ban(self, machine_id):
        self._set(bans={**self.snapshot.bans, machine_id: Ban(reason="Ann says so.")})

    def rent(self, on_trial):
        self._search()
        step = Step(kind=StepKind.LAUNCH, reason="Ann asked.", quote=self._any_offer())
        self.engine.submit(replace(step, purpose=Purpose.TRIAL) if on_trial else step, ActorKind.PERSON)

    def act_on(self, instance, kind):
        mine = (each for each in self.snapshot.workers if each.instance_id in (instance.id, None))
        label = next((each.label for each in mine if each.instance_id or each.label == instance.label), "")
        self.engine.submit(Step(kind=kind, label=label, reason="Ann asked."), ActorKind.PERSON)

    def proposals(self):
        return self.snapshot.proposals

    def approve(self, step):
        self._answer(step)
        self.engine.submit(step, ActorKind.PERSON)

    def reject(self, step):
        self._answer(step)
        self._set(rejections=(*self.snapshot.rejections, step))
        self.later(REJECTION_STANDS.total_seconds() / 60, self._forget, "rejections", step)

    def _answer(self, step):
        if step not in self.snapshot.proposals:
            raise FleetError("It isn't waiting.")
        self._forget("proposals", step)

    def roll_out(self, image):
        self.image = image
        self.set_policy({"worker_version": image})
        self._set(rollout=Rollout(version=image, started_at=self.world.now) if self.snapshot.workers else None)

    def adopt(self, instance, name):
        worker = transitions.adopted(self.world.rental_of(instance), name, self.world.now)
        self._set(workers=(*self.snapshot.workers, worker))

    def drain_all(self):
        self.set_policy({"mode": Mode.PAUSED})
        for worker in self.snapshot.workers:
            if worker.phase is not Phase.DRAINING:
                self.engine.submit(
                    Step(kind=StepKind.RELEASE, label=worker.label, reason="Ann asked."), ActorKind.PERSON
                )

    # What the audit asks.

    def had_its_drain(self, instance):
        return self.drained_for[instance.id] >= timedelta(minutes=self.snapshot.policy.max_drain_minutes)

    def loose_ends(self):
        return [worker.label for worker in self.workers()]

    def booked_usd(self):
        return self.engine.spent_usd
