"""All that is wrong with a rule as it was typed, so that its writer needn't find the faults one by one."""

from collections.abc import Collection, Mapping
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS

from fleet.controls import rule_input, rules
from fleet.controls.validation import InvalidValues
from fleet.errors import FleetError
from fleet.models.rule import ALL_SUBJECTS

REPEAT = frozenset({"days", "hours"})


def of(kind: str, terms: Mapping[str, Any], *, unread: Collection[str] = ()) -> dict[str, str]:
    """By field. `unread` are the terms that the caller has already refused, and left out.

    A check stops at its first fault, so each faulty term is set aside and the rest are checked again.
    """
    left = {name: value for name, value in terms.items() if value not in (None, "", [], ())}
    aside = set(map(_field, unread))
    found: dict[str, str] = {}
    while True:
        problems = _first(kind, left)
        given = set(map(_field, left))
        for name, text in problems.items():
            if _field(name) in given or not _is_for_want_of(aside, name):
                found.setdefault(name, text)
        faulty = given & set(map(_field, problems))
        if not faulty:
            return found
        aside |= faulty
        left = {name: value for name, value in left.items() if _field(name) not in faulty}


def _first(kind: str, terms: Mapping[str, Any]) -> Mapping[str, str]:
    try:
        rules.complete(rule_input.unsaved(kind, terms))
    except InvalidValues as error:
        return error.problems
    except FleetError as error:
        return {NON_FIELD_ERRORS: str(error)}
    return {}


def _is_for_want_of(aside: set[str], name: str) -> bool:
    """Whether the problem may come only from a term having been set aside."""
    if name == NON_FIELD_ERRORS:
        return not aside.isdisjoint(ALL_SUBJECTS)
    return _field(name) in aside or (name == "ends_at" and not aside.isdisjoint(REPEAT))


def _field(name: str) -> str:
    return rule_input.LISTS.get(name, name)
