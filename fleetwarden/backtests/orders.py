"""What the page's form asks for, as it is stored with a backtest, and the files that were uploaded for it."""

import hashlib
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.files.uploadedfile import UploadedFile

from fleet.backtest.request import DAY_FIRST, Request
from fleet.backtest.traces import CsvOptions
from fleet.backtest.traces.figures import Meaning
from fleet.controls import policy
from fleet.errors import FleetError
from fleet.text import untrusted

Order = Mapping[str, Any]  # the form's values by their names, with `file` as the path under `uploads()`

POLICY_BOXES = ("max_wait_minutes", "expected_jobs_per_hour")
CONDITIONS = ("peers", "gpu_share")
LONGEST_NAME = 60


def request_of(order: Order) -> Request:
    """Raises FleetError."""
    source = order["source"]
    file: dict[str, Any] = {}
    if source == "file":
        file = {"csv": uploads() / order["file"], "reading": _reading(order)}
    return Request(
        samples=source == "samples",
        curio=source == "curio",
        days=order["days"],
        jobs_per_hour=order["jobs_per_hour"],
        changes=changes_of(order),
        no_rules=order["no_rules"],
        conditions={name: order[name] for name in CONDITIONS if order.get(name)},
        **file,
    )


def changes_of(order: Order) -> dict[str, str]:
    boxes = [f"{name}={order[name]}" for name in POLICY_BOXES if order.get(name)]
    lines = filter(None, map(str.strip, order.get("changes", "").splitlines()))
    return policy.parse([*boxes, *lines])


def _reading(order: Order) -> CsvOptions:
    meaning = None
    if order["values"]:
        meaning = Meaning(order["values"])
    return CsvOptions(
        day_first=DAY_FIRST.get(order["dates"]),
        time_column=order["time_column"] or None,
        count_column=order["count_column"] or None,
        meaning=meaning,
        missing_as_zero=order["missing_as_zero"],
    )


def uploads() -> Path:
    return Path(settings.DATA_DIR) / "uploads"


def keep(upload: "UploadedFile[bytes]") -> str:
    """Returns its path under `uploads()`. It keeps its name, which the report quotes."""
    digest = hashlib.sha256()
    for chunk in upload.chunks():
        digest.update(chunk)
    name = untrusted.name(upload.name, LONGEST_NAME).strip(". ") or "upload.csv"
    path = uploads() / digest.hexdigest()[:32] / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(upload.chunks())
    except OSError as error:
        raise FleetError(f"The file can't be stored in {uploads()}: {error.strerror}.") from None
    return str(path.relative_to(uploads()))


def remove_uploads(*, but_those_of: Iterable[Order]) -> None:
    in_use = {(uploads() / order["file"]).parent for order in but_those_of if order["file"]}
    for folder in set(uploads().glob("*")) - in_use:
        shutil.rmtree(folder, ignore_errors=True)
