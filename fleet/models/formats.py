"""The version of the core's values that are stored as JSON, and the upgrades from earlier versions.

A new field only needs a default. To rename a field or change its meaning, raise FORMAT and add an upgrade.
"""

from collections.abc import Callable
from typing import Any

from fleet.errors import FleetError

Stored = dict[str, Any]

FORMAT = 3
KEY = "format"  # release 1 wrote none
VERSIONED = {"CheckIn", "Demand", "LaunchHealth", "Quote", "Rollout", "Spend", "Tally", "Trend", "WatchNotes"}


def _renamed(stored: Stored, old: str, new: str) -> Stored:
    upgraded = dict(stored)
    if old in upgraded:
        upgraded[new] = upgraded.pop(old)
    return upgraded


def _with_typed_hardware(stored: Stored, key: str) -> Stored:
    """Up to format 2, the entries under `key` gave their hardware as a name, such as "RTX 4090 / 256+ GB"."""
    entries = []
    for entry in map(dict, stored.get(key, ())):
        name = entry.pop("hardware_class", "")
        gpu_name, _, tier = name.removesuffix("+ GB").rpartition(" / ")
        if tier.isdecimal():
            entry["hardware"] = {"gpu_name": gpu_name, "ram_tier_gb": int(tier)}
        else:
            entry["hardware"] = {"gpu_name": name, "ram_tier_gb": 0}
        entries.append(entry)
    return {**stored, key: entries}


# By the value's class and the format that it is upgraded from.
UPGRADES: dict[tuple[str, int], Callable[[Stored], Stored]] = {
    ("Trend", 1): lambda trend: {name: value for name, value in trend.items() if name != "unexplained"},  # never read
    ("Trend", 2): lambda trend: _renamed(trend, "level", "snark_market"),
    ("WatchNotes", 2): lambda notes: _with_typed_hardware(_renamed(notes, "strains", "cutbacks"), "suspects"),
    ("LaunchHealth", 2): lambda health: _with_typed_hardware(health, "attempts"),
}


def stamped(kind: type, stored: Any) -> Any:
    if kind.__name__ in VERSIONED:
        return {**stored, KEY: FORMAT}
    return stored


def upgraded(kind: type, stored: Stored) -> Stored:
    written = stored.get(KEY, 1) if stored else FORMAT
    if written > FORMAT:
        raise FleetError("A later release of Fleetwarden wrote this database. Run that release, or restore a backup.")
    for version in range(written, FORMAT):
        stored = {**UPGRADES.get((kind.__name__, version), dict)(stored), KEY: version + 1}
    return stored
