"""The planner's plan as a run sees it: how it is shown and recorded, and whether it was just held."""

from collections import Counter
from datetime import timedelta

from agent.models import Run
from conversation.models import Kind, Message, Thread
from fleet import clock
from fleet.core.planner import HOLD
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import Plan, Step
from fleet.text.redaction import redact

# Runs start up to half a minute off their time, which must not add a whole period to a wait.
SLACK = timedelta(minutes=1)


def answered_lately(plan: Plan, mode: Mode, thread: Thread, model: str) -> bool:
    """Whether the model has just held this plan. In observe mode a recorded plan comes back too, as nothing changes."""
    endings = [Run.Ending.HELD]
    if mode is Mode.OBSERVE:
        endings += [Run.Ending.APPLIED, Run.Ending.PLANNER, Run.Ending.FALLBACK]
    now = clock.now()
    # Offers come and go between runs, so plans are compared by what they do and not by where.
    wanted = Counter(str(step.kind) for step in plan.steps)
    answers = [
        run.id
        for run in Run.objects.filter(started_at__range=(now - HOLD + SLACK, now)).order_by("started_at")
        if run.ending in endings and (run.mode, run.model) == (mode, model)
        if wanted <= Counter(step["kind"] for step in run.plan)
    ]
    # A reset forgets the hold along with the reason for it.
    openings = Message.objects.filter(run_id__in=answers, kind=Kind.OBSERVATION)
    return any(opening.thread_id == thread.id for opening in openings)


def record(run: Run, snapshot: Snapshot, plan: Plan) -> None:
    run.mode = snapshot.policy.mode
    run.plan_reason = redact(plan.reason)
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
    if worker:
        return worker.title.lower()
    return step.label
