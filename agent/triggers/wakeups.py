"""Wake-ups: setting and cancelling them, noticing that one is due, and telling the person with or without a model."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from django.conf import settings
from django.db import transaction

from agent.models import MAX_ABOUT_CHARS, Run, WakeUp
from agent.triggers import digest, figures, occasions, orders
from agent.triggers.queueing import RUN_LEASE_DURATION, queue_run
from conversation import threads
from conversation.models import Speaker
from fleet import alerts, clock, pools, store
from fleet.alerts import delivery
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.policy import Mode
from fleet.errors import FleetError, NotFound
from fleet.models import Alert, Policy
from fleet.reports import outcomes, status_text
from fleet.reports.status import Status, status
from fleet.text import untrusted
from fleet.text.redaction import redact

MOST_ACTIVE = 10
MOST_A_DAY = 48
IDENTIFYING = ("when", "about", "digest", "then", "until", "pool")  # two that agree in these are the same wake-up
CUT_SHORT = "… The conversation has the rest."
ALERTS = (AlertKind.WAKE_UP, AlertKind.DIGEST)
# Long enough for a run under way to end and for the next to answer.
WAIT_FOR_MODEL = 2 * RUN_LEASE_DURATION
LATEST_OPERATION = timedelta(hours=1)  # after its time. By then the fleet may be quite another.

Readings = dict[figures.Condition, float | None]


def unsaved(when: str, about: str = "", *, with_digest: bool = False, then: str = "", until: str = "") -> WakeUp:
    """Raises FleetError."""
    now = clock.now()
    about = " ".join(redact(about).split())
    problem = ""
    if len(about) > MAX_ABOUT_CHARS:
        problem = f"A wake-up's subject can have {MAX_ABOUT_CHARS} characters, and this one has {len(about):,}."
    elif not (about or with_digest or then):
        problem = "Say what the wake-up is about, or ask for the digest."
    try:
        new = occasions.read(when, Policy.current().time_zone, now)
    except FleetError as error:
        raise FleetError(f"{error} {problem}".strip()) from None
    if problem:
        raise FleetError(problem)
    new.about = about
    new.pool = pools.chosen()
    new.digest = with_digest
    new.created_at = now
    orders.give(new, then, until)
    # Nobody wants a message about what they can see. An order that is due is carried out.
    if _holds_now(new) and new.waits and not (then or new.starts_at):
        new.armed = False
    return new


def add(when: str, about: str, author: str, *, with_digest: bool = False, then: str = "", until: str = "") -> WakeUp:
    """The model's `author` is empty. An active wake-up that says the same is returned instead. Raises FleetError."""
    new = unsaved(when, about, with_digest=with_digest, then=then, until=until)
    new.author = author
    with store.locked():
        same = {name: getattr(new, name) for name in IDENTIFYING}
        twin = WakeUp.objects.active().filter(**same).first()
        if twin:
            return twin
        _check_room(new)
        new.save()
        if author:
            _note(f"{author} set a wake-up {new.when}.", wake_ups=[new.id])
    return new


def cancel(wake_up_id: int, by: str) -> WakeUp:
    """The model's `by` is empty. Raises FleetError."""
    wake_up = find(wake_up_id)
    cancelled = {"status": WakeUp.Status.CANCELLED, "cancelled_by": by or "the model", "next_at": None}
    if not WakeUp.objects.active().filter(id=wake_up.id).update(**cancelled):
        raise FleetError(f"{wake_up} is already {find(wake_up_id).status}.")
    if by:
        _note(f"{by} cancelled {str(wake_up).lower()}.")
    return find(wake_up_id)


def restore(wake_up_id: int) -> WakeUp:
    """Sets a cancelled one again. Raises FleetError."""
    wake_up = find(wake_up_id)
    if wake_up.status != WakeUp.Status.CANCELLED:
        raise FleetError(f"{wake_up} is {wake_up.status}, not cancelled.")
    if wake_up.repeats:
        wake_up.next_at = occasions.following(wake_up, clock.now())
    elif not wake_up.waits:
        raise FleetError(f"{wake_up} was for one time, {wake_up.when}. Add a new one.")
    wake_up.crossed_at = None
    _check_room(wake_up)
    wake_up.status = WakeUp.Status.ACTIVE
    wake_up.cancelled_by = ""
    wake_up.save()
    return wake_up


def skip_past() -> list[WakeUp]:
    """After a restore, which has forgotten what was sent since the backup. Returns those that are dropped for good."""
    now = clock.now()
    WakeUp.objects.untold().update(news="", owes_operation=False)
    # A figure that is past its value must come back and cross it again, unless a stop or a change's end waits for it.
    for wake_up in WakeUp.objects.active().filter(waits=True):
        wake_up.armed = orders.only_stops(wake_up) or orders.takes_back(wake_up)
        wake_up.crossed_at = None
        wake_up.save()
    dropped = []
    for wake_up in WakeUp.objects.active().filter(next_at__lte=now).order_by("id"):
        _has_come(wake_up, now)
        if not wake_up.repeats:
            wake_up.status = WakeUp.Status.DONE
            dropped.append(wake_up)
        wake_up.save()
    Alert.objects.filter(kind__in=ALERTS).update(deliver_at=None)
    return dropped


def find(wake_up_id: int) -> WakeUp:
    wake_up = WakeUp.objects.filter(id=wake_up_id).first()
    if wake_up:
        return wake_up
    raise NotFound(f"There is no wake-up {wake_up_id}.")


def line(wake_up: WakeUp, characters: int = MAX_ABOUT_CHARS) -> str:
    where = wake_up.pool and f" in pool {wake_up.pool}"
    then = wake_up.then and f", then {untrusted.line(wake_up.then, MAX_ABOUT_CHARS)}"
    until = wake_up.until and f" until {wake_up.until}"
    if then and not (wake_up.about or wake_up.digest):
        return f"{wake_up}, {wake_up.when}{where}{then}{until}"
    return f'{wake_up}, {wake_up.when}{where}{then}{until}: "{untrusted.line(wake_up.subject, characters)}"'


def prospect(wake_up: WakeUp) -> str:
    """What its setter should know about when and where it will be heard."""
    sentences = []
    if wake_up.repeats and wake_up.next_at:
        sentences.append(f"It is next due on {wake_up.next_at.astimezone(ZoneInfo(wake_up.zone)):%a %d %b at %H:%M}.")
    for condition in occasions.conditions_of(wake_up):
        sentences.append(figures.CAVEATS.get(condition.figure, ""))
    if wake_up.then and wake_up.waits and not wake_up.starts_at and _holds_now(wake_up):
        sentences.append("That is true now, so it is done within minutes, if it stays so.")
    if not wake_up.armed:
        sentences.append("That is already true, so the wake-up comes only after it has been false and is true again.")
    if not settings.ALERT_URLS:
        sentences.append("No alert channel is set (ALERT_URLS), so the message will show only on the site.")
    return " ".join(filter(None, sentences))


def check() -> None:
    """After each watch. Safe to call from several processes at once."""
    if not (WakeUp.objects.active() | WakeUp.objects.untold()).exists():
        return
    with alerts.contained("Checking wake-ups", atomic=False):
        current = status()
        with store.locked():
            woken = [each for each in WakeUp.objects.active().filter(news="") if _wakes_in_its_pool(each, current)]
        # Not just `woken`, in case we died after the lock.
        for wake_up in WakeUp.objects.filter(owes_operation=True).order_by("id"):
            with alerts.contained(f"The operation of {str(wake_up).lower()}", atomic=False):
                _act(wake_up)
        if settings.LLM_MODEL and Policy.current().mode != Mode.PAUSED:
            recent = (clock.now() - WAIT_FOR_MODEL, clock.now() + WAIT_FOR_MODEL)
            unanswered = WakeUp.objects.untold().exclude(woke_at__range=recent)
            if woken:
                queue_run(Run.Trigger.WAKE_UP)
        else:
            unanswered = WakeUp.objects.untold()
        ids = list(unanswered.values_list("id", flat=True))
        if ids:
            tell(ids)
            delivery.deliver_alerts()


def _act(wake_up: WakeUp) -> None:
    """Claimed before it is done, so that no crash makes it happen twice."""
    this = WakeUp.objects.filter(id=wake_up.id)
    begun = f"{wake_up.news}\nThis was begun, and its outcome isn't known: {wake_up.then}. See the log of changes."
    if not this.filter(owes_operation=True).update(owes_operation=False, news=begun):
        return
    outcome, takers_back = orders.carry_out(wake_up)
    WakeUp.objects.bulk_create(takers_back)
    this.update(news=redact(f"{wake_up.news}\n{outcome}"))


@transaction.atomic
def tell(ids: Iterable[int], reply: str = "") -> None:
    """Sends the news with the model's reply or, if it gave none, with the state of the fleet."""
    for wake_up in WakeUp.objects.untold().filter(id__in=ids).order_by("id"):
        if not WakeUp.objects.untold().filter(id=wake_up.id, woke_at=wake_up.woke_at).update(news=""):
            continue
        if reply:
            text = f"{wake_up.news}\n{reply}"
            noted = f"{wake_up} came, and its message holds the model's reply. {delivery.where_heard()}"
        else:
            text = noted = "\n".join([wake_up.news, *digest.present(leaving_out=ALERTS)])
        if len(text) > alerts.MAX_TEXT_CHARS:
            text = text[: alerts.MAX_TEXT_CHARS - len(CUT_SHORT)] + CUT_SHORT
        kind = AlertKind.DIGEST if wake_up.digest else AlertKind.WAKE_UP
        subject = f"{wake_up} at {wake_up.woke_at}"
        alert = alerts.raise_alert(Concern(kind=kind, text=text, severity=Severity.INFO, subject=subject))
        _note(noted, alerts=[alert.id])


def _check_room(new: WakeUp) -> None:
    if WakeUp.objects.active().count() >= MOST_ACTIVE:
        raise FleetError(f"At most {MOST_ACTIVE} wake-ups can be set at a time. Cancel one first.")
    # Those that are over count for a day too, or each wake-up could set the next without end.
    lately = WakeUp.objects.filter(created_at__gt=new.created_at - timedelta(days=1))
    counted = WakeUp.objects.active() | lately.exclude(woke_at=None)
    times = sum(map(occasions.times_a_day, [new, *counted]))
    if times > MOST_A_DAY:
        raise FleetError(f"That would make {times} wake-ups in a day, and the limit is {MOST_A_DAY}.")


def _wakes_in_its_pool(wake_up: WakeUp, current: Status) -> bool:
    """One that fails must not keep the others from coming."""
    with alerts.contained(f"Checking {str(wake_up).lower()}"):
        if not wake_up.pool:
            return _wakes(wake_up, current)
        with pools.use(wake_up.pool):
            return _wakes(wake_up, status())
    return False


def _wakes(wake_up: WakeUp, current: Status) -> bool:
    now = clock.now()
    if wake_up.ends_at and wake_up.ends_at <= now and not _was_due_by_its_end(wake_up):
        _lapse(wake_up)
        return False
    try:
        readings = _readings(wake_up, current)
    except NotFound as error:
        wake_up.news = f"{line(wake_up)}\n{error}"
        if orders.takes_back(wake_up):
            wake_up.owes_operation = True  # its figure can never come now, and the change was only for a while
        else:
            wake_up.news += " So the wake-up has ended, and nothing was done."
        wake_up.status = WakeUp.Status.DONE
        wake_up.next_at = None
    else:
        _look_at(wake_up, readings, current)
    if wake_up.news:
        wake_up.woke_at = now
        if not wake_up.repeats:
            wake_up.status = WakeUp.Status.DONE
    # Only while it is active, so that a cancellation made meanwhile stands.
    changing = ("news", "woke_at", "status", "next_at", "armed", "crossed_at", "owes_operation")
    saved = WakeUp.objects.active().filter(id=wake_up.id).update(**{name: getattr(wake_up, name) for name in changing})
    return bool(wake_up.news and saved)


def _was_due_by_its_end(wake_up: WakeUp) -> bool:
    """The last message of "hourly until 17:00" is the one of 17:00."""
    return bool(wake_up.next_at and wake_up.ends_at and wake_up.next_at <= wake_up.ends_at)


def _lapse(wake_up: WakeUp) -> None:
    if WakeUp.objects.active().filter(id=wake_up.id).update(status=WakeUp.Status.DONE, next_at=None):
        _note(f"The time for this is up: {line(wake_up)}")


def _readings(wake_up: WakeUp, current: Status) -> Readings:
    return {condition: condition.reading(current) for condition in occasions.conditions_of(wake_up)}


def _are_met(readings: Readings) -> bool:
    return all(condition.is_met_by(reading) for condition, reading in readings.items())


def _holds_now(wake_up: WakeUp) -> bool:
    """Raises NotFound if it names an instance that we don't have."""
    for condition in occasions.conditions_of(wake_up):
        if condition.instance_id:
            figures.worker_of(condition.instance_id)
    return bool(wake_up.conditions) and _are_met(_readings(wake_up, status()))


def _look_at(wake_up: WakeUp, readings: Readings, current: Status) -> None:
    """Gives it news if it has any."""
    now = clock.now()
    is_late = wake_up.next_at is not None and now - wake_up.next_at > LATEST_OPERATION
    if wake_up.waits:
        is_due = _has_crossed(wake_up, readings, current)
    else:
        is_due = _has_come(wake_up, now)
    if not is_due:
        return
    if not _are_met(readings):
        if not wake_up.repeats or None in readings.values():
            wake_up.news = f"{line(wake_up)}\nThat isn't so, and nothing was done. {_figures_now(readings)}"
        return
    wake_up.news = _news(wake_up, readings)
    if wake_up.then and is_late and not orders.only_stops(wake_up):
        wake_up.news += f"\nThis was not done, because its time passed while nothing was running: {wake_up.then}."
    else:
        wake_up.owes_operation = bool(wake_up.then)


def _figures_now(readings: Readings) -> str:
    if len(readings) == 1:
        return f"The figure is now {figures.written(*readings.values())}."
    each = (f"{condition.subject} is {figures.written(reading)}" for condition, reading in readings.items())
    return f"Now {' and '.join(each)}."


def _news(wake_up: WakeUp, readings: Readings) -> str:
    """A queue also empties when its jobs fail, and that must never read as work done."""
    lines = [line(wake_up)]
    if readings:
        lines.append(_figures_now(readings))
        ended = outcomes.since(wake_up.created_at, store.load().trend.outcomes)
        has_fallen = any(condition.falls_with_the_work for condition in readings)
        if has_fallen and ended.undone:
            lines[0] = f"{wake_up}, {wake_up.when}: not all of the work was done."
        if has_fallen and 0 < ended.undone < (ended.done or 0):
            lines[0] += f' It was set for "{untrusted.line(wake_up.subject, MAX_ABOUT_CHARS)}".'
        if has_fallen or ended.undone:
            lines.append(f"Jobs since it was set: {status_text.outcome_counts(ended)}.")
    if wake_up.digest:
        lines.append(digest.yesterday())
    return "\n".join(lines)


def _has_come(wake_up: WakeUp, now: datetime) -> bool:
    """Times that were missed come as one. A schedule is worked out afresh, in case the clock was ahead."""
    is_due = wake_up.next_at is not None and wake_up.next_at <= now
    if wake_up.repeats:
        wake_up.next_at = occasions.following(wake_up, now)
    elif is_due:
        wake_up.next_at = None
    return is_due


def _has_crossed(wake_up: WakeUp, readings: Readings, current: Status) -> bool:
    """It takes two readings in a row, since one may be wild."""
    if wake_up.starts_at and clock.now() < wake_up.starts_at:
        return False
    read_at = current.watched_at
    if any(condition.figure in figures.OF_THE_QUEUE for condition in readings):
        read_at = current.demand.read_at
    if read_at is None or not _are_met(readings):
        wake_up.armed = wake_up.armed or None not in readings.values()
        wake_up.crossed_at = None
        return False
    wake_up.crossed_at = wake_up.crossed_at or read_at
    held = read_at - wake_up.crossed_at
    return wake_up.armed and bool(held) and abs(held) >= (wake_up.lasting or timedelta())


def _note(text: str, **refs: list[int]) -> None:
    threads.post_note(Speaker.SYSTEM, redact(text), clock.now(), refs=refs)
