"""The short message that opens a run. Unknown is written as unknown, never as zero or false."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import zip_longest
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.conf import settings
from django.db.models import Q

from agent.llm.text import fitted, fitting
from agent.models import Run, WakeUp
from agent.triggers import news, wakeups
from conversation import threads
from conversation.models import Kind, Thread
from conversation.tokens import clipped
from fleet import clock
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind, Plan, Step, StepKind
from fleet.core.values.words import plural
from fleet.core.values.worker import Phase
from fleet.models import Action, Alert, Instance
from fleet.reports import status_text
from fleet.reports.status import Status, status
from fleet.text import untrusted
from fleet.text.redaction import redact

MODES = {
    Mode.OBSERVE: "steps are only recorded",
    Mode.APPROVE: "steps wait for a person's click",
    Mode.AUTO: "steps are carried out",
    Mode.PAUSED: "you can answer and propose, and only people rent or release",
}
CHANGES = {
    Phase.WORKING: "Instances that began to work",
    Phase.OUTBID: "Instances outbid",
    Phase.GONE: "Instances gone",
}
# A small model otherwise answers from the observation alone, and makes up what isn't in it.
FEEDBACK_FOLLOWS = "An operator's message follows. If it needs a tool, call that tool first, and then answer."
SENTENCE_END = re.compile(r"(?<=\.) ")
FIRST_LOOK_BACK = timedelta(hours=1)
LINE_CHARS = 240
MOST_ROWS = 200
MOST_WAKE_UPS = 3  # the next run has the others
ALERT_TOKENS = 400
HISTORY_TOKENS = 350
PLAN_TOKENS = 650


class Observation(NamedTuple):
    text: str
    alert_ids: list[int]  # the alerts that it shows; those that didn't fit stay new, for the next run
    gist: str  # the one line that stands for it in later runs
    wake_up_ids: list[int]


def compose(thread: Thread, snapshot: Snapshot, plan: Plan) -> str:
    return observe(thread, snapshot, plan).text


def observe(thread: Thread, snapshot: Snapshot, plan: Plan, review: Sequence[str] = ()) -> Observation:
    current = status(snapshot)
    # New ones first, so that old ones can't crowd them out.
    still_open = Alert.objects.open().exclude(kind__in=wakeups.ALERTS).worst_first()
    alerts = sorted(still_open, key=lambda alert: alert.observed_at is not None)
    shown = fitting(map(alert_line, alerts), ALERT_TOKENS)
    due = list(WakeUp.objects.untold().order_by("woke_at", "id")[:MOST_WAKE_UPS])
    lines = [
        *state_lines(snapshot, current),
        *fitted(shown, ALERT_TOKENS, more="And {} more alerts.", total=len(alerts)),
        *_unanswered(thread),
        *(f"A wake-up is due. {wake_up.news}" for wake_up in due),
    ]
    if due and not settings.ALERT_URLS:
        lines.append("Give the operators this news. No alert channel is set, so it shows only on the site.")
    elif due:
        lines.append("Your reply goes to the operators' alert channels, so give them this news.")
    lines += fitted(list(_since_last(thread)), HISTORY_TOKENS)
    lines += fitted(plan_lines(snapshot, plan), PLAN_TOKENS, more="And {} more steps.")
    lines += review
    if threads.unread_feedback(thread).exists():
        lines.append(FEEDBACK_FOLLOWS)
    alerts = alerts[: len(shown)]
    gist = " ".join([*(f"{wake_up} was due." for wake_up in due), _gist(current, alerts, plan)])
    if review:
        gist = f"The daily review. {gist}"
    return Observation(redact("\n".join(lines)), [each.id for each in alerts], redact(gist), [each.id for each in due])


def state_lines(snapshot: Snapshot, current: Status) -> list[str]:
    mode = f"Mode: {current.mode} ({MODES[current.mode]})."
    if current.approvals_waiting:
        mode += f" Waiting for a click: {current.approvals_waiting}."
    local_time = clock.now().astimezone(ZoneInfo(snapshot.policy.time_zone))
    return [
        mode,
        f"The operator's time: {local_time:%a %Y-%m-%d %H:%M (UTC%z)}.",
        *(untrusted.line(line, 2 * LINE_CHARS) for line in status_text.lines(current)),
    ]


def alert_line(alert: Alert) -> str:
    text = clipped(untrusted.line(alert.text, LINE_CHARS), ALERT_TOKENS // 3)
    label = "Alert" if alert.observed_at else "New alert"
    return f"{label} ({alert.severity}): {text} (alert_id {alert.id})"


def _gist(current: Status, alerts: list[Alert], plan: Plan) -> str:
    state = f"{status_text.figure(current.demand.pending)} pending, {plural(current.fleet.instances, 'instance')}."
    if current.pools:
        state = f"{plural(len(current.pools), 'pool')}, {plural(current.fleet.instances, 'instance')}."
    new = ", ".join(dict.fromkeys(str(alert) for alert in alerts if not alert.observed_at))
    steps = ", ".join(f"{kind} {count}" for kind, count in Counter(step.kind for step in plan.steps).items())
    if new:
        state += f" New alerts: {new}."
    if not steps:
        return untrusted.line(f"{state} Plan: no change.", LINE_CHARS)
    return untrusted.line(f"{state} Plan: {steps}. {plan.reason}", LINE_CHARS)


def _unanswered(thread: Thread) -> Iterator[str]:
    waiting = news.unanswered(thread)
    if waiting:
        since = f"{waiting[-1].created_at:%a %H:%M}"
        yield (
            f"A run failed before you had answered what the operators wrote from {since} on. Their messages follow "
            "again. Do what you haven't done yet, and answer them."
        )


def _since_last(thread: Thread) -> Iterator[str]:
    opening = thread.messages.filter(kind=Kind.OBSERVATION).order_by("-id").first()
    if opening and opening.run_id:
        last = Run.objects.filter(id=opening.run_id).first()
    else:
        last = None
    since = last.started_at if last else clock.now() - FIRST_LOOK_BACK
    if last:
        quiet = Run.objects.filter(id__gt=last.id, ending__in=Run.SILENT).count()
        if quiet:
            yield f"Runs that didn't need you since the last observation: {quiet}."
    yield from _instances(since)
    yield from _actions(since, last)


def _instances(since: datetime) -> Iterator[str]:
    changed = Instance.objects.managed().filter(phase_since__gt=since, instance_id__isnull=False)
    for phase, title in CHANGES.items():
        rows = changed.filter(phase=phase).order_by("-phase_since").values_list("instance_id", "fault")[:MOST_ROWS]
        named = [f"{number} ({fault.replace('_', ' ')})" if fault else str(number) for number, fault in rows]
        if named:
            yield untrusted.line(f"{title} since the last observation: {', '.join(named)}.", LINE_CHARS * 2 // 3)


def _actions(since: datetime, last: Run | None) -> Iterator[str]:
    known = Q(kind=StepKind.DESTROY, actor=ActorKind.WATCH, status=Action.Status.DONE)  # listed as gone
    if last and last.ended_at:
        known |= Q(run_id=last.id, updated_at__lte=last.ended_at)  # in the thread, as that run's results
    changed = Action.objects.filter(updated_at__gte=since).exclude(known).select_related("instance")
    for action in changed.order_by("-updated_at", "-id")[:MOST_ROWS]:
        if action.actor in (ActorKind.WATCH, ActorKind.PERSON):
            why = f" {action.reason}"
        else:
            why = ""
        who = action.author or f"the {action.actor}"
        yield untrusted.line(f"By {who}: {action.summary}{why}", LINE_CHARS)


def plan_lines(snapshot: Snapshot, plan: Plan) -> list[str]:
    if snapshot.siblings:  # the busy pools' reasons come first, and many quiet ones must not crowd out the steps
        plan = replace(plan, reason=clipped(plan.reason, PLAN_TOKENS // 2))
    if not plan.steps:
        return [f"Plan: no change. {plan.reason}"]
    lines = [f"Plan: {plan.reason}"]
    in_the_plan = set(SENTENCE_END.split(plan.reason))  # most steps begin by repeating one of these
    for step in _in_turns(plan):
        own = [sentence for sentence in SENTENCE_END.split(step.reason) if sentence not in in_the_plan]
        lines.append(f"- {step.kind} {target(snapshot, step)}: {' '.join(own)}".removesuffix(": "))
    return lines


def _in_turns(plan: Plan) -> list[Step]:
    """Each pool's first step comes before any pool's second, since a long list is cut short."""
    by_pool: dict[str, list[Step]] = {}
    for step in plan.steps:
        by_pool.setdefault(step.pool, []).append(step)
    return [step for turn in zip_longest(*by_pool.values()) for step in turn if step]


def target(snapshot: Snapshot, step: Step) -> str:
    if step.pool:
        own = next(each for each in (snapshot, *snapshot.siblings) if each.pool == step.pool)
        return f"{target(own, replace(step, pool=''))} in pool {step.pool}"
    if step.quote:
        return f"offer {step.quote.id}"
    worker = snapshot.worker(step.label)
    if worker:
        return worker.title.lower()
    return step.label
