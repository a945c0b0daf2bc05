"""A wake-up's schedule was a line for cron. It is now days and times on a wall clock, as a rule's is."""

from typing import Any

from django.db import migrations, models

WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


def days_and_times(cron: str) -> dict[str, list[str]]:
    """There were two forms, like `30 2 * * mon,fri` and `15 2-23/6 * * *`."""
    minute, hours, _, _, days = cron.split()
    first, _, step = hours.partition("-23/")
    return {
        "days": WEEKDAYS if days == "*" else days.split(","),
        "times": [f"{hour:02}:{int(minute):02}" for hour in range(int(first), 24, int(step or 24))],
    }


def read_schedules(apps: Any, schema_editor: Any) -> None:
    wake_ups = apps.get_model("agent", "WakeUp").objects
    for wake_up in wake_ups.exclude(cron=""):
        wake_ups.filter(id=wake_up.id).update(**days_and_times(wake_up.cron))


class Migration(migrations.Migration):
    dependencies = [
        ("agent", "0007_log_readings"),
    ]

    operations = [
        migrations.AddField(
            model_name="wakeup",
            name="days",
            field=models.JSONField(blank=True, default=list, help_text="On which it repeats, as a rule's."),
        ),
        migrations.AddField(
            model_name="wakeup",
            name="times",
            field=models.JSONField(blank=True, default=list, help_text="Of each such day, like 08:00."),
        ),
        migrations.RunPython(read_schedules, migrations.RunPython.noop),
        migrations.RemoveField(model_name="wakeup", name="cron"),
    ]
