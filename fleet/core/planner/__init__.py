"""What to rent and release."""

from fleet.core.planner.planning import (
    BARGAIN_SEARCH_EVERY,
    HOLD,
    HOLD_HOURS,
    LONGEST_IDLE,
    offers_are_spent,
    overdue,
    plan,
    wants_offers,
)

__all__ = [
    "BARGAIN_SEARCH_EVERY",
    "HOLD",
    "HOLD_HOURS",
    "LONGEST_IDLE",
    "offers_are_spent",
    "overdue",
    "plan",
    "wants_offers",
]
