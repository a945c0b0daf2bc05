"""Notes which of the guard's checks and which limits come into play, without changing what they say."""

import re
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from fleet.core.guard import checks
from fleet.core.money import limits
from fleet.core.watch import enforce

SETTING = re.compile(r"max_(?:usd_per_\w+|offer_usd_per_hour|instances|blind_minutes|launches_per_run)|cap rule")
GUARD, LIMIT, SHED = "the guard's check", "the limit check", "the watch cut for"
SHEDDING = ("max_usd_per_hour", "max_usd_per_day", "max_usd_per_month", "max_offer_usd_per_hour", "max_instances")


def possible():
    return [
        *(f"{GUARD} {check.__name__}" for check in checks.CHECKS),
        *(f"{LIMIT} {check.__name__}" for check in limits.CHECKS),
        *(f"{SHED} {setting}" for setting in (*SHEDDING, "max_blind_minutes", "cap rule")),
    ]


@contextmanager
def noted_in(met):
    """The planner asks the limit checks about every offer, so `met` is a set, which the episode empties each step."""

    def first_refusal(title, all_checks):
        def check_all(case):
            for check in all_checks:
                if refusal := check(case):
                    met.add(f"{title} {check.__name__}")
                    if setting := SETTING.search(getattr(refusal, "sentence", refusal)):
                        met.add(f"a launch was kept out by {setting[0]}")
                    return refusal
            return ""

        return (check_all,)

    def enforcing(*arguments, enforce=enforce.enforce):
        steps = enforce(*arguments)
        met.update(f"{SHED} {setting[0]}" for step in steps if (setting := SETTING.search(step.reason)))
        return steps

    with ExitStack() as stack:
        stack.enter_context(patch.object(checks, "CHECKS", first_refusal(GUARD, checks.CHECKS)))
        stack.enter_context(patch.object(limits, "CHECKS", first_refusal(LIMIT, limits.CHECKS)))
        stack.enter_context(patch.object(enforce, "enforce", enforcing))
        yield
