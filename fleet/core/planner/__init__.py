"""What to rent and release."""

from fleet.core.planner.planning import (
    HOLD,
    offers_are_spent,
    offers_are_stale,
    overdue,
    plan,
    wants_offers,
    wants_search,
)

__all__ = [
    "HOLD",
    "offers_are_spent",
    "offers_are_stale",
    "overdue",
    "plan",
    "wants_offers",
    "wants_search",
]
