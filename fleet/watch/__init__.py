"""The minute's cycle."""

from fleet.watch.cycle import LEASE, LEASE_DURATION, watch
from fleet.watch.stand_in import standing_in

__all__ = ["LEASE", "LEASE_DURATION", "standing_in", "watch"]
