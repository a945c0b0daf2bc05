"""Loading, saving and locking."""

from fleet.store.snapshots import (
    as_account,
    change_worker,
    change_workers,
    check_kind,
    joined,
    load,
    load_account,
    load_all,
    locked,
    retire,
    save,
    save_worker,
    with_new_offers,
    with_offers,
)

__all__ = [
    "as_account",
    "change_worker",
    "change_workers",
    "check_kind",
    "joined",
    "load",
    "load_account",
    "load_all",
    "locked",
    "retire",
    "save",
    "save_worker",
    "with_new_offers",
    "with_offers",
]
