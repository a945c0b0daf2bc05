"""A start script that a release supplied gives way to its preset's name, so that fixes reach it. Edited ones stay."""

import hashlib
import json
import re
from typing import Any

from django.conf import settings
from django.db import migrations

WORKER_FIELDS = "image template_hash registry_login launch_type ports start_script environment disk_gb"
# By the start of the script's SHA-256.
RELEASED = {
    "1d07214cbeb622eda87a87cf32f53d8c": "generic",  # examples/worker.sh of releases 1 and 2
    "75399a8ea58ce1dba68163f88ca6a061": "curio",  # examples/curio-prover.sh of release 1
    "91e49b29631e5ecb777ccb33e695b18b": "curio",  # and of release 2
    "ba5575f5b4fc3591e6e4f47b882473ed": "cuzk",
    "f34f02c57a8037b7fb54f44565806ec7": "rq",
    "e7a9c5261ef6afe757605d0f7aac24f4": "celery",
    "25462edc7c6509775919191084f74dff": "http",  # which the presets redis, sql and prometheus shared
}
JSON_OPTION = re.compile(r"(?:--serializer[ =]+|-S *)['\"]?(?:json|rq\.serializers\.JSONSerializer)\b")


def preset_of(script: str) -> str:
    preset = RELEASED.get(hashlib.sha256(script.replace("\r\n", "\n").strip().encode()).hexdigest()[:32], "")
    queue = re.match(r"redis|sql|prometheus", settings.DEMAND_URL)
    return queue[0] if queue and preset == "http" else preset


def sets(environment: str, name: str) -> bool:
    return bool(re.search(rf"^[ \t]*(?:export[ \t]+)?{name}[ \t]*=", environment, re.MULTILINE))


def with_line(environment: str, name: str, value: str) -> str:
    return environment if sets(environment, name) else f"{environment.rstrip()}\n{name}={value}".lstrip()


def upgraded(worker: dict[str, Any]) -> dict[str, Any]:
    """The added variables keep what the old script did."""
    preset = preset_of(worker["start_script"])
    if not preset:
        return {**worker, "preset": ""}
    environment = worker["environment"]
    if preset == "rq":
        lines = "\n".join(line for line in environment.split("\n") if sets(line, "RQ_OPTIONS"))
        environment = with_line(environment, "RQ_SERIALIZER", "json" if JSON_OPTION.search(lines) else "pickle")
    if preset == "generic":
        environment = with_line(environment, "FLEET_SLOTS", "1")
    return {**worker, "preset": preset, "start_script": "", "environment": environment}


def version(worker: dict[str, Any]) -> str:
    values = {**worker, "start_script": worker["start_script"] or worker.get("preset", "")}
    return hashlib.sha256(json.dumps([values[name] for name in WORKER_FIELDS.split()]).encode()).hexdigest()[:8]


def rename_version(apps: Any, before: str, after: str) -> None:
    """Whatever was of that version stays current or proven, or the upgrade would outdate every worker."""
    apps.get_model("fleet", "Instance").objects.filter(version=before).update(version=after)
    for state in apps.get_model("fleet", "FleetState").objects.all():
        for name in ("health", "rollout", "trend", "notes"):
            setattr(state, name, json.loads(json.dumps(getattr(state, name)).replace(f'"{before}"', f'"{after}"')))
        state.save()


def recognise_scripts(apps: Any, schema_editor: Any) -> None:
    policies = apps.get_model("fleet", "Policy").objects
    states = apps.get_model("fleet", "FleetState").objects
    current = policies.values(*WORKER_FIELDS.split()).first()
    proven = states.values_list("proven_worker", flat=True).first()
    if current:
        policies.update(**upgraded(current))
    if proven:
        states.update(proven_worker=upgraded(proven))
    for worker in filter(None, (current, proven)):
        rename_version(apps, version(worker), version(upgraded(worker)))
        if preset_of(worker["start_script"]) == "generic" and not sets(worker["environment"], "JOB_COMMAND"):
            # Without this name, the generic preset would leave the start to the image.
            policies.update(image_variables="JOB_COMMAND")


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0018_surplus_releases"),
    ]

    operations = [
        migrations.RunPython(recognise_scripts, migrations.RunPython.noop),
    ]
