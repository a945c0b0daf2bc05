"""What the rules allow, and when."""

from fleet.core.rules.bounds import hourly_ceiling, instance_ceiling, instance_floor
from fleet.core.rules.hosts import avoiding, same_gpu

__all__ = ["avoiding", "hourly_ceiling", "instance_ceiling", "instance_floor", "same_gpu"]
