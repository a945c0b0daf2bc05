"""A rule from its terms as they are typed, in a form, on the command line or by a model."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from fleet import clock, pools
from fleet.controls.validation import InvalidValues
from fleet.core.values.policy import SINGULARS, RuleKind
from fleet.errors import FleetError
from fleet.models import Policy, Pool, Rule
from fleet.models.rule import ALL_SUBJECTS
from fleet.text import numbers, times, zones
from fleet.text.values import did_you_mean

TERMS = (
    *ALL_SUBJECTS,
    *SINGULARS.values(),
    "existing",
    "starts_at",
    "ends_at",
    "days",
    "hours",
    "zone",
    "reason",
    "pool",
)
LISTS = {one: many for many, one in SINGULARS.items()}
MOMENTS = ("starts_at", "ends_at")
WHOLE = ("instances", "jobs", "vast_id")


def unsaved(kind: str, terms: Mapping[str, Any]) -> Rule:
    """Times without an offset are in the rule's zone. Raises FleetError."""
    given = {name: value for name, value in terms.items() if value not in (None, "", [], ())}
    zone = zones.named(str(given.get("zone") or Policy.current().time_zone))
    if not zone:
        raise InvalidValues({"zone": zones.unknown(given["zone"])})
    rule, problems = Rule(kind=kind.strip().casefold().replace("-", "_"), zone=zone, pool=pools.chosen()), {}
    if rule.kind not in list(RuleKind):
        problems["kind"] = f"Say which kind of rule to add: {', '.join(RuleKind)}."
    for name, value in given.items():
        try:
            if (many := LISTS.get(name, name)) in SINGULARS:
                getattr(rule, many).extend(value if isinstance(value, list | tuple) else [value])
            elif name != "zone":
                setattr(rule, name, _read(name, value, zone))
        except FleetError as error:
            problems[name] = str(error)
    if problems:
        raise InvalidValues(problems)
    return rule


def terms_of(rule: Rule) -> dict[str, Any]:
    """As JSON, in the form that `unsaved` reads."""
    terms = {name: str(value) if isinstance(value, Decimal) else value for name, value in rule.subjects.items()}
    terms |= {"kind": rule.kind, "existing": rule.existing, "days": rule.days, "hours": rule.hours, "zone": rule.zone}
    if rule.pool:
        terms["pool"] = rule.pool
    # Written again from now, a total would forget what it has already spent.
    if rule.starts_at > clock.now() or rule.usd_total is not None:
        terms["starts_at"] = rule.starts_at.isoformat()
    if rule.ends_at:
        terms["ends_at"] = rule.ends_at.isoformat()
    return terms


def _read(name: str, value: Any, zone: str) -> Any:
    if name not in TERMS:
        advice = did_you_mean(name, TERMS) or ", ".join(TERMS)
        raise FleetError(f"A rule has no such term. {advice}")
    if name in WHOLE:
        return int(numbers.given(value, name, places=0))
    if name in ALL_SUBJECTS and name != "where":
        return numbers.given(value, name, places=getattr(Rule._meta.get_field(name), "decimal_places", None))
    if isinstance(value, datetime) and name in MOMENTS:
        return value
    if isinstance(value, list | tuple) and name == "days":
        return list(value)
    if not isinstance(value, str):
        raise FleetError("Give it as text.")
    if name in MOMENTS:
        return times.moment(value, zone, clock.now())
    if name == "pool":
        return Pool.named(value)
    if name == "existing":
        return value.strip().casefold()
    return value
