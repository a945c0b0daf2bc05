"""The minute's cycle."""

from fleet.watch.cycle import LEASE, LEASE_DURATION, watch
from fleet.watch.storage_failure import enforcing_without_storage

__all__ = ["LEASE", "LEASE_DURATION", "enforcing_without_storage", "watch"]
