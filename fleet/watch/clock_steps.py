"""Keeps the books right when this machine's clock jumps.

A long gap between two watches is an outage or a wrong clock. vast.ai's clock tells which, if it can be read. If not,
the gap is billed, since the instances may have run, and we keep what it takes to undo that when the clock comes back.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal

from django.apps import apps
from django.db.models import DateTimeField, F, Q, Value
from django.db.models.functions import Least

from fleet import clock, pools, store
from fleet.core.guard.transitions import with_tally
from fleet.core.money import accrual
from fleet.core.values import spend
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.core.values.records import Cutback
from fleet.core.values.snapshot import Snapshot, Update
from fleet.core.values.spend import Cost, Spend
from fleet.core.values.words import plural
from fleet.models import Approval, CostEntry, FleetState, HardwareClass, Instance, Machine, Rule, Sample, columns
from fleet.models.history import COST_CATEGORIES
from fleet.store.costs import SUMMED, reopen

IN_STEP = timedelta(minutes=5)  # clocks this close agree
LEAP = timedelta(minutes=20)  # no schedule leaves this long between two watches
RETURN_WITHIN = timedelta(hours=1)  # of the time that the clock would show had it never leapt
LEAPS_KEPT_FOR = timedelta(days=1)
MOST_LEAPS = 3
ALERT_LASTS = timedelta(hours=1)
TYPED_TIMES = ("starts_at", "ends_at", "expires_at", "until", "snoozed_until")


@dataclass(frozen=True, kw_only=True)
class Totals:
    """Of one pool."""

    spend: Spend
    total_usd: float
    strains: tuple[Cutback, ...] = ()  # the cutbacks, under the name that is stored
    shared_cutbacks: tuple[Cutback, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Leap(Totals):
    """A gap that may yet prove false, and what stood before it. Its own totals are those of `default`."""

    left_at: datetime
    landed_at: datetime
    other_pools: dict[str, Totals] = field(default_factory=dict)
    rules: tuple[tuple[int, str], ...] = ()  # the ids and statuses of those that it may end
    costs: tuple[Cost, ...] = ()  # booked for it
    skipped: timedelta = timedelta()  # what vast.ai's clock showed to be false, which was never booked

    @property
    def length(self) -> timedelta:
        return self.landed_at - self.left_at


@dataclass(frozen=True, kw_only=True)
class ClockNotes:
    leaps: tuple[Leap, ...] = ()
    ahead: timedelta | None = None  # of vast.ai's clock, when that was last read
    step: timedelta = timedelta()  # the latest sure jump
    stepped_at: datetime | None = None


def allow_for(ahead: timedelta | None) -> None:
    """Call under the lock, before a reading is booked. `ahead` is how far our clock is past vast.ai's."""
    now = clock.now()
    state = FleetState.current()
    known = columns.from_json(ClockNotes, state.clock)
    last = state.watched_at or now
    gap = now - last
    drift = _drift(known.ahead, ahead)
    leaps = [leap for leap in known.leaps if abs(last - leap.landed_at) < LEAPS_KEPT_FOR]
    step = timedelta()
    false_leap = next((leap for leap in leaps if _returns(leap, gap)), None)
    if false_leap:
        _undo(false_leap, gap + false_leap.length, last)
        leaps.remove(false_leap)
        step = -false_leap.length
    elif _may_be_a_leap(gap, drift):
        skipped = _surely_false(gap, drift)
        leaps.append(replace(_leap(last, now), skipped=skipped))
        step = skipped or min(gap, timedelta())
        if skipped:
            _skip(skipped, last)
    longest = sorted(leaps, key=lambda leap: abs(leap.length))[-MOST_LEAPS:]
    notes = replace(known, leaps=tuple(longest))
    if step:
        notes = replace(notes, step=step, stepped_at=now, ahead=None)
    if ahead is not None and (notes.ahead is None or abs(ahead - notes.ahead) > timedelta(minutes=1)):
        notes = replace(notes, ahead=ahead)
    if notes != known:
        FleetState.change(clock=columns.to_json(notes))


def _drift(ahead_before: timedelta | None, ahead: timedelta | None) -> timedelta | None:
    """How far our clock has gained on vast.ai's since the last watch. None if either reading lacked its time."""
    if ahead is None or ahead_before is None:
        return None
    return ahead - ahead_before


def _may_be_a_leap(gap: timedelta, drift: timedelta | None) -> bool:
    """A long gap that vast.ai's clock confirms is a real outage, whose hours were billed."""
    if gap < -IN_STEP:
        return True
    return gap > LEAP and (drift is None or drift > IN_STEP)


def _surely_false(gap: timedelta, drift: timedelta | None) -> timedelta:
    """The part of a gap that vast.ai's clock didn't see pass, and that must not be booked as rent."""
    if drift and IN_STEP < drift < gap + IN_STEP:
        return min(drift, gap)
    return timedelta()


def note_costs(costs: tuple[Cost, ...], last: datetime | None) -> None:
    """Call under the lock, once the reading is booked. `last` is the time of the watch before."""
    if last and clock.now() - last > LEAP and (notes := _notes()).leaps:
        leaps = (
            replace(each, costs=costs) if each.left_at == last and not each.skipped else each for each in notes.leaps
        )
        FleetState.change(clock=columns.to_json(replace(notes, leaps=tuple(leaps))))


def trusted_now() -> datetime:
    """The earliest that it may really be, for whatever can't be undone."""
    now = clock.now()
    notes = _notes()
    return min(now, now - (notes.ahead or timedelta()), *(leap.left_at for leap in notes.leaps))


def concerns() -> Iterator[Concern]:
    notes = _notes()
    advice = "Check this machine's time service (NTP). The limits are still enforced."
    if notes.ahead and abs(notes.ahead) > IN_STEP:
        side = "ahead of" if notes.ahead > timedelta() else "behind"
        text = f"This machine's clock is {_spoken(notes.ahead)} {side} vast.ai's. {advice}"
        yield Concern(kind=AlertKind.CLOCK_WRONG, text=text)
    elif notes.stepped_at and abs(clock.now() - notes.stepped_at) < ALERT_LASTS:
        way = "forward" if notes.step > timedelta() else "back"
        yield Concern(
            kind=AlertKind.CLOCK_WRONG, text=f"This machine's clock jumped {way} by {_spoken(notes.step)}. {advice}"
        )


def _notes() -> ClockNotes:
    return columns.from_json(ClockNotes, FleetState.objects.values_list("clock", flat=True).first() or {})


def _returns(leap: Leap, gap: timedelta) -> bool:
    return -IN_STEP <= gap + leap.length <= min(RETURN_WITHIN, abs(leap.length) / 2) and abs(gap) > IN_STEP


def _totals(snapshot: Snapshot) -> Totals:
    with pools.use(snapshot.pool):
        total_usd = float(FleetState.current().total_usd)
    notes = snapshot.notes
    return Totals(
        spend=snapshot.spend, total_usd=total_usd, strains=notes.cutbacks, shared_cutbacks=notes.shared_cutbacks
    )


def _leap(last: datetime, now: datetime) -> Leap:
    totals = {snapshot.pool: _totals(snapshot) for snapshot in store.load_all()}
    ending = Rule.objects.standing(last).filter(Q(ends_at__lte=now) | Q(status=Rule.Status.DRAFT))
    return Leap(
        left_at=last,
        landed_at=now,
        **vars(totals.pop(pools.DEFAULT)),
        other_pools=totals,
        rules=tuple(ending.values_list("id", "status")),
    )


def _skip(step: timedelta, last: datetime) -> None:
    """Time that never passed is not billed, and nothing leaves the day's or the month's spend during it."""
    for before in store.load_all():
        workers = tuple(with_tally(each, accrued_until=accrual.accrued_until(each) + step) for each in before.workers)
        after = replace(before, workers=workers, spend=spend.moved(before.spend, last, step))
        store.save(before, Update(snapshot=after))


def _undo(leap: Leap, passed: timedelta, last: datetime) -> None:
    """`passed` is the time that the leap and the return really took."""
    now = clock.now()
    false_length = leap.length - passed
    unbilled = leap.skipped or min(leap.length, timedelta())
    if unbilled:
        _skip(-unbilled, last)
    if leap.length > timedelta():
        _refund(leap.costs, min(false_length / leap.length, 1.0))
        _restamp(leap.landed_at, last + LEAP, false_length)
    for rule_id, status in leap.rules:
        Rule.objects.filter(id=rule_id, status__in=[Rule.Status.ENDED, Rule.Status.LAPSED]).update(status=status)
        if status == Rule.Status.DRAFT:
            lapsed = Approval.objects.filter(
                kind=Approval.Kind.RULE, subject_id=rule_id, status=Approval.Status.EXPIRED
            )
            lapsed.update(status=Approval.Status.WAITING, outcome="", closed_at=None)
    stood: dict[str, Totals] = {pools.DEFAULT: leap, **leap.other_pools}
    for before in store.load_all():
        totals = stood.get(before.pool, Totals(spend=Spend(), total_usd=0.0))
        since = _totals(before).total_usd - totals.total_usd
        rebuilt = spend.with_spent(totals.spend, max(since, 0.0), min(leap.left_at, now), now)
        notes = replace(before.notes, cutbacks=totals.strains, shared_cutbacks=totals.shared_cutbacks)
        store.save(before, Update(snapshot=replace(before, spend=rebuilt, notes=notes)))


def _refund(costs: tuple[Cost, ...], share: float) -> None:
    """What was booked on days still to come moves to today, less this share of what was billed by the hour."""
    today = clock.now().date()
    rows = Instance.objects.managed()
    reopen(today)
    for early in CostEntry.objects.filter(day__gt=today):
        _book(early.instance, {name: getattr(early, name) for name in SUMMED})
        early.delete()
    for cost in costs:
        row = rows.get(label=cost.label)
        refund = {name: columns.money(-share * getattr(cost, name)) for name in COST_CATEGORIES if name != "traffic"}
        _book(row, refund)
        less = {"spent_usd": F("spent_usd") + sum(refund.values())}
        rows.filter(id=row.id).update(**less)
        with pools.use(row.pool):
            Machine.objects.filter(id=row.machine_id).update(**less)
            HardwareClass.objects.filter(name=row.host.hardware.name).update(**less)
            FleetState.change(total_usd=F("total_usd") + sum(refund.values()))


def _book(instance: Instance, amounts: dict[str, Decimal]) -> None:
    key = {"instance": instance, "day": clock.now().date()}
    CostEntry.objects.get_or_create(**key, defaults={"machine_id": instance.machine_id})
    CostEntry.objects.filter(**key).update(**{name: F(name) + amount for name, amount in amounts.items()})


def _restamp(first: datetime, last: datetime, by: timedelta) -> None:
    """Whatever was stamped by the wrong clock would otherwise count as the latest for as long as it was ahead."""
    Sample.of_all_pools.filter(at__range=(first, last)).delete()  # their totals hold what has been refunded
    for model in apps.get_models():
        for column in model._meta.fields if model._meta.app_label in ("fleet", "agent") else ():
            if isinstance(column, DateTimeField) and column.name not in TYPED_TIMES:
                stamped = model._base_manager.filter(**{f"{column.name}__range": (first - IN_STEP, last)})
                stamped.update(**{column.name: Least(F(column.name) - by, Value(clock.now()))})


def _spoken(span: timedelta) -> str:
    minutes = abs(span) / timedelta(minutes=1)
    if minutes < 120:
        return plural(minutes, "minute")
    if minutes < 2880:
        return plural(minutes / 60, "hour")
    return plural(minutes / 1440, "day")
