"""Loading, saving and locking."""

from fleet.store.snapshots import (
    change_worker,
    check_kind,
    load,
    locked,
    retire,
    save,
    save_worker,
)

__all__ = ["change_worker", "check_kind", "load", "locked", "retire", "save", "save_worker"]
