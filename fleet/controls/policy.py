"""Changing Policy: validated, recorded, and by a person only."""

import difflib
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from django.db import models

from fleet import alerts, clock, signals, store
from fleet.account import offers
from fleet.controls.presets import PRESETS as PRESETS
from fleet.controls.validation import validate
from fleet.core.values.policy import Mode
from fleet.errors import FleetError
from fleet.ledger import proposals
from fleet.models import Policy, PolicyChange, policy_checks
from fleet.models.policy import SECRET_FIELDS
from fleet.text import redaction

FIELDS = {field.name: field for field in Policy._meta.fields if field.name != "id"}
FILTER_FIELDS = (
    "min_ram_gb",
    "min_vram_gb",
    "min_cpu_cores",
    "min_download_mbps",
    "min_cuda",
    "min_reliability",
    "max_gpus_per_instance",
    "verified_only",
    "gpu_names",
)
SEARCH_FIELDS = {*FILTER_FIELDS, "disk_gb", "max_offer_usd_per_hour"}
TRUTHS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def change(values: Mapping[str, Any], by: str) -> PolicyChange | None:
    """Takes typed values or their text. Returns None if nothing changed, and raises FleetError."""
    with store.locked() as policy:
        before = {name: getattr(policy, name) for name in FIELDS}
        assign(policy, values)
        changed = [name for name in FIELDS if getattr(policy, name) != before[name]]
        if not changed:
            return None
        policy.save()
        redaction.learn(policy.secrets)
        if SEARCH_FIELDS.intersection(changed):
            offers.forget()
        if policy.mode != Mode.APPROVE:
            proposals.void(f"The mode is {policy.mode} now.")
        changes = {name: [shown(name, before[name]), shown(name, getattr(policy, name))] for name in changed}
        record = PolicyChange.objects.create(at=clock.now(), author=by, changes=changes)
        alerts.tell(signals.policy_changed, PolicyChange, change=record)
    return record


def assign(policy: Policy, values: Mapping[str, Any]) -> None:
    """Sets and validates without saving."""
    # A key that was configured later can put a stored field at fault. That stops launches, but never a pause or a cut.
    excused = policy_checks.leaks(policy).keys() - values.keys()
    for name, value in values.items():
        setattr(policy, name, _converted(_field(name), value))
    validate(policy, excused=excused)


def parse(assignments: Iterable[str]) -> dict[str, str]:
    """Reads NAME=VALUE arguments."""
    values = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise FleetError(f"{assignment!r} is not NAME=VALUE.")
        values[name.strip().lower().replace("-", "_")] = value
    return values


def describe(policy: Policy) -> dict[str, str]:
    return {name: shown(name, getattr(policy, name)) for name in FIELDS}


def shown(name: str, value: Any) -> str:
    if name in SECRET_FIELDS and value:
        return "(hidden)"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Decimal | float):
        return f"{value:f}".rstrip("0").rstrip(".") if "." in f"{value:f}" else f"{value:f}"
    return "" if value is None else str(value)


def _field(name: str) -> "models.Field[Any, Any]":
    if name not in FIELDS:
        close = difflib.get_close_matches(name, FIELDS, n=1)
        raise FleetError(f"Policy has no field {name!r}.{f' Did you mean {close[0]}?' if close else ''}")
    return FIELDS[name]


def _converted(field: "models.Field[Any, Any]", value: Any) -> Any:
    if value is None and not field.null:
        value = ""
    if isinstance(value, list | dict):
        raise FleetError(f"{field.name}: Give one value. Several go in one text, separated by commas.")
    if isinstance(value, int | float) and not isinstance(field, models.BooleanField):
        # Through its text, so that 2.5 instances is an error and 0.1 dollars is exact.
        value = str(value)
    if not isinstance(value, str):
        return value
    text = value.strip()
    if field.choices:
        allowed = [choice for choice, _ in field.flatchoices]
        if text.lower() not in allowed:
            raise FleetError(f"{field.name}: {text!r} is not one of {', '.join(allowed)}.")
        return text.lower()
    if isinstance(field, models.BooleanField):
        return TRUTHS.get(text.lower(), text)
    if field.null and text.lower() in ("", "none", "null"):
        return None
    return text.removeprefix("$") if isinstance(field, models.DecimalField) else text
