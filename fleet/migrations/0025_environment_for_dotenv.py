"""python-dotenv now reads Policy's environment directly. Each line that it would read differently is rewritten."""

import re
from importlib import import_module
from io import StringIO
from typing import Any

from django.db import migrations
from dotenv.parser import parse_stream

versions = import_module("fleet.migrations.0019_released_scripts")

NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
TYPOGRAPHIC_START = re.compile(r"^([^=]*=\s*)[\u201c\u2018]")
COMMENT = re.compile(r"""(?:\s*+#[^"']*+|\s++#.*)?""")


def closing_quote(value: str) -> int | None:
    """Where release 2 took a quoted value to end. It tried an escaped quote only if no other would do."""
    if not value.startswith(('"', "'", "\u201c", "\u2018")):
        return None
    closers = value[0] if value.endswith(value[0]) else f"{value[0]}\u201d\u2019"
    places = [index for index in range(1, len(value)) if value[index] in closers]
    escaped = {index for index in places if value[index - 1 : index + 1] == '\\"'}
    in_order = [index for index in places if index not in escaped] + sorted(escaped, reverse=True)
    return next((index for index in in_order if COMMENT.fullmatch(value, index + 1)), None)


def as_release_2_read(line: str) -> str:
    """The line in the strict form that release 2 handed on to python-dotenv."""
    name, _, value = line.strip().partition("=")
    value = value.strip()
    end = closing_quote(value)
    if end is None:
        return TYPOGRAPHIC_START.sub(r'\1"', line.strip())
    meant = value[1:end].replace('\\"', '"') if value[0] == '"' else value[1:end]
    escaped = re.sub(r"[\\']", r"\\\g<0>", meant)
    return f"{name}='{escaped}'{value[end + 1 :]}"


def meaning(line: str) -> dict[str, str] | None:
    values = {}
    for name, value, _, failed in parse_stream(StringIO(line)):
        if name and NAME.fullmatch(name) and value is not None and "\0" not in value:
            values[name] = value
        elif failed or name:
            return None
    return values


def rewritten(line: str) -> str:
    strict = as_release_2_read(line)
    if meaning(strict) is None:
        return f"# {line}"  # It was skipped, and its open quote could now swallow the lines below.
    if meaning(strict) == meaning(line) and not TYPOGRAPHIC_START.match(line):
        return line
    return strict


def upgraded(worker: dict[str, Any]) -> dict[str, Any]:
    return {**worker, "environment": "\n".join(map(rewritten, worker["environment"].split("\n")))}


def rewrite_environment(apps: Any, schema_editor: Any) -> None:
    policies = apps.get_model("fleet", "Policy").objects
    states = apps.get_model("fleet", "FleetState").objects
    current = policies.values("preset", *versions.WORKER_FIELDS.split()).first()
    proven = states.values_list("proven_worker", flat=True).first()
    if current:
        policies.update(**upgraded(current))
    if proven:
        states.update(proven_worker=upgraded(proven))
    for worker in filter(None, (current, proven)):
        versions.rename_version(apps, versions.version(worker), versions.version(upgraded(worker)))


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0024_restarts"),
    ]

    operations = [
        migrations.RunPython(rewrite_environment, migrations.RunPython.noop),
    ]
