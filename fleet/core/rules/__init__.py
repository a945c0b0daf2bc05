"""What the rules allow, and when."""

from fleet.core.rules.bounds import hourly_ceiling, instance_ceiling, instance_floor, keeping
from fleet.core.rules.hosts import avoiding, is_unwanted_bid, moving, must_move
from fleet.core.values.conditions import same_gpu

__all__ = [
    "avoiding",
    "hourly_ceiling",
    "instance_ceiling",
    "instance_floor",
    "is_unwanted_bid",
    "keeping",
    "moving",
    "must_move",
    "same_gpu",
]
