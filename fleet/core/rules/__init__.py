"""What the rules allow, and when."""

from fleet.core.rules.bounds import hourly_ceiling, instance_ceiling, instance_floor, keeping
from fleet.core.rules.hosts import avoiding, moving, same_gpu

__all__ = ["avoiding", "hourly_ceiling", "instance_ceiling", "instance_floor", "keeping", "moving", "same_gpu"]
