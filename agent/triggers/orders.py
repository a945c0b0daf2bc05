"""The operation that a wake-up does when it comes: reading it, saying what it will do, and doing it."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from agent.models import WakeUp
from agent.triggers import occasions
from fleet import clock, pools, roles
from fleet.controls.validation import InvalidValues
from fleet.errors import FleetError, NotFound, Refused
from fleet.ledger import changes
from fleet.ledger.actors import new_request_id, person
from fleet.models import Change, Policy
from fleet.models.change import Interface
from fleet.operations import Operation, decisions, find, perform, read
from fleet.operations.steering import SetPolicy
from fleet.operations.whole_fleet import DestroyAll, DrainAll, Pause, ResumeFleet, SetMode
from fleet.text import assignments, times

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
    return shlex.split(wake_up.then)[0] in (Pause.name, DrainAll.name, DestroyAll.name)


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
        arguments[name] = _pinned(wake_up, arguments[name])
    wake_up.then = written(operation.name, arguments)
    if until:
        decisions.check_has_inverse(operation)
        ends, condition = _ends(until)
        wake_up.until = " or ".join(filter(None, [ends and _pinned(wake_up, ends), condition]))


def prospect(wake_up: WakeUp) -> str:
    """What its operation will do. Raises FleetError if that can never be done."""
    operation = operation_of(wake_up.then)
    try:
        effect = f"As things are now: {operation.full_title()}. {operation.describe()}"
    except (InvalidValues, NotFound):
        raise
    except FleetError as error:
        effect = f"{operation.help()} Now it would do nothing: {error}"
    sentences = [f"With no further click, {wake_up.then} is done {wake_up.when}.", effect]
    if wake_up.until:
        sentences.append(f"It is taken back at this time or figure: {wake_up.until}.")
    return " ".join([*sentences, "You get a message."])


def carry_out(wake_up: WakeUp) -> tuple[str, list[WakeUp]]:
    """Returns what happened, and the unsaved wake-ups that wait to take it back."""
    reason = f"{wake_up} came, {wake_up.when}."
    actor = replace(person(wake_up.author), via=Interface.AUTOMATIC, reason=reason, request_id=new_request_id())
    ends, condition = _ends(wake_up.until)
    try:
        with pools.use(""):
            operation = operation_of(wake_up.then)
            until = _end_time(ends)
            _check_not_overruled(wake_up, operation)
            outcome = perform(operation, actor, confirmed=True)
    except FleetError as error:
        return f"This was not done: {wake_up.then}. {error}", []
    made = changes.to_take_back(Change.objects.filter(request_id=actor.request_id), operation.name)
    if until:
        for change in made:
            changes.set_end(change, until)
    if condition:
        return str(outcome), [_taking_back(wake_up, change, condition, until) for change in made]
    return str(outcome), []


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


def _pinned(wake_up: WakeUp, text: str) -> str:
    """Read after midnight, "tomorrow 07:00" would be a day late. A length still counts from when the wake-up comes."""
    zone = Policy.current().time_zone
    now = clock.now()
    first = wake_up.next_at or wake_up.starts_at or now
    at = times.moment(text, zone, now)
    if wake_up.repeats or times.length_of(text.casefold()) is not None or text.casefold() == "now":
        return text
    if at <= first:
        at = times.moment(text, zone, first)  # at 15:00, "from 22:00 until 17:00" means tomorrow's
    if at <= first:
        raise FleetError(f"{text[:60]!r} is not after the time of the wake-up.")
    return times.written(at, zone)


def _end_time(ends: str) -> datetime | None:
    if not ends:
        return None
    until = times.moment(ends, Policy.current().time_zone, clock.now())
    if until <= clock.now():
        raise Refused(f"It was to be taken back at {ends}, which has passed.")
    return until


def _check_not_overruled(wake_up: WakeUp, operation: Operation) -> None:
    """A resume that was set last night must not end the emergency stop of this morning."""
    if isinstance(operation, SetPolicy):
        fields = list(operation.values)
    elif isinstance(operation, SetMode | ResumeFleet):
        fields = ["mode"]
    else:
        return
    since = Change.objects.filter(subject="policy", at__gt=wake_up.created_at)
    for field in fields:
        last = since.filter(details__before__has_key=field).first()
        if last and last.via != Interface.AUTOMATIC:
            raise Refused(f"{last.author} has changed {field} since the wake-up was set.")


def _taking_back(wake_up: WakeUp, change: Change, condition: str, until: datetime | None) -> WakeUp:
    new = occasions.read(condition, wake_up.zone, clock.now())
    new.then = written("take_back", {"change_id": change.id})
    new.about = f"The end of what {str(wake_up).lower()} did"
    new.ends_at = until or wake_up.next_at
    new.pool = wake_up.pool
    new.author = wake_up.author
    new.created_at = clock.now()
    return new
