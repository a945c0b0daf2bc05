"""Whether a step may happen, and its effect."""

from fleet.core.guard.checks import judge

__all__ = ["judge"]
