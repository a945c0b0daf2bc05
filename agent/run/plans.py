"""The planner's plan as a run sees it: what people and the model have lately said of it, and what is left of it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta

from django.db.models import QuerySet

from agent.models import Run
from conversation.models import Kind, Message, Thread
from fleet import clock
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import Plan, Step, StepKind
from fleet.ledger import planning
from fleet.models import Action
from fleet.text.redaction import redact

HOLD = timedelta(minutes=15)
REJECTION_STANDS = timedelta(minutes=30)
# Runs start up to half a minute off their time, which must not add a whole period to a wait.
SLACK = timedelta(minutes=1)


def current() -> tuple[Snapshot, Plan]:
    """The plan, less the steps of a kind that a person has just rejected."""
    snapshot, plan = planning.make_plan()
    if not plan.steps:
        return snapshot, plan
    rejected = {_key(action.step) for action in rejected_lately()}
    steps = tuple(step for step in plan.steps if _key(step) not in rejected)
    if withheld := len(plan.steps) - len(steps):
        minutes = REJECTION_STANDS // timedelta(minutes=1)
        why = f"A person rejected the like of {withheld} of these steps, which waits {minutes} minutes from then."
        plan = Plan(steps=steps, reason=f"{plan.reason} {why}")
    return snapshot, plan


def rejected_lately() -> QuerySet[Action]:
    rejected = Action.objects.filter(status=Action.Status.REJECTED, updated_at__gt=clock.now() - REJECTION_STANDS)
    return rejected.select_related("instance")


def within(plan: Plan, agreed: Plan) -> Plan:
    """The part of a fresh plan that an earlier one covers: no more launches, and no other workers."""
    room, steps = Counter(map(_key, agreed.steps)), []
    for step in plan.steps:
        if room[_key(step)]:
            room[_key(step)] -= 1
            steps.append(step)
    return replace(plan, steps=tuple(steps))


def answered_lately(plan: Plan, mode: Mode, thread: Thread, model: str) -> bool:
    """Whether the model has just held this plan. In observe mode a recorded plan comes back too, as nothing changes."""
    endings = [Run.Ending.HELD]
    if mode is Mode.OBSERVE:
        endings += [Run.Ending.APPLIED, Run.Ending.PLANNER, Run.Ending.FALLBACK]
    now = clock.now()
    # Offers come and go between runs, so plans are compared by what they do and not by where.
    wanted = _kinds(step.kind for step in plan.steps)
    answers = [
        run.id
        for run in Run.objects.filter(started_at__range=(now - HOLD + SLACK, now)).order_by("started_at")
        if run.ending in endings and (run.mode, run.model) == (mode, model)
        if wanted <= _kinds(step["kind"] for step in run.plan)
    ]
    # A reset forgets the hold along with the reason for it.
    return thread.id in Message.objects.filter(run_id__in=answers, kind=Kind.OBSERVATION).values_list(
        "thread", flat=True
    )


def record(run: Run, snapshot: Snapshot, plan: Plan) -> None:
    run.mode, run.plan_reason = snapshot.policy.mode, redact(plan.reason)
    run.plan = [{"kind": step.kind, "target": target(snapshot, step), "reason": step.reason} for step in plan.steps]
    run.save()


def describe(snapshot: Snapshot, plan: Plan) -> list[str]:
    if not plan.steps:
        return [f"Plan: no change. {plan.reason}"]
    return [f"Plan: {plan.reason}", *(f"- {s.kind} {target(snapshot, s)}: {s.reason}" for s in plan.steps)]


def target(snapshot: Snapshot, step: Step) -> str:
    if step.quote:
        return f"offer {step.quote.id}"
    worker = snapshot.worker(step.label)
    return worker.title.lower() if worker else step.label


def _key(step: Step) -> tuple[StepKind, str]:
    """A launch has no label, so all launches are alike."""
    return step.kind, step.label


def _kinds(kinds: Iterable[str]) -> Counter[str]:
    return Counter(map(str, kinds))
