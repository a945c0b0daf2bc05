import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0026_rule_terms_are_lists"),
    ]

    operations = [
        migrations.AddField(
            model_name="approval",
            name="joint_effect",
            field=models.TextField(blank=True, help_text="What it does together with the others that wait."),
        ),
        migrations.AddField(
            model_name="fleetstate",
            name="held_plan",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="fleetstate",
            name="held_until",
            field=models.DateTimeField(help_text="The end of the hold on the plan.", null=True),
        ),
        migrations.AddField(
            model_name="fleetstate",
            name="image_trial",
            field=models.JSONField(help_text="A switch of image that is taken back if it proves worse.", null=True),
        ),
        migrations.AddField(
            model_name="policy",
            name="tokens_per_day",
            field=models.IntegerField(
                default=2000000,
                help_text="Once the model has used this many in 24 hours, it only answers messages, and the planner runs the fleet.",
                validators=[
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(1000000000),
                ],
                verbose_name="tokens per day",
            ),
        ),
        migrations.AddField(
            model_name="policy",
            name="usd_per_million_prompt_tokens",
            field=models.DecimalField(
                blank=True,
                decimal_places=4,
                default=None,
                help_text="What your provider charges for what the model reads. With it, the site shows what the model costs.",
                max_digits=12,
                null=True,
                validators=[django.core.validators.MinValueValidator(0)],
                verbose_name="price of a million prompt tokens ($)",
            ),
        ),
        migrations.AddField(
            model_name="policy",
            name="usd_per_million_reply_tokens",
            field=models.DecimalField(
                blank=True,
                decimal_places=4,
                default=None,
                help_text="What your provider charges for what the model writes. If only one price is given, it stands for both.",
                max_digits=12,
                null=True,
                validators=[django.core.validators.MinValueValidator(0)],
                verbose_name="price of a million reply tokens ($)",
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
                    ("not_taken_back", "not taken back"),
                    ("went_back", "went back"),
                    ("token_limit", "token limit"),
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
    ]
