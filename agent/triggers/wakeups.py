"""Wake-ups: setting and cancelling them, noticing that one is due, and telling the person with or without a model."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from django.conf import settings
from django.db import transaction

from agent.models import MAX_ABOUT_CHARS, Run, WakeUp
from agent.triggers import digest, occasions
from agent.triggers.queueing import RUN_LEASE_DURATION, queue_run
from conversation import threads
from conversation.models import Speaker
from fleet import alerts, clock, operations, pools, store
from fleet.alerts import delivery
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.policy import Mode
from fleet.errors import FleetError, NotFound
from fleet.ledger.actors import person
from fleet.models import Alert, Policy
from fleet.models.change import Interface
from fleet.reports import outcomes, status_text
from fleet.reports.status import Status, status
from fleet.text import untrusted
from fleet.text.redaction import redact

MOST_ACTIVE = 10
MOST_A_DAY = 48
CUT_SHORT = "… The conversation has the rest."
ALERTS = (AlertKind.WAKE_UP, AlertKind.DIGEST)
# Long enough for a run under way to end and for the next to answer.
WAIT_FOR_MODEL = 2 * RUN_LEASE_DURATION


def add(when: str, about: str, author: str, *, with_digest: bool = False, then: str = "") -> WakeUp:
    """The model's `author` is empty. An active wake-up that says the same is returned instead. Raises FleetError."""
    now = clock.now()
    about = " ".join(redact(about).split())
    if len(about) > MAX_ABOUT_CHARS:
        raise FleetError(f"A wake-up's subject can have {MAX_ABOUT_CHARS} characters, and this one has {len(about):,}.")
    if not (about or with_digest or then):
        raise FleetError("Say what the wake-up is about, or ask for the digest.")
    new = occasions.read(when, Policy.current().time_zone, now)
    new.about = about
    new.pool = pools.chosen()
    new.digest = with_digest
    new.then = then
    new.author = author
    new.created_at = now
    if new.figure:
        figure = occasions.reading(new, status())
        new.armed = figure is None or not occasions.is_past(new, figure)
    with store.locked():
        same = WakeUp.objects.active().filter(when=new.when, about=about, digest=with_digest, then=then)
        twin = same.filter(pool=new.pool).first()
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
    elif not wake_up.figure:
        raise FleetError(f"{wake_up} was for one time, {wake_up.when}. Add a new one.")
    _check_room(wake_up)
    wake_up.status = WakeUp.Status.ACTIVE
    wake_up.cancelled_by = ""
    wake_up.save()
    return wake_up


def skip_past() -> list[WakeUp]:
    """After a restore, which has forgotten what was sent since the backup. Returns those that are dropped for good."""
    now = clock.now()
    WakeUp.objects.untold().update(news="")
    # A figure that is past its value must come back and cross it again.
    WakeUp.objects.active().exclude(figure="").update(armed=False, crossed_at=None)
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
    then = wake_up.then and f", then {wake_up.then}"
    return f'{wake_up}, {wake_up.when}{where}{then}: "{untrusted.line(wake_up.subject, characters)}"'


def prospect(wake_up: WakeUp) -> str:
    """What its setter should know about when and where it will be heard."""
    sentences = []
    if wake_up.repeats and wake_up.next_at:
        sentences.append(f"It is next due on {wake_up.next_at.astimezone(ZoneInfo(wake_up.zone)):%a %d %b at %H:%M}.")
    if wake_up.figure == "usd_per_day":
        sentences.append("That is the spend of the last 24 hours, as for the daily limit, not of the calendar day.")
    if not wake_up.armed:
        sentences.append("That is already true, so the wake-up comes only after it has been false and is true again.")
    if not settings.ALERT_URLS:
        sentences.append("No alert channel is set (ALERT_URLS), so the message will show only on the site.")
    return " ".join(sentences)


def check() -> None:
    """After each watch. Safe to call from several processes at once."""
    if not (WakeUp.objects.active() | WakeUp.objects.untold()).exists():
        return
    with alerts.contained("Checking wake-ups", atomic=False):
        current = status()
        with store.locked():
            woken = [each for each in WakeUp.objects.active().filter(news="") if _wakes_in_its_pool(each, current)]
        for wake_up in WakeUp.objects.untold().exclude(then=""):  # not just `woken`, in case we died after the lock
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
    """Its operation pauses the fleet, so the news goes out at once, and a later check doesn't do it again."""
    actor = replace(person(wake_up.author), via=Interface.AUTOMATIC, reason=f"{wake_up} came, {wake_up.when}.")
    try:
        with pools.use(""):
            outcome = str(operations.perform(operations.read(wake_up.then, {}), actor, confirmed=True))
    except FleetError as error:
        outcome = str(error)
    WakeUp.objects.untold().filter(id=wake_up.id).update(news=f"{wake_up.news}\n{outcome}")


@transaction.atomic
def tell(ids: Iterable[int], reply: str = "") -> None:
    """Sends the news with the model's reply or, if it gave none, with the state of the fleet."""
    for wake_up in WakeUp.objects.untold().filter(id__in=ids).order_by("id"):
        if not WakeUp.objects.untold().filter(id=wake_up.id, woke_at=wake_up.woke_at).update(news=""):
            continue
        if reply:
            text = f"{wake_up.news}\n{reply}"
            noted = f"{wake_up} went out with the model's reply."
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
    if not wake_up.pool:
        return _wakes(wake_up, current)
    with pools.use(wake_up.pool):
        return _wakes(wake_up, status())


def _wakes(wake_up: WakeUp, current: Status) -> bool:
    now = clock.now()
    figure = None
    if wake_up.figure:
        figure = occasions.reading(wake_up, current)
        is_due = _has_crossed(wake_up, figure, current)
    else:
        is_due = _has_come(wake_up, now)
    if is_due:
        wake_up.news = _news(wake_up, figure)
        wake_up.woke_at = now
        if not wake_up.repeats:
            wake_up.status = WakeUp.Status.DONE
    # Only while it is active, so that a cancellation made meanwhile stands.
    changing = ("news", "woke_at", "status", "next_at", "armed", "crossed_at")
    saved = WakeUp.objects.active().filter(id=wake_up.id).update(**{name: getattr(wake_up, name) for name in changing})
    return bool(is_due and saved)


def _news(wake_up: WakeUp, figure: float | None) -> str:
    """A queue also empties when its jobs fail, and that must never read as work done."""
    lines = [line(wake_up)]
    if figure is not None:
        lines.append(f"The figure is now {occasions.written(figure)}.")
    if wake_up.figure:
        ended = outcomes.since(wake_up.created_at, store.load().trend.outcomes)
        has_fallen = wake_up.figure in occasions.FALL_WITH_THE_WORK and not wake_up.comparison.startswith(">")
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


def _has_crossed(wake_up: WakeUp, figure: float | None, current: Status) -> bool:
    """It takes two readings in a row, since one may be wild."""
    if figure is None or not occasions.is_past(wake_up, figure):
        wake_up.armed = wake_up.armed or figure is not None
        wake_up.crossed_at = None
        return False
    read_at = current.demand.read_at if wake_up.figure in occasions.OF_THE_QUEUE else current.watched_at
    wake_up.crossed_at = wake_up.crossed_at or read_at
    return wake_up.armed and wake_up.crossed_at != read_at


def _note(text: str, **refs: list[int]) -> None:
    threads.post_note(Speaker.SYSTEM, redact(text), clock.now(), refs=refs)
