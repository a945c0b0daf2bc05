"""Starting values for a kind of worker. A preset leaves the mode and the limits alone."""

from collections.abc import Mapping
from typing import Any

from fleet import pools
from fleet.core.values.policy import PolicyValues
from fleet.demand import urls
from fleet.models.policy import CURIO_SIZES, Policy

_GENERIC: dict[str, Any] = {
    "min_ram_gb": 16.0,
    "min_vram_gb": 8.0,
    "min_cpu_cores": 4.0,
    "min_cuda": 12.0,
    "disk_gb": 40,
    "download_gb": 10.0,
    "warmup_minutes": 5,
}
_PROVER = {name: getattr(PolicyValues(), name) for name in _GENERIC} | CURIO_SIZES
# Only `args` keeps the image's working folder, in which the jobs' code is looked for.
_OUR_SCRIPT = {"launch_type": "args", "start_script": ""}
_VALUES = {"generic": _GENERIC, "curio": _PROVER, "cuzk": _PROVER | _OUR_SCRIPT}

TITLES = {name: title for name, title in Policy.Preset.choices if name}
PRESETS: dict[str, Mapping[str, Any]] = {
    name: {"preset": name, **_VALUES.get(name, _GENERIC | _OUR_SCRIPT)} for name in TITLES
}
FIELDS = (*_GENERIC, *_OUR_SCRIPT)  # that some preset sets
FOR_CURIO = ("curio", "cuzk")
CURIO_FIELDS = ("task_types", "usd_per_fil")


def of_queue() -> str:
    """The one that fits the current pool's DEMAND_URL. Empty if there is none."""
    kind = urls.scheme(pools.demand_url()).partition("+")[0]
    if kind in urls.POSTGRES:
        return "cuzk"  # of Curio's two, the one that can't harm a cluster that keeps sectors
    if kind.removesuffix("s") == "http":
        return "http"
    if kind == "rediss":
        return "redis"
    if kind in PRESETS:
        return kind
    return ""
