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
from fleet.core.planner.warm import resumes, wanted_back

__all__ = [
    "HOLD",
    "offers_are_spent",
    "offers_are_stale",
    "overdue",
    "plan",
    "resumes",
    "wanted_back",
    "wants_offers",
    "wants_search",
]
