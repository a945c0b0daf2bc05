from typing import Any

from django.db import migrations

POOL_KINDS = [
    "work_late",
    "jobs_failing",
    "jobs_lost",
    "long_drain",
    "launches_failing",
    "worker_settings",
    "worker_sick",
    "worker_unmatched",
    "instance_stopped",
    "price_rose",
    "rollout_halted",
    "demand_unreachable",
    "instance_found",
    "trial_ended",
    "went_back",
    "odd_reading",
    "plan_blocked",
    "cluster_at_risk",
    "workers_idle",
]


def fill(apps: Any, editor: Any) -> None:
    """All that there is becomes the pool `default`, but for other people's instances and the account's alerts."""
    apps.get_model("fleet", "Instance").objects.filter(owner="foreign").update(pool="")
    apps.get_model("fleet", "Alert").objects.filter(kind__in=POOL_KINDS).update(pool="default")


class Migration(migrations.Migration):
    dependencies = [("fleet", "0030_pools")]

    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
