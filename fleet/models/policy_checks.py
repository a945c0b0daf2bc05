"""Reading Policy's text fields, and checking its fields against each other."""

import re
from collections.abc import Iterator
from typing import Any, Protocol

from django.conf import settings

from fleet.core.values.policy import Mode
from fleet.core.values.slots import WORKERS_VARIABLE
from fleet.text import assignments, zones

# vast.ai's limits.
MAX_SCRIPT_CHARS = 16_384
MAX_ENVIRONMENT_CHARS = 32_000

PORT = re.compile(r"([0-9]{1,5})(/udp|/tcp)?")
SET_AT_LAUNCH = ("FLEET_WORKER_NAME", "CURIO_NODE_NAME")

Problems = Iterator[tuple[str, str]]


class Checked(Protocol):
    """Policy's fields and properties, by name. Policy calls this module, so this module can't import it."""

    def __getattribute__(self, name: str) -> Any: ...


def variables(text: str) -> dict[str, str]:
    return assignments.read(text, skip_bad=True)


def problems(policy: Checked) -> dict[str, str]:
    return dict([*_texts(policy), *_environment(policy)]) | conflicts(policy) | leaks(policy)


def conflicts(policy: Checked) -> dict[str, str]:
    """Between fields. These are all that somebody else's change can bring about, and so all that needs the lock."""
    return dict(_conflicts(policy))


def _conflicts(policy: Checked) -> Problems:
    # One limit may be lowered past another: cutting spend in a hurry must never be refused.
    if policy.min_instances > policy.max_instances:
        yield "min_instances", f"{policy.min_instances} is more than max_instances, {policy.max_instances}."
    newest = policy.max_compute_capability
    if newest is not None and newest < policy.min_compute_capability:
        oldest = policy.min_compute_capability
        yield "max_compute_capability", f"{newest:g} is less than min_compute_capability, {oldest:g}."
    if policy.download_gb > policy.disk_gb:
        yield "download_gb", f"{policy.download_gb:g} GB doesn't fit on a disk of {policy.disk_gb} GB."
    if (policy.workers_per_gpu > 1 or policy.vram_per_worker_gb) and "FLEET_SLOTS" in policy.variable_names:
        field = "vram_per_worker_gb" if policy.vram_per_worker_gb else "workers_per_gpu"
        yield field, "The variable FLEET_SLOTS already fixes the number of workers. Use only one of the two."
    if policy.mode in (Mode.AUTO, Mode.APPROVE) and not policy.can_launch:
        yield "image", f"Mode {policy.mode} rents workers, so it needs an image or a vast.ai template."


def _texts(policy: Checked) -> Problems:
    if not zones.named(policy.time_zone):
        yield "time_zone", zones.unknown(policy.time_zone)
    if len(policy.image.split()) > 1:
        yield "image", "An image's name has no spaces."
    if len(policy.start_script) > MAX_SCRIPT_CHARS:
        yield "start_script", f"vast.ai takes {MAX_SCRIPT_CHARS:,} characters at most. Put the rest in the image."
    if not re.fullmatch(r"[\w\s,;]*", policy.image_variables, re.ASCII):
        yield "image_variables", "Give only the variables' names, separated by commas."
    for port in policy.port_list:
        if not (match := PORT.fullmatch(port)) or not 0 < int(match[1]) < 65_536:
            yield "ports", f"{port!r} is not a port. Write them like 8000, 9000/udp."


def _environment(policy: Checked) -> Problems:
    if len(policy.environment) > MAX_ENVIRONMENT_CHARS:
        yield "environment", f"vast.ai takes {MAX_ENVIRONMENT_CHARS:,} characters at most."
        return
    try:
        for name in assignments.read(policy.environment).keys() & SET_AT_LAUNCH:
            yield "environment", f"Each worker gets its own {name} at launch. Remove that line."
        if WORKERS_VARIABLE in policy.variables:
            yield "environment", f"Each launch gets {WORKERS_VARIABLE}. Remove that line, and set workers_per_gpu."
    except assignments.BadLine as error:
        yield "environment", f"Line {error.number} is not NAME=VALUE: {error}"


def leaks(policy: Checked) -> dict[str, str]:
    return {
        field: f"This holds your {setting}, which every host could then read."
        for setting in ("VAST_API_KEY", "OPENAI_API_KEY", "SECRET_KEY")
        for field in ("registry_login", "start_script", "environment")
        if len(key := getattr(settings, setting)) >= 8 and key in getattr(policy, field)
    }
