"""Decides on every step, whoever asks for it. Each check returns a refusal, or "" when it has none."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime

from fleet.core import curio
from fleet.core.forecast import need
from fleet.core.guard import allowance, breaker, eligibility, rollout
from fleet.core.money import limits
from fleet.core.pools import all_proposals, all_workers
from fleet.core.rules import instance_floor, keeping, must_move
from fleet.core.rules.hosts import asking
from fleet.core.values.market import Quote
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind, Disposition, Step, StepKind, Verdict
from fleet.core.values.words import plural
from fleet.core.values.worker import ACTIVE, HALTED, Phase, Purpose, Worker

EXTRA_LAUNCHES_A_DAY = 3
REPLACEMENTS_A_DAY = 3

_MAY_ASK = {
    ActorKind.PERSON: set(StepKind),
    ActorKind.PLANNER: {StepKind.LAUNCH, StepKind.RELEASE, StepKind.RESUME},
    ActorKind.MODEL: {StepKind.LAUNCH, StepKind.RELEASE, StepKind.RESUME},
    ActorKind.WATCH: {StepKind.RELEASE, StepKind.RESUME, StepKind.DESTROY},
}
APPLIES_TO = {
    StepKind.RELEASE: ACTIVE | HALTED,
    StepKind.RESUME: {Phase.DRAINING},
    StepKind.DESTROY: ACTIVE | HALTED | {Phase.DRAINING},
    StepKind.STOP: ACTIVE,
    StepKind.START: {Phase.STOPPED},
    StepKind.RESTART: {Phase.WARMING, Phase.WORKING},
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    snapshot: Snapshot
    step: Step
    actor: ActorKind
    now: datetime
    launches: int
    planned: tuple[Step, ...]  # what the planner would do, where the model asks for a launch
    quote: Quote | None  # set for a launch only
    worker: Worker | None  # set for every other kind

    @property
    def from_run(self) -> bool:
        return self.actor in (ActorKind.PLANNER, ActorKind.MODEL)

    @property
    def adds_spend(self) -> bool:
        return self.step.kind in (StepKind.LAUNCH, StepKind.RESUME, StepKind.START) and not self.uncordons

    @property
    def uncordons(self) -> bool:
        """The watch resumes only a worker that is working already, in our books and under the limits."""
        return self.actor is ActorKind.WATCH and self.step.kind is StepKind.RESUME

    @property
    def released_by_run(self) -> Worker | None:
        if self.from_run and self.step.kind is StepKind.RELEASE:
            return self.worker
        return None


def judge(
    snapshot: Snapshot,
    step: Step,
    actor: ActorKind,
    now: datetime,
    *,
    launches: int = 0,
    planned: tuple[Step, ...] = (),
) -> Verdict:
    """`launches` counts those already made in this run. A model's launch is extra unless `planned` has one."""
    launch = step.kind is StepKind.LAUNCH
    if launch and actor is not ActorKind.PERSON:
        step = replace(step, purpose=_purpose(snapshot, planned if actor is ActorKind.MODEL else (step,)))
    if step.kind is StepKind.RELEASE and step.purpose is not Purpose.MAKING_WAY and _may_finish(snapshot, step, actor):
        step = replace(step, purpose=Purpose.SURPLUS)
    case = Case(
        snapshot=snapshot,
        step=step,
        actor=actor,
        now=now,
        launches=launches,
        planned=planned,
        quote=step.quote if launch else None,
        worker=None if launch else snapshot.worker(step.label),
    )
    for check in CHECKS:
        refusal = check(case)
        if refusal:
            return Verdict(disposition=Disposition.REFUSE, step=step, refusal=refusal)
    return Verdict(disposition=_disposition(case), step=step)


def _purpose(snapshot: Snapshot, planned: tuple[Step, ...]) -> Purpose:
    """The model may choose the offer for a planned launch. Any other launch of its own is extra."""
    launch = next((step for step in planned if step.kind is StepKind.LAUNCH), None)
    if launch is None:
        return Purpose.EXTRA
    if snapshot.health.halted_at:
        return Purpose.PROBE
    return launch.purpose


def _may_finish(snapshot: Snapshot, step: Step, actor: ActorKind) -> bool:
    """Only a run's release of a healthy worker is in no hurry. Its purpose says so to a person who approves it."""
    worker = snapshot.worker(step.label)
    if worker is None or worker.fault or step.replaces:
        return False
    if actor is ActorKind.WATCH:
        return worker.phase is Phase.DRAINING and worker.tally.may_finish
    return actor is not ActorKind.PERSON


def _disposition(case: Case) -> Disposition:
    mode = case.snapshot.policy.mode
    if case.actor is ActorKind.PERSON:
        return Disposition.SEND
    if case.actor is ActorKind.WATCH:
        worker = case.worker
        if mode is not Mode.OBSERVE:
            return Disposition.SEND
        if worker and (worker.watched_in_every_mode or curio.goes_in_every_mode(case.snapshot, worker)):
            return Disposition.SEND
        return Disposition.OBSERVE
    if mode is Mode.AUTO and case.quote and asking(case.snapshot, case.quote, case.now):
        return Disposition.PROPOSE
    return {Mode.AUTO: Disposition.SEND, Mode.APPROVE: Disposition.PROPOSE}.get(mode, Disposition.OBSERVE)


def _actor_may_ask(case: Case) -> str:
    if case.step.kind in _MAY_ASK[case.actor]:
        return ""
    return f"The {case.actor} may not {case.step.kind} an instance."


def _not_paused(case: Case) -> str:
    paused = case.from_run and case.snapshot.policy.mode is Mode.PAUSED
    if paused:
        return "The fleet is paused: only people can change it."
    return ""


def _is_this_pools(case: Case) -> str:
    snapshot = case.snapshot
    owners = (other.pool for other in snapshot.siblings if case.step.label and other.worker(case.step.label))
    owner = next(owners, case.step.pool or snapshot.pool)
    if owner == snapshot.pool:
        return ""
    return f"That belongs to pool {owner}, and not to pool {snapshot.pool}."


def _names_its_subject(case: Case) -> str:
    if case.quote or case.worker:
        return ""
    if case.step.kind is StepKind.LAUNCH:
        return "A launch needs an offer."
    return "That instance is gone, or was neither rented nor adopted by this installation."


def _fits_phase(case: Case) -> str:
    worker = case.worker
    kind = case.step.kind
    if worker is None:
        return ""
    phases = {Phase.WORKING} if case.uncordons else APPLIES_TO[kind]
    hurries = case.actor is ActorKind.PERSON and worker.tally.may_finish
    repeats_release = kind is StepKind.RELEASE and (case.actor is ActorKind.WATCH or hurries)
    if worker.phase in phases or repeats_release:
        return ""
    return f"{worker.title} is {worker.phase}, so there is nothing to {kind}."


def _is_rented(case: Case) -> str:
    if case.worker and case.worker.in_doubt and case.step.kind in (StepKind.DESTROY, StepKind.STOP):
        return f"{case.worker.title} may or may not have been rented. Release it, and it is destroyed if it appears."
    return ""


def _spares_unmatched(case: Case) -> str:
    worker = case.worker
    if worker and worker.unmatched and case.actor is not ActorKind.PERSON and worker.phase is not Phase.DRAINING:
        return f"{worker.title} was adopted and matches no worker in the queue, so only a person may release it."
    return ""


def _spares_trial(case: Case) -> str:
    worker = case.released_by_run
    if worker and worker.on_trial:
        return f"{worker.title} is a person's trial, and stays until it finishes its first job."
    return ""


def _spares_kept(case: Case) -> str:
    worker = case.released_by_run
    rule = worker and keeping(case.snapshot, worker, case.now)
    if worker and rule:
        return f"{worker.title} is kept by rule {rule.id}."
    return ""


def _not_yet_proposed(case: Case) -> str:
    if not case.from_run:
        return ""
    for proposal in all_proposals(case.snapshot):
        same_worker = case.worker and (proposal.kind, proposal.label) == (case.step.kind, case.step.label)
        same_gpus = case.quote and proposal.quote and eligibility.share_gpus(case.quote.host, proposal.quote.host)
        if same_worker or same_gpus:
            return "That is already proposed, and waits for a person's approval."
    return ""


def _fleet_is_known(case: Case) -> str:
    if case.adds_spend and not case.snapshot.fleet_is_known(case.now):
        return "vast.ai hasn't listed the instances in the last 10 minutes, so the room under the limits is unknown."
    return ""


def _launch_is_allowed(case: Case) -> str:
    if not case.quote:
        return ""
    if case.from_run:
        return allowance.for_run(case.snapshot, case.now, case.launches).refusal
    snapshot = case.snapshot
    bound = allowance.by_settings(snapshot) or allowance.by_rule(snapshot, case.now) or allowance.for_people(snapshot)
    if bound:
        return bound.refusal
    return ""


def _not_rejected(case: Case) -> str:
    """After a rejected launch the plan has none, so the model may still propose another offer as an extra one."""
    if case.quote and case.actor is ActorKind.MODEL:
        again = any(step.quote and step.quote.id == case.quote.id for step in case.snapshot.rejections)
        if again:
            return f"A person has just rejected offer {case.quote.id}."
        return ""
    if case.from_run:
        return allowance.rejection(case.snapshot, case.step)
    return ""


def _probes_a_new_host(case: Case) -> str:
    if not (case.quote and case.from_run):
        return ""
    tried = breaker.probe_exclusion(case.snapshot, case.quote)
    if tried:
        return f"That offer must wait: {tried}."
    return ""


def _not_blind(case: Case) -> str:
    if not (case.from_run and case.worker and case.adds_spend):
        return ""
    bound = allowance.while_blind(case.snapshot, case.now)
    if bound:
        return bound.refusal
    return ""


def _offer_is_eligible(case: Case) -> str:
    if not case.quote:
        return ""
    reason = eligibility.exclusion(case.snapshot, case.quote, case.now)
    if reason:
        return f"Offer {case.quote.id} is excluded: {reason}."
    return ""


def _within_limits(case: Case) -> str:
    refusal = None
    if case.quote:
        refusal = limits.launch_refusal(case.snapshot, case.quote, case.now)
    elif case.worker and case.adds_spend:
        refusal = limits.return_refusal(case.snapshot, case.worker, case.now)
    if refusal:
        return refusal.sentence
    return ""


def _may_resume(case: Case) -> str:
    worker = case.worker
    if worker is None or case.step.kind is not StepKind.RESUME or case.uncordons:
        return ""
    if worker.is_stopped:
        return f"{worker.title} is stopped, so it can't go back to work. It was released, and is being destroyed."
    if not worker.resumable:
        return f"{worker.title} is sick or already being destroyed."
    if case.snapshot.demand and not case.snapshot.demand.resumable:
        return f"{worker.title} can't be resumed, because this queue can't undo a drain. Rent another instead."
    reason = eligibility.unwelcome(case.snapshot, worker, case.now)
    if case.from_run and reason:
        return f"{worker.title} is not resumed: {reason}."
    return ""


def _resumes_before_renting(case: Case) -> str:
    if any(step.kind is StepKind.RESUME for step in case.planned):
        return "The plan resumes a draining worker, which is ready at once. Apply it before renting another."
    return ""


def _one_extra_at_a_time(case: Case) -> str:
    if not (case.quote and case.from_run and case.step.purpose is Purpose.EXTRA):
        return ""
    snapshot = case.snapshot
    extras = (each for each in all_workers(snapshot) if each.purpose is Purpose.EXTRA and each.phase in ACTIVE)
    if any(step.purpose is Purpose.EXTRA for step in all_proposals(snapshot)) or any(extras):
        return "The plan has no launch, and the one extra worker that a model may add is already rented or proposed."
    return ""


def _few_extras_a_day(case: Case) -> str:
    extra = case.quote and case.from_run and case.step.purpose is Purpose.EXTRA
    if extra and case.snapshot.extra_launches >= EXTRA_LAUNCHES_A_DAY:
        return f"The plan has no launch, and a model may add only {EXTRA_LAUNCHES_A_DAY} extra workers in 24 hours."
    return ""


def _demand_is_known(case: Case) -> str:
    if case.released_by_run and case.snapshot.known_demand(case.now) is None:
        return "Demand is unknown, which is not the same as none. No worker is released until the queue answers."
    return ""


def _keeps_the_floor(case: Case) -> str:
    snapshot = case.snapshot
    worker = case.released_by_run
    floor = instance_floor(case.snapshot, case.now)
    if worker is None or worker.fault or worker.phase not in ACTIVE or _active(snapshot) > floor or case.step.replaces:
        return ""
    if case.actor is ActorKind.PLANNER:
        move = rollout.next_move(snapshot, case.now)
        if (move and move.label == worker.label) or must_move(snapshot, worker, case.now):
            return ""
    return f"The fleet must keep {plural(floor, 'instance')} (min_instances or a floor rule), so none can be spared."


def _keeps_needed_capacity(case: Case) -> str:
    if case.actor is not ActorKind.MODEL:
        return ""
    worker = case.released_by_run
    if worker is None or worker.fault or need.can_spare(case.snapshot, worker, case.now):
        return ""
    if case.step.replaces:
        return lacks_successor(case.snapshot, worker, case.now)
    outlook = need.outlook(case.snapshot, case.now)
    return (
        f"The work needs {worker.title.lower()}. The queue needs {outlook.need or 0:.0f} jobs/h, and "
        f"{outlook.ready + outlook.own:.0f} are ready, with {outlook.booting:.0f} booting. It can be replaced."
    )


def lacks_successor(snapshot: Snapshot, worker: Worker, now: datetime) -> str:
    """The successor may have to wait for the old worker's room under the limits, but it must fit then."""
    rest = need.without(snapshot, worker)
    why = allowance.for_run(rest, now).refusal or _no_offer_fits(rest, worker.host.machine_id, now)
    if why:
        return f"The work needs {worker.title.lower()}, and no successor can be rented. {why}"
    return ""


def _no_offer_fits(snapshot: Snapshot, old_machine_id: int, now: datetime) -> str:
    elsewhere = (quote for quote in snapshot.quotes if quote.host.machine_id != old_machine_id)
    offers = [quote for quote in elsewhere if not eligibility.exclusion(snapshot, quote, now)]
    if not offers:
        return "No offer may be rented."
    cheapest = min(offers, key=lambda quote: quote.price.per_hour)
    refusal = limits.launch_refusal(snapshot, cheapest, now)
    if refusal:
        return refusal.sentence
    return ""


def _few_replacements_a_day(case: Case) -> str:
    if case.from_run and case.step.replaces and case.snapshot.replacements >= REPLACEMENTS_A_DAY:
        return (
            f"A model may replace only {REPLACEMENTS_A_DAY} workers in 24 hours. A person can still release this one."
        )
    return ""


def _spares_stopped(case: Case) -> str:
    worker = case.released_by_run
    if worker and worker.phase is Phase.STOPPED:
        return f"{worker.title} was stopped on purpose. It stays until a person acts or its deadline passes."
    return ""


def _active(snapshot: Snapshot) -> int:
    return sum(worker.phase in ACTIVE and not worker.fault for worker in snapshot.workers)


CHECKS: tuple[Callable[[Case], str], ...] = (
    _actor_may_ask,
    _not_paused,
    _is_this_pools,
    _names_its_subject,
    _fits_phase,
    _is_rented,
    _spares_unmatched,
    _spares_trial,
    _spares_stopped,
    _spares_kept,
    _not_yet_proposed,
    _fleet_is_known,
    _not_rejected,
    _launch_is_allowed,
    _probes_a_new_host,
    _not_blind,
    _offer_is_eligible,
    _may_resume,
    _within_limits,
    _resumes_before_renting,
    _one_extra_at_a_time,
    _few_extras_a_day,
    _few_replacements_a_day,
    _demand_is_known,
    _keeps_the_floor,
    _keeps_needed_capacity,
)
