"""What to rent and release."""

from fleet.core.planner.planning import (
    HOLD,
    offers_are_spent,
    overdue,
    plan,
    wants_offers,
)

__all__ = [
    "HOLD",
    "offers_are_spent",
    "overdue",
    "plan",
    "wants_offers",
]
