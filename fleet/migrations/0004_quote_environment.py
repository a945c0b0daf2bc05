"""Policy's environment is now read as a .env file is, where a # starts a comment and quotes must close."""

import hashlib
import json
import re
from typing import Any

from django.db import migrations, models

VARIABLE = re.compile(r"(\s*(?:export\s+)?[A-Za-z_][A-Za-z0-9_]*\s*=)(.*)")
READ_THE_SAME = re.compile(r"""(?!["'\u201c\u2018#])(?:\S|[ \t](?!#))*|(["'])[^"'\u201d\u2019]*\1""")
WORKER_FIELDS = "image template_hash registry_login launch_type ports start_script environment disk_gb"


def quoted(line: str) -> str:
    variable = VARIABLE.fullmatch(line)
    if not variable or READ_THE_SAME.fullmatch(variable[2].rstrip().lstrip(" \t")):
        return line
    value = variable[2].strip()
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    return '{}"{}"'.format(variable[1], value.replace('"', '\\"'))


def version(policy: Any) -> str:
    worker = json.dumps([getattr(policy, name) for name in WORKER_FIELDS.split()])
    return hashlib.sha256(worker.encode()).hexdigest()[:8]


def quote_environment(apps: Any, schema_editor: Any) -> None:
    """The version is a digest of the text. Whatever was of the current version stays so, or a rollout would be due."""
    for policy in apps.get_model("fleet", "Policy").objects.all():
        before = version(policy)
        policy.environment = "\n".join(map(quoted, policy.environment.split("\n")))
        if (after := version(policy)) == before:
            continue
        policy.save()
        apps.get_model("fleet", "Instance").objects.filter(version=before).update(version=after)
        for state in apps.get_model("fleet", "FleetState").objects.all():
            stored = json.dumps([state.health, state.rollout])
            state.health, state.rollout = json.loads(stored.replace(f'"{before}"', f'"{after}"'))
            state.save()


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0003_queue_days"),
    ]

    operations = [
        migrations.AlterField(
            model_name="policy",
            name="environment",
            field=models.TextField(
                blank=True,
                help_text="One NAME=VALUE to a line, as in .env: quote a value that holds a #. Hosts can read it.",
            ),
        ),
        migrations.RunPython(quote_environment, migrations.RunPython.noop),
    ]
