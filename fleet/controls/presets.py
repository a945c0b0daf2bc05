"""Starting values for a kind of worker. A preset leaves the mode and the limits alone."""

from collections.abc import Mapping
from typing import Any

from fleet.core.values.policy import PolicyValues

_GENERIC = {
    "min_ram_gb": 16.0,
    "min_vram_gb": 8.0,
    "min_cpu_cores": 4.0,
    "min_cuda": 12.0,
    "disk_gb": 40,
    "download_gb": 10.0,
    "warmup_minutes": 5,
}
PRESETS: dict[str, Mapping[str, Any]] = {
    "curio": {name: getattr(PolicyValues(), name) for name in _GENERIC},
    "generic": _GENERIC,
}
