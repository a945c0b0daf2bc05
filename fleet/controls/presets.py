"""Starting values for a kind of worker. A preset leaves the mode and the limits alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fleet.core.values.policy import PolicyValues
from fleet.models.policy import CURIO_SIZES

_GENERIC = {
    "min_ram_gb": 16.0,
    "min_vram_gb": 8.0,
    "min_cpu_cores": 4.0,
    "min_cuda": 12.0,
    "disk_gb": 40,
    "download_gb": 10.0,
    "warmup_minutes": 5,
}


def _started_by(script: str) -> Mapping[str, Any]:
    """Only `args` keeps the image's working folder, in which the jobs' code is looked for."""
    text = (Path(__file__).with_name("start_scripts") / script).read_text("utf-8")
    return {**_GENERIC, "launch_type": "args", "start_script": text}


PRESETS: dict[str, Mapping[str, Any]] = {
    "curio": {name: getattr(PolicyValues(), name) for name in _GENERIC} | dict(CURIO_SIZES),
    "generic": _GENERIC,
    "rq": _started_by("rq.sh"),
    "celery": _started_by("celery.sh"),
    **dict.fromkeys(("redis", "sql", "prometheus", "http"), _started_by("command.sh")),
}
TITLES = {
    "curio": "Curio prover",
    "rq": "RQ",
    "celery": "Celery",
    "redis": "Redis list or stream",
    "sql": "SQL query",
    "prometheus": "Prometheus query",
    "http": "HTTP endpoint",
    "generic": "Generic queue",
}
