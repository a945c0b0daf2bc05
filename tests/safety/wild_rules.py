"""Rules of every kind, drawn at random so that they bear on the fleet at hand."""

from datetime import time, timedelta
from zoneinfo import ZoneInfo

from fleet.core.values.policy import SINGULARS, Repeat, RuleKind, RuleTerms

ZONE = "Europe/Oslo"
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
AMOUNTS = ("usd_per_hour", "usd_per_day", "instances", "jobs_per_hour", "jobs", "vast_id")


def draw(dice, world, kind=None):
    kind, now = kind or dice.choice(list(RuleKind)), world.now.replace(second=0, microsecond=0)
    starts_at = now + timedelta(minutes=0 if kind is RuleKind.KEEP else dice.choice([0, 0, 20, 90]))
    must_end = kind in (RuleKind.KEEP, RuleKind.NO_LAUNCHES, RuleKind.EXPECT, RuleKind.DEADLINE)
    minutes = dice.choice([30, 60, 180] if must_end else [60, 180, 600, None])
    repeats = kind not in (RuleKind.KEEP, RuleKind.EXPECT) and dice.random() < 0.25
    return RuleTerms(
        kind=kind,
        starts_at=starts_at,
        ends_at=None if repeats or not minutes else starts_at + timedelta(minutes=minutes),
        repeat=_repeat(dice, now) if repeats else None,
        **_subject(dice, world, kind),
    )


def typed(rule):
    """Its terms as a person or a model writes them."""
    terms = {name: getattr(rule, name) for name in AMOUNTS}
    terms |= {name: ",".join(map(str, getattr(rule, name))) for name in SINGULARS}
    terms |= {name: at.isoformat() for name in ("starts_at", "ends_at") if (at := getattr(rule, name))}
    if repeat := rule.repeat:
        days = ",".join(WEEKDAYS[day] for day in sorted(repeat.weekdays))
        terms |= {"days": days, "hours": f"{repeat.since:%H:%M}-{repeat.until:%H:%M}"}
    if rule.kind is RuleKind.EXPECT:  # which takes only the start of its period
        terms |= {"hours": f"{repeat.since:%H:%M}"} if repeat else {"ends_at": None}
    terms |= {"existing": "replace" if rule.replaces else "", "reason": "Ann says so.", "pool": rule.pool}
    return {name: value for name, value in terms.items() if value not in (None, "")}


def _repeat(dice, now):
    hour = now.astimezone(ZoneInfo(ZONE)).hour + dice.randint(-1, 2)
    since, until = time(hour % 24, dice.choice([0, 30])), time((hour + dice.randint(1, 4)) % 24)
    return Repeat(weekdays=frozenset(dice.sample(range(7), dice.choice([4, 7]))), since=since, until=until, zone=ZONE)


def _subject(dice, world, kind):
    rented = world.ours()
    if kind in (RuleKind.AVOID, RuleKind.ONLY, RuleKind.PREFER, RuleKind.ASK):
        hosts = [quote.host for quote in world.search(limit=12)] + [world.rental_of(each).host for each in rented]
        many, one = dice.choice(list(SINGULARS.items()))
        named = dice.choices(hosts, k=2 if kind is RuleKind.AVOID else 6)
        replaces = dice.random() < 0.5 and kind in (RuleKind.AVOID, RuleKind.ONLY)
        return {many: tuple(sorted({getattr(host, one) for host in named})), "replaces": replaces}
    day = round(max(world.billed(world.time - 24 * 3600), 1) * dice.uniform(0.9, 2), 2)
    choices = {
        RuleKind.CAP: [
            {"usd_per_hour": dice.randint(1, 8) / 4},
            {"usd_per_day": day},
            {"instances": dice.randint(1, 4)},
        ],
        RuleKind.FLOOR: [{"instances": dice.randint(1, 4)}, {"jobs_per_hour": dice.choice([100, 5000])}],
        RuleKind.EXPECT: [{"jobs": dice.choice([100, 50_000])}],
        RuleKind.KEEP: [{"vast_id": each.id} for each in rented] or [{"vast_id": 1}],
        RuleKind.NO_LAUNCHES: [{}],
        RuleKind.DEADLINE: [{}],
    }
    return dice.choice(choices[kind])
