"""Starting values for a kind of worker. A preset leaves the mode and the limits alone."""

from collections.abc import Mapping
from typing import Any

from fleet.core.values.policy import PolicyValues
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
