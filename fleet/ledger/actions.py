"""The one way in which anybody changes the fleet: judge the step, record the intent, then send it."""

import secrets
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any

from fleet import clock, pools, store
from fleet.account import offers
from fleet.core import guard, planner
from fleet.core.guard import transitions
from fleet.core.guard.eligibility import repriced
from fleet.core.planner.ranking import PRICE_TOLERANCE
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind, Disposition, Step, StepKind, Verdict
from fleet.core.values.words import dollars
from fleet.core.values.worker import Purpose
from fleet.errors import FleetError
from fleet.ledger import approvals, changes, executors
from fleet.ledger.actors import Actor
from fleet.models import Action, Approval, Instance, Policy, Pool, columns, policy_checks
from fleet.text.redaction import redact

MAX_REASON_CHARS = 1000
PROPOSAL_LIFETIME = timedelta(minutes=30)
ASSISTANTS_RUN = timedelta(minutes=5)

STATUSES = {
    Disposition.REFUSE: Action.Status.REFUSED,
    Disposition.OBSERVE: Action.Status.OBSERVED,
    Disposition.PROPOSE: Action.Status.PROPOSED,
    Disposition.SEND: Action.Status.SENDING,
}


def submit(step: Step, actor: Actor) -> Action:
    """Returns the step's Action, also when it is refused. Raises LeaseLost."""
    # A worker's own pool always wins over the one that was asked in.
    with pools.use(Instance.objects.pool_of(step.label) or step.pool or None):
        return _submit(replace(step, pool=""), actor)


def _submit(step: Step, actor: Actor) -> Action:
    step, refusal = at_current_price(step, PRICE_TOLERANCE)
    with store.locked():
        actor.check_lease()
        snapshot = store.load()
        action = _record(snapshot, refused(step, refusal) if refusal else judge(snapshot, step, actor), actor)
    return executors.send(action, actor)


def admit(snapshot: Snapshot, steps: Iterable[Step], actor: Actor) -> list[Action]:
    """Records many steps at once, for the caller to send once it has left the lock.

    All are judged against one snapshot, so this is only for steps that spend nothing.
    """
    actor.check_lease()
    with pools.use(snapshot.pool):
        return [_record(snapshot, judge(snapshot, step, actor), actor) for step in steps]


def at_current_price(step: Step, tolerance: float) -> tuple[Step, str]:
    """The step with its offer read afresh, and why it can't go on, if it can't."""
    if step.quote is None:
        return step, ""
    try:
        quote = offers.recheck(step.quote)
    except FleetError as error:
        return step, str(error)
    quote, changed = repriced(step.quote, quote, tolerance)
    return replace(step, quote=quote), changed


def judge(snapshot: Snapshot, step: Step, actor: Actor) -> Verdict:
    now = clock.now()
    by_model = step.kind == StepKind.LAUNCH and actor.kind == ActorKind.MODEL
    planned = planner.plan(snapshot, now).steps if by_model else ()
    verdict = guard.judge(snapshot, step, actor.kind, now, launches=_launches_by(actor), planned=planned)
    if step.kind == StepKind.LAUNCH and verdict.disposition == Disposition.SEND and (flaw := _worker_flaw()):
        return refused(step, flaw)
    return verdict


def refused(step: Step, refusal: str) -> Verdict:
    return Verdict(disposition=Disposition.REFUSE, step=step, refusal=refusal)


def apply_verdict(action: Action, snapshot: Snapshot, verdict: Verdict, actor: Actor) -> None:
    """Saves the action. One that is to be sent commits its money here, before any call is made."""
    step = verdict.step
    now = clock.now()
    action.status = STATUSES[verdict.disposition]
    action.outcome = redact(verdict.refusal)
    if verdict.disposition == Disposition.OBSERVE:
        action.outcome = "Observe mode only records it."
    action.updated_at = now
    action.purpose = step.purpose
    action.rule_id = step.rule_id
    if step.quote:
        action.offer_id = step.quote.id
        action.offered = columns.to_json(step.quote)
        action.usd_per_hour = columns.money(step.quote.price.per_hour)
    worker = snapshot.worker(step.label)
    if worker:
        stays_stopped = worker.is_stopped and step.kind != StepKind.START
        action.usd_per_hour = columns.money(worker.price.disk_per_hour if stays_stopped else worker.price.per_hour)
    if verdict.disposition == Disposition.SEND:
        label = step.label or snapshot.label_prefix + secrets.token_hex(4)
        changed = transitions.with_step(snapshot, step, now, label=label).worker(label)
        assert changed is not None
        store.save_worker(worker, changed)
        action.instance = Instance.objects.get(label=label)
    action.save()
    if verdict.disposition == Disposition.SEND:
        _log(action, step, actor)
    elif verdict.disposition == Disposition.PROPOSE:
        _ask(action, actor)


def _operation(action: Action) -> str:
    if action.kind != StepKind.LAUNCH:
        return action.kind
    if action.purpose == Purpose.TRIAL:
        return "try_one_worker"
    return "rent"


def _log(action: Action, step: Step, actor: Actor) -> None:
    assert action.instance is not None
    label = action.instance.label
    details: dict[str, Any] = {"label": label}
    if step.successor_of:
        details["successor_of"] = step.successor_of
    changes.record(
        actor, _operation(action), f"instance {label}", f"{action}.", reason=action.reason, action=action, **details
    )


def _ask(action: Action, actor: Actor) -> None:
    terms = [f"{dollars(action.usd_per_hour, 3)}/h"]
    if action.is_bid:
        terms.append("as a bid")
    quote = action.quote
    if quote:
        host = quote.host
        terms.insert(
            0,
            f"{host.num_gpus} \N{MULTIPLICATION SIGN} {host.gpu_name}, {host.cpu_ram_gb:,.0f} GB RAM, {host.location}",
        )
    approvals.ask(
        Approval.Kind.STEP,
        actor,
        subject_id=action.id,
        operation=_operation(action),
        title=Pool.naming(str(action)),
        effect=f"{', '.join(terms)}.",
        reason=action.reason,
        expires_at=action.created_at + PROPOSAL_LIFETIME,
    )


def _record(snapshot: Snapshot, verdict: Verdict, actor: Actor) -> Action:
    step = verdict.step
    action = Action(
        created_at=clock.now(),
        kind=step.kind,
        reason=redact(step.reason)[:MAX_REASON_CHARS],
        instance=Instance.objects.filter(label=step.label).first() if step.label else None,
        actor=actor.kind,
        author=actor.name,
        run_id=actor.run_id,
        message_id=actor.message_id,
    )
    apply_verdict(action, snapshot, verdict, actor)
    return action


def _worker_flaw() -> str:
    policy = Policy.current()
    if policy.pool not in Pool.names():
        return f"Pool {policy.pool} is archived."
    if not policy.can_launch:
        return "Policy names no image or template for the worker."
    return " ".join(f"Change Policy's {field}. {text}" for field, text in policy_checks.leaks(policy).items())


def _launches_by(actor: Actor) -> int:
    """In its run. An outside assistant has none, so it is charged with every model's launches of the last minutes."""
    launches = Action.objects.filter(kind=StepKind.LAUNCH, pool=pools.current()).exclude(status=Action.Status.REFUSED)
    if actor.run_id is not None:
        return launches.filter(run_id=actor.run_id).count()
    if actor.name and actor.kind != ActorKind.PERSON:
        return launches.filter(created_at__gt=clock.now() - ASSISTANTS_RUN).exclude(actor=ActorKind.PERSON).count()
    return 0
