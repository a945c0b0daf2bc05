"""fleet-performance.md: the best and worst machines, for people and programs that read files."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from django.conf import settings

from fleet import clock
from fleet.models import HardwareClass, Machine
from fleet.models.market import RecordColumns
from fleet.store import machines

FILE_NAME = "fleet-performance.md"
ROWS = 10
FIGURES = ["jobs/h per GPU", "$/job", "boot (min)", "launches", "failures", "jobs"]


def write_report() -> Path:
    path = Path(settings.DATA_DIR) / FILE_NAME
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, prefix=".report-", delete=False) as draft:
        draft.write(report())
    return Path(draft.name).replace(path)


def report() -> str:
    if settings.SANDBOX:
        origin = "the sandbox's simulated market"
    else:
        origin = "this fleet"
    classes = ([_plain(row.name), *_figures(row)] for row in HardwareClass.objects.all())
    sections = [
        f"# Fleet performance\n\nMeasured on {origin}, as of {clock.now():%Y-%m-%d %H:%M} UTC.",
        _machines("Best machines", machines.best(ROWS)),
        _machines("Worst machines", machines.worst(ROWS)),
        _table("Hardware classes", ["class", *FIGURES], classes),
    ]
    return "\n\n".join(sections) + "\n"


def _machines(title: str, rows: list[Machine]) -> str:
    cells = ([str(m.id), _plain(m.hardware_class), _plain(m.location), *_figures(m), _ban(m)] for m in rows)
    return _table(title, ["machine", "class", "location", *FIGURES, "ban"], cells)


def _table(title: str, header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
    if len(lines) == 2:
        lines = ["None yet."]
    return "\n".join([f"## {title}", "", *lines])


def _figures(row: RecordColumns) -> list[str]:
    measured = [(row.jobs_per_gpu_hour, ".0f"), (row.usd_per_job, ".4f"), (row.mean_boot_minutes, ".0f")]
    counts = [row.launches, row.failures, row.jobs]
    return [*("unknown" if value is None else format(value, form) for value, form in measured), *map(str, counts)]


def _ban(machine: Machine) -> str:
    ban = machine.ban
    if not ban or not ban.holds(clock.now()):
        return ""
    if ban.until:
        return f"{_plain(ban.reason)} (until {ban.until:%Y-%m-%d %H:%M})"
    return f"{_plain(ban.reason)} (for good)"


def _plain(text: str) -> str:
    """Hosts write these names, so they must not become Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|!&])", r"\\\1", " ".join(text.split()))
