"""One run of the agent: the planner computes, the model judges, and whatever the model does the fleet is run."""

import logging
from dataclasses import replace
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Q

from agent.diagnosis import error_lines
from agent.llm import loop, usage
from agent.llm.client import ChatModel, configured_model
from agent.models import Run
from agent.run import observation, review
from agent.run.turn import Listener, Turn, consult
from agent.tools import proposing
from agent.tools.base import Decision
from agent.triggers import news, wakeups
from agent.triggers.queueing import RUN_LEASE, RUN_LEASE_DURATION, queue_run
from conversation import threads
from conversation.models import Speaker
from fleet import alerts, clock, pools, store, watch
from fleet.alerts import delivery
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind, Disposition, Plan
from fleet.ledger import actions, planning
from fleet.ledger.actors import Actor
from fleet.models import Action, FleetState, Policy
from fleet.reports import machine_report
from fleet.store import leases
from fleet.text import times
from fleet.text.redaction import redact
from fleet.watch import readings

logger = logging.getLogger(__name__)
Ending = Run.Ending

MODEL_TIME = timedelta(seconds=settings.LLM_RUN_SECONDS)
LEAST_MODEL_TIME = min(timedelta(seconds=30), MODEL_TIME)
WAIT_FOR_WATCH = timedelta(seconds=30)
PAUSED = Plan(steps=(), reason="The fleet is paused.")
STAND_INS = {
    Mode.OBSERVE: "and in observe mode the plan is only recorded: nothing was rented or released",
    Mode.APPROVE: "so the planner put its plan up for approval",
    Mode.AUTO: "so the planner applied its plan",
    Mode.PAUSED: "and the fleet was paused while the planner applied its plan",
}
FATES = {
    Disposition.REFUSE: "would be refused",
    Disposition.OBSERVE: "would only be recorded",
    Disposition.PROPOSE: "would wait for a click",
    Disposition.SEND: "would be sent",
}


@pools.use("")
def run_agent(
    *,
    trigger: Run.Trigger = Run.Trigger.COMMAND,
    force: bool = False,
    unless: Q | None = None,
    watch_lasts: timedelta = timedelta(0),
    listener: Listener = lambda message: None,
) -> Run | None:
    """One watch, unless the last one still lasts, and one run.

    Returns None if there was no run: the fleet is paused and no message waits, another process has the lease, or a
    Run that matches `unless` has already done this one's job.
    """
    started_at = clock.now()
    Policy.learn_secrets()
    with watch.enforcing_without_storage(), leases.held(RUN_LEASE, RUN_LEASE_DURATION) as lease:
        if not watched_within(watch_lasts) and not watch.watch() and lease:
            _await_watch()
            if trigger is Run.Trigger.PERSON:  # that watch may have read the queue before the click
                watch.watch()
        if lease is None:
            return None
        _recover_abandoned()
        wakeups.check()
        if unless and Run.objects.filter(unless).exists():
            return None
        unread = news.unread(retry_now=force or trigger is Run.Trigger.PERSON)
        if Policy.current().mode == Mode.PAUSED and not (settings.LLM_MODEL and unread.feedback):
            return None
        run = Run.objects.create(started_at=clock.now(), trigger=trigger)
        deadline = max(started_at + MODEL_TIME, clock.now() + LEAST_MODEL_TIME)
        _run(run, lease, deadline, force, unread, listener)
        if run.model_failed:
            _say_when_it_tries_again(run, listener)
    arrived = news.unread().trigger_since(unread)
    if arrived:
        queue_run(arrived)
    _publish(run)
    if trigger is Run.Trigger.COMMAND:  # django-q2 may not be running to take this task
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
        snapshot, plan = _first_plan()
        _record(run, snapshot, plan)
        turn = Turn(run, lease, deadline, threads.active_thread(clock.now()), snapshot, plan, listener)
        run.ending = _decide(turn, force, unread)
        if snapshot.policy.mode is Mode.OBSERVE and plan.steps and run.ending in Run.CARRIED_OUT:
            planning.hold(plan, Mode.OBSERVE)  # a recorded plan changes nothing, so every run would make it again
        if turn.has_reported:
            with alerts.contained("Simulating the proposals together", atomic=False):
                proposing.weigh_together(turn.actor(ActorKind.MODEL))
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


def _first_plan() -> tuple[Snapshot, Plan]:
    if Policy.current().mode == Mode.PAUSED:
        return store.load(), PAUSED
    return planning.make_plan()


def _decide(turn: Turn, force: bool, unread: news.News) -> Ending:
    model, why_none = _model_to_ask(is_wanted=force or bool(unread.feedback))
    if model is None and unread.wake_ups:  # or they would wait for words that never come
        wakeups.tell(unread.wake_ups)
    turn.wants_words = force or bool(unread.alerts)
    if not (force or (model and unread)):
        if turn.plan.steps:
            if planning.is_held(turn.plan, turn.snapshot.policy.mode):
                return _overrule(turn, turn.snapshot, turn.plan) or Ending.WAITING
        else:
            if model and review.is_due():
                turn.run.trigger = Run.Trigger.REVIEW
                turn.review = review.agenda()
            if not turn.review:
                return _idle_ending(turn.snapshot, turn.plan)
    turn.observe()
    if model is None:
        _stand_in(turn, why_none, turn.plan)
        return Ending.PLANNER
    return _ask(turn, model)


def _idle_ending(snapshot: Snapshot, plan: Plan) -> Ending:
    if plan.blocked or plan.limited_by:
        return Ending.BLOCKED
    now = clock.now()
    snapshots = store.load_all(with_offers=False) if snapshot.siblings else [snapshot]
    if all(each.fleet_is_known(now) and each.known_demand(now) is not None for each in snapshots):
        return Ending.QUIET
    return Ending.BLIND


def _model_to_ask(*, is_wanted: bool) -> tuple[ChatModel | None, str]:
    """The model, or why there is none. Past the daily limit it is asked only if a person wants it."""
    model = configured_model()
    if model is None:
        alerts.resolve(AlertKind.MODEL_UNREACHABLE)
    if model is None or usage.tokens_left():
        alerts.resolve(AlertKind.TOKEN_LIMIT)
        return model, "No model is set"
    limit = Policy.current().tokens_per_day
    if limit:  # whoever has chosen 0 needs no alert
        text = (
            f"The model has used {usage.tokens_used():,} tokens in 24 hours, and tokens_per_day is {limit:,}. "
            "It still answers your messages, and the planner runs the fleet alone until there is room again."
        )
        alerts.raise_alert(Concern(kind=AlertKind.TOKEN_LIMIT, text=text))
    else:
        alerts.resolve(AlertKind.TOKEN_LIMIT)
    if is_wanted:
        return model, ""
    return None, "The model has reached tokens_per_day"


def _ask(turn: Turn, model: ChatModel) -> Ending:
    outcome = consult(turn, model)
    if turn.decision is Decision.APPLIED:
        return Ending.APPLIED
    if turn.run.model_failed and turn.decision is None:
        _stand_in(turn, "The model gave no usable answer", None)
        return Ending.FALLBACK
    snapshot, plan = turn.standing_plan()
    if not plan.steps or outcome.ending is loop.Ending.RESET:
        return Ending.ANSWERED
    if turn.decision is Decision.HELD:
        return _overrule(turn, snapshot, plan) or Ending.HELD
    _stand_in(turn, "The model neither applied the plan nor held it", plan)
    return Ending.FALLBACK


def _overrule(turn: Turn, snapshot: Snapshot, plan: Plan) -> Ending | None:
    """Applies a held plan that can't wait any longer. In observe mode nothing would come of that."""
    why = snapshot.policy.mode is not Mode.OBSERVE and planning.overdue(snapshot, plan)
    if not why:
        return None
    if not turn.opening_id:
        turn.observe()
    submitted = _stand_in(turn, f"{why} The model can't hold the plan any longer", plan)
    if any(action.status != Action.Status.REFUSED for action in submitted):
        text = f"The model held the plan, and the planner overruled it. {why} To prevent this, add a rule or pause."
        alerts.raise_alert(Concern(kind=AlertKind.HOLD_OVERRULED, text=text))
    return Ending.OVERRULED


def _stand_in(turn: Turn, because: str, agreed: Plan | None) -> list[Action]:
    """The planner acts in the model's place, and says so."""
    if Policy.current().mode == Mode.PAUSED:
        return []
    actor = turn.actor(ActorKind.PLANNER, turn.opening_id)
    try:
        applied = planning.plan_and_apply(actor, agreed, until=turn.applying_ends)
    except planning.Busy as error:
        turn.note(Speaker.PLANNER, f"{because}. {error}")
        return []
    if applied.held:
        result = "and the plan stays held"
    elif applied.plan.steps:
        result = STAND_INS[Mode(Policy.current().mode)]
    else:
        result = "and the plan changes nothing"
    if applied.steps_left:
        result += f", but no time was left for {applied.steps_left} of its steps"
    turn.note(Speaker.PLANNER, f"{because}, {result}.", applied.actions)
    return applied.actions


def _say_when_it_tries_again(run: Run, listener: Listener) -> None:
    at = news.put_off_until(threads.active_thread(clock.now()))
    if at:
        text = (
            "The model keeps failing before it has answered. Your message stays open, and is tried again from "
            f"{times.written(at, Policy.current().time_zone)}. To try at once, press Run now."
        )
        listener(threads.post_note(Speaker.SYSTEM, text, clock.now(), run_id=run.id))


def _publish(run: Run) -> None:
    if run.ending not in Run.SILENT:
        delivery.deliver_alerts()
    try:
        machine_report.write_report()
    except OSError as error:
        logger.warning("%s can't be written: %s", machine_report.FILE_NAME, error)


def _record(run: Run, snapshot: Snapshot, plan: Plan) -> None:
    run.mode = snapshot.policy.mode
    run.plan_reason = redact(plan.reason)
    if plan.steps and run.mode is Mode.OBSERVE:
        run.plan_reason += " In observe mode that is only recorded."
    run.plan = [
        {"kind": step.kind, "target": observation.target(snapshot, step), "reason": step.reason} for step in plan.steps
    ]
    run.save()


def rehearse() -> str:
    _look()
    snapshot, plan = planning.make_plan()
    lines = [observation.compose(threads.active_thread(clock.now()), snapshot, plan)]
    for step in plan.steps:
        with pools.use(step.pool):
            verdict = actions.judge(store.load(), replace(step, pool=""), Actor(kind=ActorKind.PLANNER))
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
