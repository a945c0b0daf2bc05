from typing import Any

from django.db import migrations, models


def mark_failures(apps: Any, schema_editor: Any) -> None:
    """Until now, every run that asked a model needed an answer in words."""
    apps.get_model("agent", "Run").objects.filter(model_calls__gt=0, reply_id=None).update(model_failed=True)


class Migration(migrations.Migration):
    dependencies = [
        ("agent", "0008_wake_ups_repeat_like_rules"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="model_failed",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="reply_limit",
            field=models.IntegerField(default=0, help_text="The tokens that a reply was allowed, if that was raised."),
        ),
        migrations.AlterField(
            model_name="run",
            name="trigger",
            field=models.CharField(
                choices=[
                    ("schedule", "the schedule"),
                    ("feedback", "feedback"),
                    ("alert", "a critical alert"),
                    ("recovery", "a run that was cut off"),
                    ("person", "a person"),
                    ("command", "the command line"),
                    ("wake_up", "a wake-up"),
                    ("review", "the daily review"),
                ],
                default="command",
                max_length=8,
                verbose_name="started by",
            ),
        ),
        migrations.RunPython(mark_failures, migrations.RunPython.noop),
    ]
