"""A rule held a list of one entry twice: in the list, and in a column of its own."""

from typing import Any

from django.db import migrations

SINGULARS = {"countries": "country", "gpu_names": "gpu_name", "machine_ids": "machine_id", "host_ids": "host_id"}


def fold_into_lists(apps: Any, schema_editor: Any) -> None:
    for rule in apps.get_model("fleet", "Rule").objects.all():
        for many, one in SINGULARS.items():
            entry = getattr(rule, one)
            if entry not in (None, "", *getattr(rule, many)):
                getattr(rule, many).append(entry)
                rule.save()


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0025_environment_for_dotenv"),
    ]

    operations = [
        migrations.RunPython(fold_into_lists, migrations.RunPython.noop),
        *(migrations.RemoveField(model_name="rule", name=name) for name in SINGULARS.values()),
    ]
