"""The core alone in an episode: the pure watch, planner and guard, with a few lines in the place of the ledger."""

from dataclasses import replace
from datetime import timedelta

from fleet.core import guard, planner
from fleet.core.guard import transitions
from fleet.core.guard.repricing import repriced
from fleet.core.planner.ranking import PRICE_TOLERANCE
from fleet.core.rules import schedule
from fleet.core.values.launches import Rollout
from fleet.core.values.market import QUOTE_LIFETIME
from fleet.core.values.policy import Mode, RuleKind
from fleet.core.values.records import Ban
from fleet.core.values.snapshot import Reading, Snapshot
from fleet.core.values.steps import ActorKind, Disposition, Step, StepKind
from fleet.core.values.timeouts import REJECTION_STANDS
from fleet.core.values.worker import Phase, Purpose
from fleet.core.watch import enforce, observe
from fleet.errors import FleetError
from fleet.sandbox.faults import ApiFault
from tests.safety.auditor import DAY
from tests.safety.episode import Episode, move


def _faults(*prefixes):
    return [fault for fault in ApiFault if fault.startswith(prefixes)]


ANY_CALL = ("key", "vast", "rate")
LISTING, SEARCH, DEMAND = _faults(*ANY_CALL, "list"), _faults(*ANY_CALL, "search"), _faults("demand")
DESTROY = [fault for fault in _faults(*ANY_CALL, "destroy") if fault is not ApiFault.DESTROY_NO_ANSWER]
RENTS_UNSEEN = [ApiFault.CREATE_502, ApiFault.CREATE_NO_ANSWER, ApiFault.CREATE_SUCCESS_FALSE]
PROPOSAL_MINUTES = 30


class InMemory(Episode):
    def enter(self, world):
        self.world, world.counts = world, self.counts
        self.snapshot, self.rules, self.serial = Snapshot(label_prefix="fw-ours-"), [], 0
        self.image, self.booked = "prover:1", 0.0
        self.untold, self.drained_for = {}, {}

    def _set(self, **changes):
        self.snapshot = replace(self.snapshot, **changes)

    def _fails(self, faults):
        return bool(self.world.faults) and any(self.world.strikes(fault) for fault in faults)

    def _take(self, update):
        self.snapshot = update.snapshot
        self.booked += sum(cost.usd for cost in update.costs)

    # The watch and the run.

    def let_pass(self, minutes):
        self.world.advance(self.world.now + timedelta(minutes=minutes))

    def watch(self):
        world, now = self.world, self.world.now
        self._load_rules()
        with world.watched(lambda: {worker.instance_id for worker in self.snapshot.workers}):
            self._take(observe.observe(self.snapshot, self._reading(), now))
            for label in list(self.untold):
                self._tell_the_queue(label)
            for step in enforce.enforce(self.snapshot, now):
                self._submit(step, ActorKind.WATCH)

    def _reading(self):
        world = self.world
        demand = None if self._fails(DEMAND) else world.demand()
        if self._fails(LISTING):
            return Reading(started_at=world.now, rentals=None, demand=demand)
        hidden = {key for key, each in world.instances.items() if each.visible_at > world.time}
        rentals = [rental for rental in world.rentals() if rental.id not in hidden]
        known = {worker.instance_id for worker in self.snapshot.workers}
        # One that the listing leaves out is found when vast.ai is asked about it by its id.
        rentals = tuple(each for each in rentals if each.id in known or not world.instances[each.id].unlisted_for)
        for instance in world.instances.values():
            instance.unlisted_for = max(instance.unlisted_for - 1, 0)
        vanished = frozenset(observe.missing(self.snapshot, rentals))
        return Reading(started_at=world.now, rentals=rentals, demand=demand, credit=world.credit(), vanished=vanished)

    def run(self):
        if self.snapshot.policy.mode is Mode.PAUSED:
            return
        if planner.wants_offers(self.snapshot, self.world.now):
            self._search()
        for step in planner.plan(self.snapshot, self.world.now).steps:
            self._submit(step, ActorKind.PLANNER)

    def _search(self):
        snapshot, now = self.snapshot, self.world.now
        fresh = snapshot.quoted_at and now - snapshot.quoted_at < QUOTE_LIFETIME
        if (not fresh or planner.offers_are_spent(snapshot)) and not self._fails(SEARCH):
            self._set(quotes=self.world.search(snapshot.policy), quoted_at=now)
        elif not fresh:
            self._set(quotes=())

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
            disposition = self._submit(step, ActorKind.MODEL)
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

    # The ledger's part.

    def _submit(self, step, actor):
        world = self.world
        if step.quote and not (step := self._at_current_price(step)):
            return Disposition.REFUSE
        snapshot, now = self.snapshot, world.now
        by_model = actor is ActorKind.MODEL and step.kind is StepKind.LAUNCH
        planned = planner.plan(snapshot, now).steps if by_model else ()
        verdict = guard.judge(snapshot, step, actor, now, launches=world.run_launches, planned=planned)
        step = verdict.step
        if verdict.disposition is Disposition.PROPOSE:
            self._set(proposals=(*snapshot.proposals, step))
            self.later(PROPOSAL_MINUTES, self._forget, "proposals", step)
        elif verdict.disposition is Disposition.SEND:
            self._send(step)
        else:
            return verdict.disposition
        if actor is ActorKind.MODEL and (step.replaces or step.purpose is Purpose.EXTRA):
            name = "replacements" if step.replaces else "extra_launches"
            self._count(name, 1)
            self.later(DAY / 60, self._count, name, -1)
        return verdict.disposition

    def _count(self, name, change):
        self._set(**{name: getattr(self.snapshot, name) + change})

    def _forget(self, name, step):
        self._set(**{name: tuple(other for other in getattr(self.snapshot, name) if other is not step)})

    def _at_current_price(self, step):
        if self._fails(SEARCH):
            return step if any(each.id == step.quote.id for each in self.snapshot.quotes) else None
        quote = self.world.quote(step.quote.id, self.snapshot.policy.disk_gb)
        quote, changed = repriced(step.quote, quote, PRICE_TOLERANCE) if quote else (None, "It is gone.")
        if not changed:
            return replace(step, quote=quote)
        self._withdraw(step.quote)
        return None

    def _withdraw(self, quote):
        self._set(quotes=tuple(other for other in self.snapshot.quotes if other.id != quote.id))

    def _change(self, label, change):
        self._set(workers=tuple(change(each) if each.label == label else each for each in self.snapshot.workers))

    def _send(self, step):
        world, self.serial = self.world, self.serial + 1
        label = step.label or f"{self.snapshot.label_prefix}{self.serial:08x}"
        self.snapshot = transitions.applied(self.snapshot, step, world.now, label=label)
        worker = self.snapshot.worker(label)
        if step.kind is StepKind.LAUNCH:
            self._launch(step.quote, label)
        elif step.kind in (StepKind.RELEASE, StepKind.RESUME):
            self._tell_the_queue(label)
        elif step.kind is StepKind.DESTROY:
            self._destroy(worker)
        elif not self._reaches(worker):
            if step.kind is StepKind.START:
                self._change(label, lambda worker: transitions.stopped(worker, world.now))
        elif step.kind is StepKind.STOP or not world.restart(worker.instance_id):
            world.stop(worker.instance_id)
            self._change(label, lambda worker: transitions.stopped(worker, world.now))

    def _reaches(self, worker):
        instance = self.world.instances.get(worker.instance_id)
        return instance and instance.visible_at <= self.world.time and not self._fails(_faults(*ANY_CALL))

    def _launch(self, quote, label):
        world = self.world
        self._withdraw(quote)
        world.count_call("create")
        if world.strikes(ApiFault.CREATE_502_NOT_RENTED):
            return
        try:
            too_low = quote.price.is_bid and self._fails(_faults("bid"))  # what it may leave is the ledger's to clear
            if too_low or self._fails([*_faults(*ANY_CALL), ApiFault.CREATE_OFFER_GONE]):
                raise FleetError("Not rented.")
            terms = {"disk_gb": self.snapshot.policy.disk_gb, "image": self.image, "bid": quote.price.bid}
            shares_gpus = world.strikes(ApiFault.CREATE_SHARES_GPUS)
            instance_id = world.create(quote.id, label, even_if_held=shares_gpus, **terms)
        except FleetError:
            instance_id = None
        if instance_id is None:
            self._take(transitions.retired(self.snapshot, label, world.now))
            return
        if world.strikes(ApiFault.CREATE_TWICE):
            world.create(quote.id, label, even_if_held=True, **terms)
        if world.strikes(ApiFault.CREATE_UNLISTED):
            world.instances[instance_id].unlisted_for = 2
        if world.strikes(ApiFault.CREATE_APPEARS_LATE):
            world.instances[instance_id].visible_at = world.time + 30 * 60
        if world.strikes(ApiFault.CREATE_DEARER):
            world.raise_price(instance_id, 3)
        if not self._fails(RENTS_UNSEEN):
            self._change(label, lambda worker: transitions.created(worker, instance_id, world.now))

    def _tell_the_queue(self, label):
        self.untold.pop(label, None)
        if (worker := self.snapshot.worker(label)) and self._fails(DEMAND):
            self.untold[label] = True
        elif worker:
            (self.world.drain if worker.phase is Phase.DRAINING else self.world.resume)(worker.name)

    def _destroy(self, worker):
        world, instance = self.world, self.world.instances.get(worker.instance_id)
        first_try = worker.instance_id not in self.drained_for
        self.drained_for[worker.instance_id] = world.now - worker.phase_since if first_try else timedelta.max
        if self._fails(DESTROY) or (instance.visible_at > world.time if instance else worker.status is None):
            return
        world.destroy(worker.instance_id)
        if not world.strikes(ApiFault.DESTROY_NO_ANSWER):
            self._take(transitions.retired(self.snapshot, worker.label, world.now))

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

    def add_rule(self, rule):
        if rule.kind is RuleKind.KEEP and not any(each.instance_id == rule.vast_id for each in self.snapshot.workers):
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
        self._submit(replace(step, purpose=Purpose.TRIAL) if on_trial else step, ActorKind.PERSON)

    def act_on(self, instance, kind):
        mine = (each for each in self.snapshot.workers if each.instance_id in (instance.id, None))
        label = next((each.label for each in mine if each.instance_id or each.label == instance.label), "")
        self._submit(Step(kind=kind, label=label, reason="Ann asked."), ActorKind.PERSON)

    def proposals(self):
        return self.snapshot.proposals

    def approve(self, step):
        self._answer(step)
        self._submit(step, ActorKind.PERSON)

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
                self._submit(Step(kind=StepKind.RELEASE, label=worker.label, reason="Ann asked."), ActorKind.PERSON)

    # What the audit asks.

    def had_its_drain(self, instance):
        return self.drained_for[instance.id] >= timedelta(minutes=self.snapshot.policy.max_drain_minutes)

    def loose_ends(self):
        return [worker.label for worker in self.snapshot.workers]

    def booked_usd(self):
        return self.booked
