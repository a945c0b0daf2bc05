"""When the watch can't be recorded, the limits are still enforced and people are still told."""

import logging
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from django.conf import settings

from fleet import alerts, clock
from fleet.alerts import delivery
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.errors import StorageFailing
from fleet.ledger import unrecorded
from fleet.models import Alert

logger = logging.getLogger(__name__)

# Its time says when people were last told. A full disk still takes an empty file.
MARK = "storage-failing"
# A read-only disk doesn't. Each task runs in a fresh fork, so the time is also kept in memory that all forks share.
TOLD = struct.Struct("qd")  # the hash of the mark's path, and the time
_told = mmap.mmap(-1, TOLD.size)


@contextmanager
def enforcing_without_storage() -> Iterator[None]:
    """Turns a failure of the database or its disk into StorageFailing."""
    try:
        yield
    except unrecorded.FAILURES as error:
        text = f"{unrecorded.describe(error)} {_shed()} Free some disk space, or mend the database."
        _tell(text)
        raise StorageFailing(text) from error


def enforce_after_fault(error: Exception) -> None:
    """For a fault of our own, which keeps a reading out of the books though the database works."""
    logger.error("Recording the reading failed.", exc_info=error)
    text = f"Fleetwarden can't record what it reads ({type(error).__name__}). {_shed()} The server's log has the cause."
    alerts.raise_alert(Concern(kind=AlertKind.PART_FAILING, subject="Booking", severity=Severity.CRITICAL, text=text))


def note_recovery() -> None:
    if _last_told() is not None:
        text = "The database works again. Releases made while it was failing are in the log, not in the ledger."
        alerts.raise_alert(Concern(kind=AlertKind.STORAGE_FAILING, text=text))
        alerts.resolve(AlertKind.STORAGE_FAILING)
        TOLD.pack_into(_told, 0, 0, 0.0)
        _mark().unlink(missing_ok=True)


def _shed() -> str:
    try:
        return f"Fleetwarden still releases workers to keep to the limits. {unrecorded.shed()}".strip()
    except Exception:
        logger.warning("The limits can't be enforced.", exc_info=True)
        return "Fleetwarden can't enforce the limits, and instances go on billing. Destroy them in vast.ai's console."


def _tell(text: str) -> None:
    now = clock.now().timestamp()
    last = _last_told()
    if last is not None and timedelta(seconds=abs(now - last)) < delivery.REMIND_EVERY:
        return
    if delivery.send_unrecorded(Alert(kind=AlertKind.STORAGE_FAILING, severity=Severity.CRITICAL, text=text)):
        TOLD.pack_into(_told, 0, hash(_mark()), now)
        with suppress(OSError):
            _mark().touch(mode=0o600)
            os.utime(_mark(), (now, now))


def _last_told() -> float | None:
    times: list[float] = []
    mark, at = TOLD.unpack(_told)
    if mark == hash(_mark()):
        times.append(at)
    with suppress(OSError):
        times.append(_mark().stat().st_mtime)
    return max(times, default=None)


def _mark() -> Path:
    return Path(settings.DATA_DIR) / MARK
