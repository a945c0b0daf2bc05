"""The minute's cycle."""

from fleet.watch.cycle import HOUSEKEEPING_EVERY, LEASE, LEASE_DURATION, watch

__all__ = ["HOUSEKEEPING_EVERY", "LEASE", "LEASE_DURATION", "watch"]
