"""Whether a step may happen, and its effect."""

from fleet.core.guard.allowance import MAX_OPEN_DOUBTS
from fleet.core.guard.checks import CHECKS, EXTRA_LAUNCHES_A_DAY, Case, judge

__all__ = ["CHECKS", "EXTRA_LAUNCHES_A_DAY", "MAX_OPEN_DOUBTS", "Case", "judge"]
