"""Reads workers' logs, and has the model diagnose one whose log shows new errors, within a daily budget of tokens."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import F, QuerySet, Sum

from agent.diagnosis import comparison, records, verdicts
from agent.diagnosis.comparison import Errors, errors_in
from agent.diagnosis.examination import LOG_LINES
from agent.llm import usage
from agent.llm.client import MAX_REPLY_TOKENS, ChatModel, configured_model
from agent.llm.loop import Outcome
from agent.models import LogReading, RequestedDiagnosis
from agent.triggers.queueing import queue_task
from conversation import threads
from conversation.models import Speaker, Thread
from fleet import alerts, clock, pools, store
from fleet.account import connections
from fleet.alerts import delivery
from fleet.core.rules import keeping
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.core.values.market import RentalStatus
from fleet.core.values.policy import Mode
from fleet.core.values.steps import ActorKind
from fleet.core.values.worker import ACTIVE, Phase
from fleet.errors import FleetError
from fleet.ledger import replacing
from fleet.ledger.actors import Actor
from fleet.models import Action, Instance, LogLine, Policy
from fleet.store import leases
from fleet.text.redaction import redact

logger = logging.getLogger(__name__)

LEASE = "log reading"
READ_BOOTING_EVERY = timedelta(minutes=3)
READ_WORKING_EVERY = timedelta(minutes=15)
READING_TIME = timedelta(seconds=20)  # of one pass; in a large fleet, the logs that were read longest ago go first
PUSHED_LATELY = timedelta(minutes=6)
MOST_PUSHED = 5000
# So that one talkative host can't spend what is meant for all of them.
MOST_FOR_ONE_A_DAY = 3
MOST_TOKENS = 20_000  # for one diagnosis
LEAST_TOKENS = 7000
KINDS_KEPT = 200


def queue_reading() -> None:
    """From the minute's task, which must not wait for hosts or for the model."""
    if _tokens_left() and not leases.is_held(LEASE) and (_patients().exists() or comparison.due()):
        queue_task("agent.tasks.read_logs")


def read_logs() -> None:
    model = configured_model()
    if not (model and _tokens_left()):
        return
    deadline = clock.now() + timedelta(seconds=settings.LLM_RUN_SECONDS)
    with leases.held(LEASE, verdicts.LEASE_DURATION) as lease:
        if lease is None:
            return
        failing = comparison.due()
        if failing:
            with pools.use(failing[0].pool):
                _compare(failing, model)
        spared = comparison.blamed_on_the_image()
        for instance, errors in _suspects():
            if instance.pk in spared:
                continue
            seconds = min(verdicts.SECONDS, (deadline - clock.now()).total_seconds())
            if seconds < verdicts.SECONDS / 2 or not _tokens_left():
                return  # its errors stay new
            thread, verdict = _diagnose(instance, errors, model, seconds)
            if records.is_sick(verdict):
                _replace(instance, thread, Actor(kind=ActorKind.MODEL, lease=lease))


def _tokens_left() -> int:
    """0 if there is no model to spend them, or too few for a diagnosis."""
    if not settings.LLM_MODEL:
        return 0
    policy = Policy.current()
    if policy.mode == Mode.PAUSED:
        return 0
    spent = _unasked().aggregate(tokens=Sum(F("prompt_tokens") + F("completion_tokens"), default=0))["tokens"]
    left: int = min(policy.diagnosis_tokens_per_day - spent, usage.tokens_left())
    if left >= LEAST_TOKENS:
        return left
    return 0


def _unasked() -> QuerySet[RequestedDiagnosis]:
    now = clock.now()
    day = timedelta(days=1)
    return RequestedDiagnosis.objects.filter(started_at__range=(now - day, now + day), woken_by__isnull=False)


def _patients() -> QuerySet[Instance]:
    """A container that isn't running has no log yet, and the rules remove a worker whose fault they have found."""
    running = Instance.objects.live().managed().filter(phase__in=ACTIVE, status=RentalStatus.RUNNING, fault="")
    return running.exclude(log_reading__found_sick=True)


def _suspects() -> list[tuple[Instance, Errors]]:
    snapshot = store.load_account()
    now = clock.now()
    ours = {each.label for each in snapshot.workers if not (each.unmatched or keeping(snapshot, each, now))}
    patients = [instance for instance in _patients() if instance.label in ours]
    LogReading.objects.bulk_create([LogReading(instance=instance) for instance in patients], ignore_conflicts=True)
    readings = LogReading.objects.in_bulk([instance.pk for instance in patients])
    lines = _pushed_lately(now)
    due = [instance for instance in patients if _is_due(instance, readings[instance.pk], now)]
    for instance in sorted(due, key=lambda each: readings[each.pk].read_at or each.requested_at):
        if clock.now() - now < READING_TIME:
            lines[instance.pk] += _fetch(instance)
    found = {instance: errors_in(lines[instance.pk]) for instance in patients}
    for instance, errors in found.items():
        reading = readings[instance.pk]
        fresh = [kind for kind in errors if kind not in reading.shown]
        if fresh:
            reading.shown = [*reading.shown, *fresh][-KINDS_KEPT:]
            reading.save(update_fields=["shown"])
    by_pool: defaultdict[str, dict[int, LogReading]] = defaultdict(dict)  # since each pool has its own image
    for instance in patients:
        by_pool[instance.pool][instance.pk] = readings[instance.pk]
    new = {
        instance: {kind: line for kind, line in errors.items() if _is_new(kind, instance, by_pool[instance.pool])}
        for instance, errors in found.items()
    }
    return [
        (instance, errors)
        for instance, errors in new.items()
        if errors and _unasked().filter(woken_by=instance.pk).count() < MOST_FOR_ONE_A_DAY
    ]


def _is_due(instance: Instance, reading: LogReading, now: datetime) -> bool:
    if instance.phase == Phase.WORKING:
        every = READ_WORKING_EVERY
    else:
        every = READ_BOOTING_EVERY
    return reading.read_at is None or abs(now - reading.read_at) >= every


def _is_new(kind: int, instance: Instance, readings: dict[int, LogReading]) -> bool:
    """A line that most workers show comes from our image, and another host would show it too."""
    if kind in readings[instance.pk].judged:
        return False
    showing = sum(kind in reading.shown for reading in readings.values())
    return showing < 3 or 2 * showing <= len(readings)


def _pushed_lately(now: datetime) -> defaultdict[int, list[str]]:
    lines = defaultdict(list)
    newest = LogLine.objects.filter(at__gt=now - PUSHED_LATELY).order_by("-at", "-id")[:MOST_PUSHED]
    for instance_pk, text in reversed(newest.values_list("instance", "text")):
        lines[instance_pk].append(text)
    return lines


def _fetch(instance: Instance) -> list[str]:
    LogReading.objects.filter(instance=instance).update(read_at=clock.now())
    pushed = list(instance.log_lines.order_by("-id").values_list("text", flat=True)[:LOG_LINES])[::-1]
    try:
        return [*pushed, *connections.vast().logs(instance.instance_id or 0, LOG_LINES).splitlines()]
    except FleetError as error:
        logger.info("%s", error)
        return pushed


@contextmanager
def _booked(thread: Thread, instance: Instance) -> Iterator[tuple[int, Outcome]]:
    """Yields the tokens that the prompts may take. They are booked first, so that a killed process can't overspend."""
    tokens = min(_tokens_left(), MOST_TOKENS)
    used = Outcome()
    use = RequestedDiagnosis.objects.create(
        thread=thread, started_at=clock.now(), woken_by=instance.pk, prompt_tokens=tokens, completion_tokens=0
    )
    try:
        yield tokens - MAX_REPLY_TOKENS, used
    finally:
        use.prompt_tokens = used.prompt_tokens
        use.completion_tokens = used.completion_tokens
        use.save()


def _compare(failing: list[Instance], model: ChatModel) -> None:
    thread = comparison.begin(failing)
    with _booked(thread, failing[0]) as (tokens, used):
        cause, _ = comparison.compare(thread, failing, model, verdicts.SECONDS / 2, used, tokens=tokens)
    if cause is None:
        return
    text = comparison.finding(failing, cause)
    threads.post_note(Speaker.PLANNER, text, clock.now(), refs={"threads": [thread.id]})
    if cause is comparison.Cause.IMAGE:
        alerts.raise_alert(Concern(kind=AlertKind.FROM_MODEL, text=text, subject=f"image {failing[0].version}"))
        delivery.deliver_alerts()


def _diagnose(instance: Instance, errors: Errors, model: ChatModel, seconds: float) -> tuple[Thread, str]:
    thread = verdicts.begin(instance, "The worker's log shows new error lines.")
    with _booked(thread, instance) as (tokens, used):
        verdict = verdicts.examine(thread, instance, model, seconds, used, tokens=tokens, errors=list(errors.values()))
    if verdict:
        reading = LogReading.objects.get(instance=instance)
        reading.judged = [*reading.judged, *errors][-2 * KINDS_KEPT :]
        reading.save(update_fields=["judged"])
    return thread, verdict


def _replace(instance: Instance, thread: Thread, actor: Actor) -> None:
    """In our own words only, so that nothing that the host wrote reaches the conversation or an alert."""
    records.record_sickness(instance)
    reason = f"The model read new errors in the log of {str(instance).lower()}, and found it sick."
    actions = replacing.replace(instance, actor, reason)
    refs = {"threads": [thread.id], "instances": [instance.pk], "actions": [action.id for action in actions]}
    text = "\n".join([reason, *(action.summary for action in actions)])
    threads.post_note(Speaker.PLANNER, redact(text), clock.now(), refs=refs)
    if actions[-1].status in Action.IN_VAIN:
        text = f"{reason} The instance could not be replaced, so you are still paying for it. {actions[-1].summary}"
        alerts.raise_alert(Concern(kind=AlertKind.FROM_MODEL, text=text, subject=instance.label))
        delivery.deliver_alerts()
