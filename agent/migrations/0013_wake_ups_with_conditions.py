from typing import Any

from django.db import migrations, models


def gather_conditions(apps: Any, schema_editor: Any) -> None:
    for wake_up in apps.get_model("agent", "WakeUp").objects.using(schema_editor.connection.alias).exclude(figure=""):
        wake_up.conditions = [[wake_up.figure, wake_up.comparison, wake_up.value or 0, None]]
        wake_up.waits = True
        wake_up.save()


def keep_first_condition(apps: Any, schema_editor: Any) -> None:
    for wake_up in apps.get_model("agent", "WakeUp").objects.using(schema_editor.connection.alias).filter(waits=True):
        wake_up.figure, wake_up.comparison, wake_up.value, _ = wake_up.conditions[0]
        wake_up.save()


class Migration(migrations.Migration):
    dependencies = [("agent", "0012_wake_ups_that_act")]

    operations = [
        migrations.AlterField(
            "wakeup",
            "then",
            models.TextField(blank=True, help_text="The operation that is done then, in its author's name."),
        ),
        migrations.AddField(
            "wakeup", "until", models.TextField(blank=True, help_text="When that operation is taken back, in words.")
        ),
        migrations.AddField(
            "wakeup",
            "conditions",
            models.JSONField(blank=True, default=list, help_text="Each a figure, comparison, value and instance."),
        ),
        migrations.AddField(
            "wakeup",
            "waits",
            models.BooleanField(default=False, help_text="For the conditions, as against reading them at a set time."),
        ),
        migrations.AddField(
            "wakeup", "lasting", models.DurationField(blank=True, null=True, help_text="For how long they must hold.")
        ),
        migrations.AddField(
            "wakeup",
            "starts_at",
            models.DateTimeField(blank=True, null=True, help_text="They are not read before this."),
        ),
        migrations.AddField("wakeup", "ends_at", models.DateTimeField(blank=True, null=True)),
        migrations.AddField(
            "wakeup",
            "owes_operation",
            models.BooleanField(default=False, help_text="It has come, and `then` hasn't been begun."),
        ),
        migrations.AlterField(
            "wakeup",
            "armed",
            models.BooleanField(default=True, help_text="The conditions have been false, or need not have been."),
        ),
        migrations.AlterField(
            "wakeup",
            "crossed_at",
            models.DateTimeField(blank=True, null=True, help_text="The first reading that met them."),
        ),
        migrations.RunPython(gather_conditions, keep_first_condition),
    ]
