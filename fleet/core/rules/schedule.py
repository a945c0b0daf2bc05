"""Turns days and hours on a wall clock into real time, for rules and wake-ups alike."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from fleet.core.values.policy import Repeat, RuleKind, RuleTerms

DAY = timedelta(days=1)
HORIZON = 3 * DAY  # no decision looks further ahead than a warm-up and a drain, of a day each at most


def expanded(rules: Iterable[RuleTerms], start: datetime, end: datetime) -> tuple[RuleTerms, ...]:
    """Each repeating rule becomes a plain one for each of its periods that the decisions up to `end` can see."""
    return tuple(period for rule in rules for period in _occurrences(rule, start, end + HORIZON))


def periods(repeat: Repeat, start: datetime, end: datetime, *, joined: bool = True) -> list[tuple[datetime, datetime]]:
    """Those that touch the time from `start` to `end`, in UTC. If `joined`, periods that meet are one."""
    zone = ZoneInfo(repeat.zone)
    found: list[tuple[datetime, datetime]] = []
    first = (start.astimezone(zone) - DAY).date()
    last = end.astimezone(zone).date()
    for day in (first + index * DAY for index in range((last - first).days + 1)):
        begins = _real_time(day, repeat.since, zone)
        ends = _real_time(day + DAY if repeat.until <= repeat.since else day, repeat.until, zone)
        if day.weekday() in repeat.weekdays and begins < ends:
            if joined and found and found[-1][1] == begins:
                begins = found.pop()[0]
            found.append((begins, ends))
    return [(begins, ends) for begins, ends in found if start < ends and begins <= end]


def next_start(repeat: Repeat, after: datetime) -> datetime:
    """When its hours next begin, in UTC."""
    zone = ZoneInfo(repeat.zone)
    days = (after.astimezone(zone).date() + index * DAY for index in range(-1, 9))
    starts = (_real_time(day, repeat.since, zone) for day in days if day.weekday() in repeat.weekdays)
    return next(start for start in starts if start > after)


def _real_time(day: date, at: time, zone: ZoneInfo) -> datetime:
    """A time that the clock skips falls an hour later. Of one that it repeats, the first counts."""
    return datetime.combine(day, at, zone).astimezone(UTC)


def _occurrences(rule: RuleTerms, start: datetime, end: datetime) -> Iterator[RuleTerms]:
    if rule.repeat is None:
        yield rule
        return
    joined = rule.kind is not RuleKind.DEADLINE  # or one of 07:00-07:00 would never come
    for begins, ends in periods(rule.repeat, max(start, rule.starts_at), end, joined=joined):
        if rule.overlaps(begins, ends):
            yield replace(
                rule,
                repeat=None,
                starts_at=max(begins, rule.starts_at),
                ends_at=min(ends, rule.ends_at or ends),
                takes_backlog=rule.takes_backlog and begins <= rule.starts_at,
            )
