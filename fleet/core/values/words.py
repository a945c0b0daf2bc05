"""Counts, sums of money and other parts of sentences, written one way everywhere."""

import math
from decimal import Decimal

from fleet.core.values.policy import Mode

NOISE = 1e-6  # dollars. Less than this is what floating point leaves of nothing.


def plural(count: float | None, one: str, many: str = "") -> str:
    """`plural(1, "job")` is "1 job", and `plural(2, "job is", "jobs are")` is "2 jobs are". The count is rounded."""
    many = many or f"{one}s"
    if count is None:
        return f"an unknown number of {many}"
    written = f"{count:,.0f}"
    if written == "1":
        return f"1 {one}"
    return f"{written} {many}"


def dollars(amount: float | Decimal | None, places: int = 2) -> str:
    """A sum too small for `places` gets two digits, so that a cost is never shown as nothing."""
    if amount is None:
        return "unknown"
    size = abs(float(amount))
    if size < NOISE:
        return f"${0:.{places}f}"
    if size < 0.95 * 10**-places:
        places = 1 - math.floor(math.log10(size))
    sign = "-" if amount < 0 else ""
    return f"{sign}${abs(amount):,.{places}f}"


def places_to_tell_apart(one: float, other: float) -> int:
    """So that no sentence says that $0.23 is more than $0.23."""
    return next((places for places in (2, 3) if dollars(one, places) != dollars(other, places)), 4)


def rule_named(rule_id: int | None, kind: str = "") -> str:
    """One whose effect is being worked out has no number yet."""
    if not rule_id:
        return "the new rule"
    return f"{kind} rule {rule_id}".strip()


def held_back_by(mode: Mode, *, launches_wait: bool) -> str:
    """For beside work that lacks workers: how the mode is the cause, if it is, and what a person can do."""
    if mode is Mode.OBSERVE:
        return "The mode is observe, so nothing is rented for the work. To rent, switch to approve or auto."
    if mode is Mode.PAUSED:
        return "The fleet is paused, so nothing is rented for the work until an admin resumes it."
    if mode is Mode.APPROVE and launches_wait:
        return "The mode is approve, so launches wait for a click under Approvals."
    if launches_wait:
        return "A rule asks before these offers are rented, so launches wait for a click under Approvals."
    return ""


def launches_in(mode: Mode) -> str:
    """For beside a promise of workers: what the mode makes of it. Empty in auto."""
    if mode is Mode.APPROVE:
        return "The mode is approve, so each launch waits for a click."
    if mode is Mode.AUTO:
        return ""
    return f"The mode is {mode}, so nothing is rented for it until that changes."
