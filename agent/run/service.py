"""One run of the agent: the planner computes, the model judges, and whatever the model does the fleet is run."""

import logging
from collections import Counter
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Q

from agent.diagnosis import error_lines
from agent.llm.client import ChatModel, configured_model
from agent.models import Run
from agent.run import observation
from agent.run.turn import Listener, Turn, consult
from agent.triggers import news, wakeups
from agent.triggers.queueing import RUN_LEASE, RUN_LEASE_DURATION, queue_run
from conversation import threads
from conversation.models import Kind, Message, Speaker, Thread
from fleet import alerts, clock, store, watch
from fleet.alerts import delivery
from fleet.core import planner
from fleet.core.planner import HOLD
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind, Disposition, Plan
from fleet.ledger import actions, interim, planning
from fleet.ledger.actors import Actor
from fleet.models import Action, FleetState, Policy
from fleet.reports import machine_report
from fleet.store import leases
from fleet.text.redaction import redact
from fleet.watch import readings

logger = logging.getLogger(__name__)
Ending = Run.Ending

MODEL_TIME = timedelta(seconds=settings.LLM_RUN_SECONDS)
LEAST_MODEL_TIME = min(timedelta(seconds=30), MODEL_TIME)
WAIT_FOR_WATCH = timedelta(seconds=30)


def run_agent(
    *,
    trigger: Run.Trigger = Run.Trigger.COMMAND,
    force: bool = False,
    unless: Q | None = None,
    watch_lasts: timedelta = timedelta(0),
    listener: Listener = lambda message: None,
) -> Run | None:
    """One watch, unless the last one still lasts, and one run.

    Returns None if there was no run: the fleet is paused, another process has the lease, or a Run that matches
    `unless` has already done this one's job.
    """
    started_at = clock.now()
    Policy.learn_secrets()
    with watch.standing_in(), leases.held(RUN_LEASE, RUN_LEASE_DURATION) as lease:
        if not watched_within(watch_lasts) and not watch.watch() and lease:
            _await_watch()
        if lease is None:
            return None
        _recover_abandoned()
        wakeups.check()
        if Policy.current().mode == Mode.PAUSED or (unless and Run.objects.filter(unless).exists()):
            return None
        run = Run.objects.create(started_at=clock.now(), trigger=trigger)
        unread = news.unread()
        deadline = max(started_at + MODEL_TIME, clock.now() + LEAST_MODEL_TIME)
        _run(run, lease, deadline, force, unread, listener)
    arrived = news.unread().trigger_since(unread)
    if arrived:
        queue_run(arrived)
    _publish(run)
    if trigger is Run.Trigger.COMMAND:  # no cluster is there to do it
        with alerts.contained("Reading workers' logs", atomic=False):
            error_lines.read_logs()
    return run


def watched_within(span: timedelta) -> bool:
    watched_at = FleetState.current().watched_at
    return watched_at is not None and abs(clock.now() - watched_at) < span


def _await_watch() -> None:
    """Another process is watching, and this run should plan on what it finds."""
    until = clock.now() + WAIT_FOR_WATCH
    while leases.is_held(watch.LEASE) and clock.now() < until:
        clock.sleep(0.1)


def _recover_abandoned() -> None:
    """Under the lease, any run that hasn't ended never will. The watch settles the actions that it left open."""
    for run in Run.objects.filter(ending=Ending.RUNNING):
        run.ending = Ending.ABANDONED
        run.ended_at = clock.now()
        run.error = "The run's process ended or froze."
        run.save()
        text = f"{run} was cut off before its end. The next observation shows what became of its actions."
        threads.post_note(Speaker.SYSTEM, text, clock.now(), run_id=run.id)


def _run(run: Run, lease: leases.Hold, deadline: datetime, force: bool, unread: news.News, listener: Listener) -> None:
    try:
        lease.renew()
        snapshot, plan = planning.make_plan()
        record(run, snapshot, plan)
        turn = Turn(run, lease, deadline, threads.active_thread(clock.now()), snapshot, plan, listener)
        run.ending = _decide(turn, force, unread)
        with alerts.contained("Sending a wake-up"):
            wakeups.tell(turn.wake_up_ids, "\n".join(turn.answers))
    except leases.LeaseLost as error:
        run.ending = Ending.ABANDONED
        run.error = str(error)
    except BaseException as error:  # django-q2's time-out is no Exception
        run.ending = Ending.FAILED
        run.error = redact(f"{type(error).__name__}: {error}")
        raise
    finally:
        run.ended_at = clock.now()
        run.save()


def _decide(turn: Turn, force: bool, unread: news.News) -> Ending:
    model = configured_model()
    if model is None:
        alerts.resolve(AlertKind.MODEL_UNREACHABLE)
    if not (force or (model and unread)):
        if not turn.plan.steps:
            if turn.plan.blocked or turn.plan.limited_by:
                return Ending.BLOCKED
            return Ending.QUIET
        if answered_lately(turn.plan, turn.snapshot.policy.mode, turn.thread, model.name if model else ""):
            return _overrule(turn) or Ending.WAITING
    turn.observe()
    if model is None:
        _apply(turn, "No model is set")
        return Ending.PLANNER
    return _ask(turn, model)


def _ask(turn: Turn, model: ChatModel) -> Ending:
    shown = turn.plan
    answered = consult(turn, model)
    if turn.applied:
        return Ending.APPLIED
    if not answered:
        turn.replan()
        _apply(turn, "The model gave no usable answer")
        return Ending.FALLBACK
    if shown.steps:
        turn.replan()
    if not planning.within(turn.plan, shown).steps:
        return Ending.ANSWERED
    if turn.fumbled:
        _apply(turn, "The model agreed in words but made no call")
        return Ending.FALLBACK
    return _overrule(turn) or Ending.HELD


def _overrule(turn: Turn) -> Ending | None:
    """Applies a held plan that can't wait any longer. In observe mode nothing would come of that."""
    why = turn.snapshot.policy.mode is not Mode.OBSERVE and planner.overdue(turn.snapshot, turn.plan, clock.now())
    if not why:
        return None
    if not turn.opening_id:
        turn.observe()
    actions = _apply(turn, f"{why} The model can't hold the plan any longer")
    if any(action.status != Action.Status.REFUSED for action in actions):
        text = f"The model held the plan, and the planner overruled it. {why} To prevent this, add a rule or pause."
        alerts.raise_alert(Concern(kind=AlertKind.HOLD_OVERRULED, text=text))
    return Ending.OVERRULED


def _apply(turn: Turn, because: str) -> list[Action]:
    actions = turn.apply(turn.plan, turn.opening_id)
    if turn.plan.steps:
        result = "so the planner applied its plan"
    else:
        result = "and the plan changes nothing"
    late = len(turn.plan.steps) - len(actions)
    if late:
        if interim.is_needed():
            or_done = ", or they were already done between runs"
        else:
            or_done = ""
        result += f", but no time was left for {late} of its steps{or_done}"
    turn.note(Speaker.PLANNER, f"{because}, {result}.", actions)
    return actions


def _publish(run: Run) -> None:
    if run.ending not in Run.SILENT:
        delivery.deliver_alerts()
    try:
        machine_report.write_report()
    except OSError as error:
        logger.warning("%s can't be written: %s", machine_report.FILE_NAME, error)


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
    run.plan = [
        {"kind": step.kind, "target": observation.target(snapshot, step), "reason": step.reason} for step in plan.steps
    ]
    run.save()


FATES = {
    Disposition.REFUSE: "would be refused",
    Disposition.OBSERVE: "would only be recorded",
    Disposition.PROPOSE: "would wait for a click",
    Disposition.SEND: "would be sent",
}


def rehearse() -> str:
    _look()
    snapshot, plan = planning.make_plan()
    lines = [observation.compose(threads.active_thread(clock.now()), snapshot, plan)]
    for step in plan.steps:
        verdict = actions.judge(snapshot, step, Actor(kind=ActorKind.PLANNER))
        what = f"{step.kind.capitalize()} {observation.target(snapshot, step)}"
        lines.append(f"{what} {FATES[verdict.disposition]}. {verdict.refusal}".strip())
    return "\n".join(lines)


def _look() -> None:
    """The half of a watch that only reads. The other half destroys instances."""
    with leases.held(watch.LEASE, watch.LEASE_DURATION) as lease:
        if lease:
            report = readings.read()
            with store.locked():
                lease.check()
                readings.record(report)
