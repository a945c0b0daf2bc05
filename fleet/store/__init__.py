"""Loading, saving and locking."""

from fleet.store.snapshots import (
    LONGEST_SILENCE_IN_LOCK,
    change_worker,
    check_kind,
    load,
    locked,
    retire,
    save,
    save_worker,
)

__all__ = ["LONGEST_SILENCE_IN_LOCK", "change_worker", "check_kind", "load", "locked", "retire", "save", "save_worker"]
