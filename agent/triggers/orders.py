"""The operation that a wake-up does when it comes: reading it, saying what it will do, and doing it."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.contrib.auth.models import User
from django.db.models import QuerySet

from agent.models import WakeUp
from agent.triggers import figures, occasions
from fleet import clock, pools, roles
from fleet.controls.validation import InvalidValues
from fleet.core.values.policy import Mode
from fleet.core.values.steps import ActorKind
from fleet.errors import FleetError, NotFound, Refused
from fleet.ledger import changes
from fleet.ledger.actors import Actor, new_request_id, person
from fleet.models import Change, Policy, Pool
from fleet.models.change import Interface
from fleet.models.policy import POOL_FIELDS
from fleet.operations import Operation, Outcome, decisions, find, perform, read
from fleet.operations.images import SwitchImage
from fleet.operations.instances import Ban, Resume, Start, Unban
from fleet.operations.steering import SetPolicy
from fleet.operations.undoing import TakeBack
from fleet.operations.whole_fleet import DestroyAll, DrainAll, GoBack, Pause, ResumeFleet, SetMode, TryOneWorker
from fleet.text import assignments, times
from fleet.text.redaction import redact

MAX_CHARS = 2000
NOT_LATER = {
    "add_wake_up": "Give its own time and conditions in `when`.",
    "restore_wake_up": "Set a new wake-up.",
    "rent": "The offer will be gone by then. To have more workers, add a floor rule.",
}
TIMES = ("starts_at", "ends_at")


def operation_of(then: str) -> Operation:
    """From words as the `do` command takes them, like `restart 123` or `ban machine_id=7`. Raises FleetError."""
    if len(then) > MAX_CHARS:
        raise FleetError(f"A wake-up's operation can have {MAX_CHARS:,} characters, and this has {len(then):,}.")
    if redact(then) != then:
        raise FleetError("The operation holds what looks like a secret, and everybody can read a wake-up.")
    try:
        name, *words = shlex.split(then)
    except ValueError:
        raise FleetError("Write the operation like `ban machine_id=7`, and close each quote.") from None
    kind = find(name)
    if kind.name in NOT_LATER:
        raise FleetError(f"A wake-up can't do {kind.name}. {NOT_LATER[kind.name]}")
    if words and "=" not in words[0] and kind.argument_names():
        words[0] = f"{kind.argument_names()[0]}={words[0]}"
    operation = read(kind.name, assignments.arguments(words))
    decisions.check_can_wait(operation)
    return operation


def written(name: str, arguments: Mapping[str, Any]) -> str:
    """Text that `operation_of` reads."""
    return " ".join([name, *(f"{key}={shlex.quote(_text(value))}" for key, value in arguments.items())])


def only_stops(wake_up: WakeUp) -> bool:
    return wake_up.then.partition(" ")[0] in (Pause.name, DrainAll.name, DestroyAll.name)


def takes_back(wake_up: WakeUp) -> bool:
    return wake_up.then.partition(" ")[0] == TakeBack.name


def role_for(then: str, until: str) -> str:
    operation = operation_of(then)
    if until and operation.inverse_role:
        return roles.highest(operation.needed_role(), operation.inverse_role)
    return operation.needed_role()


def give(wake_up: WakeUp, then: str, until: str) -> None:
    """Puts both into an unsaved wake-up. Raises FleetError."""
    if not then:
        if until:
            raise FleetError("`until` takes an operation back, and there is none. To end a wait, write it in `when`.")
        return
    operation = operation_of(then)
    arguments = operation.arguments
    for name in arguments.keys() & TIMES:
        arguments[name] = _pinned(wake_up, arguments[name], is_start=name == "starts_at")
    if operation.reason:
        arguments["reason"] = operation.reason
    wake_up.then = written(operation.name, arguments)
    if until:
        decisions.check_has_inverse(operation)
        ends, condition = _ends(until)
        for each in occasions.parts(condition)[0]:
            if each.instance_id:
                figures.worker_of(each.instance_id)
        wake_up.until = " or ".join(filter(None, [ends and _pinned(wake_up, ends), condition]))


def prospect(wake_up: WakeUp) -> str:
    """What its operation will do. Raises FleetError if that can never be done."""
    operation = operation_of(wake_up.then)
    try:
        effect = f"If it were done now: {operation.full_title()}. {operation.describe()}"
    except (InvalidValues, NotFound):
        raise
    except FleetError as error:
        effect = f"{operation.help()} Now it would do nothing: {error}"
    sentences = [f"With no further click, {wake_up.then} is done {wake_up.when}.", effect]
    if wake_up.until:
        sentences.append(f"It is taken back at this time or figure: {wake_up.until}.")
        if not _ends(wake_up.until)[0]:
            sentences.append("If that never comes, it is taken back after a year.")
    if Pool.several() and (wake_up.conditions or _ends(wake_up.until)[1]):
        sentences.append(f"Figures of the queue and of jobs are those of pool {wake_up.pool or pools.DEFAULT} alone.")
    return " ".join([*sentences, "You get a message."])


def carry_out(wake_up: WakeUp) -> tuple[str, list[WakeUp]]:
    """Returns what happened, and the unsaved wake-ups that wait to take it back."""
    reason = f"{wake_up} came, {wake_up.when}."
    actor = replace(person(wake_up.author), via=Interface.AUTOMATIC, reason=reason, request_id=new_request_id())
    ends, condition = _ends(wake_up.until)
    try:
        with pools.use(""):
            operation = operation_of(wake_up.then)
            _check_not_overruled(wake_up, operation)
            _check_author_still_may(wake_up, operation)
        until = _end_time(operation, ends, condition)
    except FleetError as error:
        return f"This was not done: {wake_up.then}. {error}", []
    made = Change.objects.filter(request_id=actor.request_id)
    try:
        with pools.use(""):
            outcome = str(_perform(operation, actor))
    except FleetError as error:
        outcome = f"This was not done: {wake_up.then}. {error}"
        if made.filter(action=None).exists():  # drain_all pauses even if a release is refused
            outcome = f"This was done only in part: {wake_up.then}. {error}"
    if until is None:
        return outcome, []
    temporary = changes.to_take_back(made, operation.name)
    for change in temporary:
        changes.set_end(change, until)
    if not condition:
        return outcome, []
    _retire_needless_takers_back()
    last = _own_end(operation, until)
    return outcome, [_taking_back(wake_up, change, condition, last) for change in temporary]


def _check_author_still_may(wake_up: WakeUp, operation: Operation) -> None:
    """A stop, and the end of a temporary change, are done whoever asked for them."""
    user = User.objects.filter(username=wake_up.author).first()
    if user and not (only_stops(wake_up) or isinstance(operation, TakeBack)):
        replace(person(wake_up.author), role=roles.of(user)).require(operation.needed_role())


def _perform(operation: Operation, actor: Actor) -> Outcome:
    if isinstance(operation, TakeBack):
        return operation.end(actor)
    return perform(operation, actor, confirmed=True)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    if value is None:
        return ""
    return str(value)


def _ends(until: str) -> tuple[str, str]:
    """The time and the condition of "monday 08:00 or pending > 500". Either may be empty."""
    timed = []
    conditional = []
    for part in filter(None, " ".join(until.split()).split(" or ")):
        conditions, _, rest = occasions.parts(part)
        if not conditions:
            timed.append(part)
        elif rest:
            raise FleetError("Write `until` as a time, a condition, or both like 08:00 or pending > 500.")
        else:
            conditional.append(part)
    if len(timed) > 1 or len(conditional) > 1:
        raise FleetError("`until` takes one time and one condition, like 08:00 or pending > 500.")
    return "".join(timed), "".join(conditional)


def _pinned(wake_up: WakeUp, text: str, *, is_start: bool = False) -> str:
    """Read after midnight, "tomorrow 07:00" would be a day late. A length still counts from when the wake-up comes."""
    zone = Policy.current().time_zone
    now = clock.now()
    first = wake_up.next_at or wake_up.starts_at or now
    at = times.moment(text, zone, now)
    if wake_up.repeats or times.length_of(text.casefold()) is not None or text.casefold() == "now":
        return text
    if is_start and at == first:
        return "now"
    if at <= first:
        at = times.moment(text, zone, first)  # at 15:00, "from 22:00 until 17:00" means tomorrow's
    if at <= first:
        raise FleetError(f"{text[:60]!r} is not after the time of the wake-up.")
    return times.written(at, zone)


def _end_time(operation: Operation, ends: str, condition: str) -> datetime | None:
    """One that waits only for a figure gets a far end too, since the log knows a temporary change by its end."""
    if not (ends or condition):
        return None
    if not ends:
        return clock.now() + occasions.LATEST
    until = times.moment(ends, Policy.current().time_zone, clock.now())
    if until <= clock.now():
        raise Refused(f"It was to be taken back at {ends}, which has passed.")
    if isinstance(operation, Pause) and Policy.current().mode == Mode.PAUSED:
        pause = _last_change_of("mode", Change.objects.all())
        if pause and pause.until and pause.until - pause.at < occasions.LATEST / 2:  # it isn't a far end
            return max(until, pause.until)  # a nightly stop must not cut short a person's pause until Monday
    return until


def _own_end(operation: Operation, until: datetime) -> datetime:
    """A rule that has run out needs no taking back."""
    if "ends_at" not in operation.arguments:
        return until
    return min(until, times.moment(operation.arguments["ends_at"], Policy.current().time_zone, clock.now()))


def _check_not_overruled(wake_up: WakeUp, operation: Operation) -> None:
    """A resume that was set last night must not end the emergency stop of this morning."""
    since = _changes_since(wake_up)
    latest: dict[str, Change | None] = {}
    with pools.use(operation.acts_in()):
        for field in _fields_of(operation):
            latest[field] = _last_change_of(field, since)
    if isinstance(operation, Ban | Unban):
        subject = f"machine {operation.machine_id}"
        latest[subject] = since.filter(subject=subject, actor=ActorKind.PERSON).first()
    for name, last in latest.items():
        if last and last.via != Interface.AUTOMATIC:
            advice = "If it should still be done, cancel the wake-up and set a new one."
            raise Refused(f"{last.author} has changed {name} since the wake-up was set. {advice}")


def _fields_of(operation: Operation) -> list[str]:
    """Those of Policy, of which a person's later change calls it off."""
    if isinstance(operation, SetPolicy):
        return list(operation.values)
    if isinstance(operation, SetMode) and operation.mode != Mode.PAUSED:
        return list(operation.arguments)
    if isinstance(operation, SwitchImage | GoBack):
        return ["image"]
    if isinstance(operation, ResumeFleet | TryOneWorker | Resume | Start) and Policy.current().mode == Mode.PAUSED:
        return ["mode"]
    return []


def _changes_since(wake_up: WakeUp) -> QuerySet[Change]:
    """Without the rest of its own request: in "pause now and resume at six", either card may be accepted first."""
    since = Change.objects.filter(at__gt=wake_up.created_at)
    setting = Change.objects.filter(subject=f"wake-up {wake_up.id}", operation="add_wake_up").first()
    if setting and setting.approval and setting.approval.run_id:
        return since.exclude(approval__run_id=setting.approval.run_id)
    if setting and setting.request_id:
        return since.exclude(request_id=setting.request_id)
    return since


def _last_change_of(field: str, among: QuerySet[Change]) -> Change | None:
    """In the current pool, where each has its own."""
    for change in among.filter(subject="policy", details__before__has_key=field).iterator():
        if field not in POOL_FIELDS or (change.pool or pools.DEFAULT) == pools.current():
            return change
    return None


def _taking_back(wake_up: WakeUp, change: Change, condition: str, until: datetime) -> WakeUp:
    new = occasions.read(condition, wake_up.zone, clock.now())
    new.then = written(TakeBack.name, {"change_id": change.id})
    new.about = f"The end of what {str(wake_up).lower()} did"
    new.ends_at = until
    new.pool = wake_up.pool
    new.author = wake_up.author
    new.created_at = clock.now()
    return new


def _retire_needless_takers_back() -> None:
    """Or a schedule would add one each time, until there is no room for a person's wake-up."""
    for each in WakeUp.objects.active().filter(waits=True, then__startswith=TakeBack.name):
        change = Change.objects.filter(id=operation_of(each.then).arguments["change_id"]).first()
        if change is None or changes.left_to_end(change) is None:
            WakeUp.objects.active().filter(id=each.id).update(status=WakeUp.Status.DONE)
