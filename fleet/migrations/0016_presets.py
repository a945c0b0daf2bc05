from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0015_outcomes"),
    ]

    operations = [
        migrations.AddField(
            model_name="policy",
            name="image_variables",
            field=models.TextField(
                blank=True,
                help_text="Variables that the preset needs and the image already sets, separated by commas. Nothing is rented while one is neither here nor in the environment.",
                verbose_name="variables that the image sets",
            ),
        ),
        migrations.AddField(
            model_name="policy",
            name="preset",
            field=models.CharField(
                blank=True,
                choices=[
                    ("", "none: the image starts the worker"),
                    ("rq", "RQ"),
                    ("celery", "Celery"),
                    ("redis", "Redis list or stream"),
                    ("sql", "SQL query"),
                    ("prometheus", "Prometheus query"),
                    ("http", "HTTP endpoint"),
                    ("generic", "Generic queue"),
                    ("curio", "Curio prover"),
                    ("cuzk", "Curio's cuzk daemon"),
                ],
                help_text="The kind of worker. Each launch gets Fleetwarden's latest start script for it.",
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="alert",
            name="kind",
            field=models.CharField(
                choices=[
                    ("work_late", "work late"),
                    ("jobs_failing", "jobs failing"),
                    ("jobs_lost", "jobs lost"),
                    ("long_drain", "long drain"),
                    ("budget_reached", "budget reached"),
                    ("credit_low", "credit low"),
                    ("launches_failing", "launches failing"),
                    ("worker_settings", "worker settings"),
                    ("launches_in_doubt", "launches in doubt"),
                    ("worker_sick", "worker sick"),
                    ("worker_unmatched", "worker unmatched"),
                    ("instance_stopped", "instance stopped"),
                    ("price_rose", "price rose"),
                    ("rollout_halted", "rollout halted"),
                    ("vast_unreachable", "vast unreachable"),
                    ("demand_unreachable", "demand unreachable"),
                    ("model_unreachable", "model unreachable"),
                    ("destroy_failing", "destroy failing"),
                    ("search_quota", "search quota"),
                    ("charges_differ", "charges differ"),
                    ("instance_found", "instance found"),
                    ("trial_ended", "trial ended"),
                    ("approval_waiting", "approval waiting"),
                    ("agent_not_running", "agent not running"),
                    ("hold_overruled", "hold overruled"),
                    ("from_model", "from model"),
                    ("part_failing", "part failing"),
                    ("clock_wrong", "clock wrong"),
                    ("storage_failing", "storage failing"),
                    ("odd_reading", "odd reading"),
                    ("plan_blocked", "plan blocked"),
                    ("fleet_drained", "fleet drained"),
                    ("cluster_at_risk", "cluster at risk"),
                    ("wake_up", "wake up"),
                    ("digest", "digest"),
                    ("timer_failing", "timer failing"),
                    ("workers_ended", "workers ended"),
                    ("workers_idle", "workers idle"),
                    ("earlier_workers", "earlier workers"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="start_script",
            field=models.TextField(
                blank=True, help_text="A script of your own, which runs in place of the preset's. Hosts can read it."
            ),
        ),
    ]
