from decimal import Decimal

import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import fleet.models.columns
import fleet.models.state


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="HardwareClass",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("launches", models.IntegerField(default=0)),
                ("failures", models.IntegerField(default=0)),
                ("boots", models.IntegerField(default=0)),
                ("boot_minutes", models.FloatField(default=0)),
                ("busy_gpu_hours", models.FloatField(default=0)),
                ("busy_jobs", models.BigIntegerField(default=0)),
                ("jobs", models.BigIntegerField(default=0)),
                (
                    "spent_usd",
                    models.DecimalField(
                        decimal_places=9, default=Decimal("0"), max_digits=18, verbose_name="spent ($)"
                    ),
                ),
                ("name", models.TextField(unique=True)),
            ],
            options={
                "verbose_name_plural": "hardware classes",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Lease",
            fields=[
                ("name", models.CharField(max_length=20, primary_key=True, serialize=False)),
                ("token", models.CharField(blank=True, max_length=32)),
                ("holder", models.TextField(blank=True)),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Machine",
            fields=[
                ("launches", models.IntegerField(default=0)),
                ("failures", models.IntegerField(default=0)),
                ("boots", models.IntegerField(default=0)),
                ("boot_minutes", models.FloatField(default=0)),
                ("busy_gpu_hours", models.FloatField(default=0)),
                ("busy_jobs", models.BigIntegerField(default=0)),
                ("jobs", models.BigIntegerField(default=0)),
                (
                    "spent_usd",
                    models.DecimalField(
                        decimal_places=9, default=Decimal("0"), max_digits=18, verbose_name="spent ($)"
                    ),
                ),
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("hardware_class", models.TextField(blank=True)),
                ("location", models.TextField(blank=True)),
                ("ban_reason", models.TextField(blank=True)),
                ("banned_until", models.DateTimeField(blank=True, help_text="Empty for a person's ban.", null=True)),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Offer",
            fields=[
                ("machine_id", models.BigIntegerField(db_index=True, verbose_name="machine")),
                ("host_id", models.BigIntegerField(default=0, verbose_name="host")),
                ("gpu_name", models.TextField(blank=True, verbose_name="GPU")),
                ("num_gpus", models.IntegerField(default=1, verbose_name="GPUs")),
                ("gpu_ids", models.JSONField(blank=True, default=list)),
                ("gpu_ram_gb", models.FloatField(default=0, verbose_name="VRAM (GB)")),
                ("cpu_ram_gb", models.FloatField(default=0, verbose_name="RAM (GB)")),
                ("cpu_cores", models.FloatField(default=0, verbose_name="cores")),
                ("cuda", models.FloatField(default=0, verbose_name="CUDA")),
                ("verified", models.BooleanField(default=False)),
                ("reliability", models.FloatField(default=0)),
                ("country", models.CharField(blank=True, max_length=2)),
                ("location", models.TextField(blank=True)),
                ("download_mbps", models.FloatField(default=0, verbose_name="download (Mbit/s)")),
                (
                    "gpu_per_hour",
                    models.DecimalField(
                        decimal_places=9, default=Decimal("0"), max_digits=18, verbose_name="GPUs ($/h)"
                    ),
                ),
                (
                    "disk_per_hour",
                    models.DecimalField(
                        decimal_places=9, default=Decimal("0"), max_digits=18, verbose_name="disk ($/h)"
                    ),
                ),
                (
                    "download_per_gb",
                    models.DecimalField(
                        decimal_places=9, default=Decimal("0"), max_digits=18, verbose_name="download ($/GB)"
                    ),
                ),
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("disk_gb", models.FloatField(default=0, verbose_name="free disk (GB)")),
                ("ends_at", models.DateTimeField(blank=True, null=True, verbose_name="contract ends")),
                ("seen_at", models.DateTimeField(db_index=True)),
                (
                    "position",
                    models.IntegerField(
                        blank=True,
                        db_index=True,
                        help_text="In the latest search. Empty once it is no longer offered.",
                        null=True,
                    ),
                ),
            ],
            options={
                "ordering": ["position"],
            },
        ),
        migrations.CreateModel(
            name="Pace",
            fields=[
                ("endpoint", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("next_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="PolicyChange",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_index=True)),
                ("author", models.TextField()),
                ("changes", models.JSONField(help_text="Each field's name, with its value before and after.")),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Rule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[("avoid", "avoid"), ("cap", "cap"), ("floor", "floor")],
                        help_text="avoid rents none of something, cap sets a ceiling under Policy's, floor keeps capacity ready.",
                        max_length=5,
                    ),
                ),
                (
                    "country",
                    models.CharField(
                        blank=True,
                        help_text="Avoid. A two-letter code, like NO.",
                        max_length=60,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^\\s*[A-Za-z]{2}\\s*$", "Write a country as its two-letter code, like NO."
                            )
                        ],
                    ),
                ),
                (
                    "gpu_name",
                    models.CharField(
                        blank=True, help_text="Avoid. Like RTX 3090.", max_length=60, verbose_name="GPU model"
                    ),
                ),
                (
                    "machine_id",
                    models.PositiveBigIntegerField(
                        blank=True, help_text="Avoid. vast.ai's id.", null=True, verbose_name="machine"
                    ),
                ),
                (
                    "host_id",
                    models.PositiveBigIntegerField(
                        blank=True, help_text="Avoid. vast.ai's id.", null=True, verbose_name="host"
                    ),
                ),
                (
                    "usd_per_hour",
                    models.DecimalField(
                        blank=True,
                        decimal_places=2,
                        help_text="Cap.",
                        max_digits=12,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="$ per hour",
                    ),
                ),
                ("instances", models.PositiveSmallIntegerField(blank=True, help_text="Cap or floor.", null=True)),
                (
                    "jobs_per_hour",
                    models.FloatField(
                        blank=True,
                        help_text="Floor.",
                        null=True,
                        validators=[
                            fleet.models.columns.finite,
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000000.0),
                        ],
                    ),
                ),
                (
                    "starts_at",
                    models.DateTimeField(blank=True, help_text="Empty means now. A floor is ready by this time."),
                ),
                (
                    "ends_at",
                    models.DateTimeField(blank=True, help_text="Empty means until somebody ends it.", null=True),
                ),
                ("reason", models.TextField(blank=True, max_length=1000)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("draft", "waiting for a click"),
                            ("active", "active"),
                            ("rejected", "rejected"),
                            ("lapsed", "lapsed"),
                            ("ended", "ended"),
                        ],
                        db_index=True,
                        default="active",
                        max_length=8,
                    ),
                ),
                (
                    "ending_reason",
                    models.TextField(blank=True, help_text="Set while the model's wish to end it waits for a click."),
                ),
                ("created_at", models.DateTimeField()),
                ("author", models.TextField(blank=True)),
                ("decided_by", models.TextField(blank=True)),
                (
                    "message_id",
                    models.BigIntegerField(blank=True, db_index=True, null=True, verbose_name="from message"),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("work_late", "work late"),
                            ("budget_reached", "budget reached"),
                            ("credit_low", "credit low"),
                            ("launches_failing", "launches failing"),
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
                        ],
                        max_length=20,
                    ),
                ),
                ("subject", models.TextField(blank=True)),
                (
                    "severity",
                    models.CharField(
                        choices=[("info", "info"), ("warning", "warning"), ("critical", "critical")], max_length=8
                    ),
                ),
                ("text", models.TextField()),
                ("count", models.IntegerField(default=1, verbose_name="times raised")),
                ("opened_at", models.DateTimeField()),
                ("last_seen_at", models.DateTimeField()),
                ("resolved_at", models.DateTimeField(blank=True, db_index=True, null=True)),
                ("acknowledged_at", models.DateTimeField(blank=True, null=True)),
                ("acknowledged_by", models.TextField(blank=True)),
                ("observed_at", models.DateTimeField(blank=True, null=True, verbose_name="shown to the agent")),
                (
                    "deliver_at",
                    models.DateTimeField(blank=True, db_index=True, null=True, verbose_name="next delivery"),
                ),
                ("delivered_at", models.DateTimeField(blank=True, null=True)),
                ("failed_deliveries", models.IntegerField(default=0)),
                (
                    "reached",
                    models.JSONField(
                        blank=True,
                        default=list,
                        help_text="Digests of the addresses that a partly failed delivery did reach.",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("resolved_at", None)), fields=("kind", "subject"), name="one_open_alert"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="FleetState",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(default=fleet.models.state.configured_kind, max_length=7)),
                ("label_prefix", models.CharField(default=fleet.models.state.new_label_prefix, max_length=20)),
                ("trend", models.JSONField(default=dict)),
                ("spend", models.JSONField(default=dict)),
                ("health", models.JSONField(default=dict)),
                ("notes", models.JSONField(default=dict)),
                ("rollout", models.JSONField(null=True)),
                ("demand", models.JSONField(null=True)),
                ("watched_at", models.DateTimeField(null=True)),
                ("listed_at", models.DateTimeField(null=True)),
                ("demand_at", models.DateTimeField(null=True)),
                ("credit", models.DecimalField(decimal_places=9, max_digits=18, null=True)),
                ("total_usd", models.DecimalField(decimal_places=9, default=Decimal("0"), max_digits=18)),
                ("total_jobs", models.BigIntegerField(default=0)),
                ("vast_error", models.TextField(blank=True)),
                ("vast_failing_since", models.DateTimeField(null=True)),
                ("demand_error", models.TextField(blank=True)),
                ("demand_failing_since", models.DateTimeField(null=True)),
                ("quoted_at", models.DateTimeField(null=True)),
                ("search_day", models.DateField(null=True)),
                ("search_rows", models.IntegerField(default=0)),
                ("search_blocked_until", models.DateTimeField(null=True)),
                ("housekept_at", models.DateTimeField(null=True)),
                (
                    "restored_at",
                    models.DateTimeField(help_text="Set until the spend has been rebuilt from charges.", null=True),
                ),
            ],
            options={
                "constraints": [models.CheckConstraint(condition=models.Q(("id", 1)), name="one_fleet_state")],
            },
        ),
        migrations.CreateModel(
            name="Instance",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("machine_id", models.BigIntegerField(db_index=True, verbose_name="machine")),
                ("host_id", models.BigIntegerField(default=0, verbose_name="host")),
                ("gpu_name", models.TextField(blank=True, verbose_name="GPU")),
                ("num_gpus", models.IntegerField(default=1, verbose_name="GPUs")),
                ("gpu_ids", models.JSONField(blank=True, default=list)),
                ("gpu_ram_gb", models.FloatField(default=0, verbose_name="VRAM (GB)")),
                ("cpu_ram_gb", models.FloatField(default=0, verbose_name="RAM (GB)")),
                ("cpu_cores", models.FloatField(default=0, verbose_name="cores")),
                ("cuda", models.FloatField(default=0, verbose_name="CUDA")),
                ("verified", models.BooleanField(default=False)),
                ("reliability", models.FloatField(default=0)),
                ("country", models.CharField(blank=True, max_length=2)),
                ("location", models.TextField(blank=True)),
                ("download_mbps", models.FloatField(default=0, verbose_name="download (Mbit/s)")),
                (
                    "gpu_per_hour",
                    models.DecimalField(
                        decimal_places=9, default=Decimal("0"), max_digits=18, verbose_name="GPUs ($/h)"
                    ),
                ),
                (
                    "disk_per_hour",
                    models.DecimalField(
                        decimal_places=9, default=Decimal("0"), max_digits=18, verbose_name="disk ($/h)"
                    ),
                ),
                (
                    "download_per_gb",
                    models.DecimalField(
                        decimal_places=9, default=Decimal("0"), max_digits=18, verbose_name="download ($/GB)"
                    ),
                ),
                ("label", models.TextField(unique=True)),
                (
                    "owner",
                    models.CharField(
                        choices=[("ours", "rented here"), ("adopted", "adopted"), ("foreign", "not ours")],
                        default="ours",
                        max_length=8,
                    ),
                ),
                (
                    "instance_id",
                    models.BigIntegerField(blank=True, db_index=True, null=True, verbose_name="vast.ai id"),
                ),
                ("offer_id", models.BigIntegerField(blank=True, null=True, verbose_name="offer")),
                ("name", models.TextField(blank=True, verbose_name="worker name")),
                (
                    "purpose",
                    models.CharField(
                        choices=[
                            ("work", "work"),
                            ("extra", "extra"),
                            ("probe", "probe"),
                            ("canary", "canary"),
                            ("replacement", "replacement"),
                            ("trial", "trial"),
                        ],
                        default="work",
                        max_length=16,
                    ),
                ),
                ("version", models.CharField(blank=True, max_length=16, verbose_name="worker version")),
                (
                    "phase",
                    models.CharField(
                        choices=[
                            ("requested", "requested"),
                            ("loading", "loading"),
                            ("warming", "warming"),
                            ("working", "working"),
                            ("draining", "draining"),
                            ("stopped", "stopped"),
                            ("gone", "gone"),
                        ],
                        max_length=10,
                    ),
                ),
                ("phase_since", models.DateTimeField()),
                ("requested_at", models.DateTimeField()),
                ("ready_at", models.DateTimeField(blank=True, null=True)),
                ("ends_at", models.DateTimeField(blank=True, null=True, verbose_name="contract ends")),
                (
                    "fault",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("never_started", "never started"),
                            ("exited", "exited"),
                            ("offline", "offline"),
                            ("takes_no_work", "takes no work"),
                            ("failing_jobs", "failing jobs"),
                            ("too_slow", "too slow"),
                            ("failed_benchmark", "failed benchmark"),
                            ("contract_ending", "contract ending"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("loading", "loading"),
                            ("running", "running"),
                            ("stopped", "stopped"),
                            ("exited", "exited"),
                            ("offline", "offline"),
                            ("unknown", "unknown"),
                        ],
                        max_length=10,
                        verbose_name="vast.ai status",
                    ),
                ),
                ("status_message", models.TextField(blank=True)),
                ("vast_label", models.TextField(blank=True, verbose_name="label at vast.ai")),
                ("ssh_host", models.TextField(blank=True)),
                ("ssh_port", models.IntegerField(blank=True, null=True)),
                ("running", models.IntegerField(blank=True, null=True, verbose_name="jobs in hand")),
                ("idle_since", models.DateTimeField(blank=True, null=True)),
                ("jobs", models.BigIntegerField(default=0)),
                ("failed_jobs", models.BigIntegerField(default=0)),
                ("busy_hours", models.FloatField(default=0)),
                ("busy_jobs", models.BigIntegerField(default=0)),
                (
                    "spent_usd",
                    models.DecimalField(
                        decimal_places=9, default=Decimal("0"), max_digits=18, verbose_name="spent ($)"
                    ),
                ),
                (
                    "charged_usd",
                    models.DecimalField(
                        blank=True, decimal_places=9, max_digits=18, null=True, verbose_name="charged by vast.ai ($)"
                    ),
                ),
                (
                    "charge_difference",
                    models.DecimalField(
                        decimal_places=9,
                        default=Decimal("0"),
                        max_digits=18,
                        verbose_name="charged above our count ($)",
                    ),
                ),
                ("check_in", models.JSONField(blank=True, null=True)),
                ("tally", models.JSONField(blank=True, default=dict)),
            ],
            options={
                "ordering": ["-id"],
                "indexes": [
                    models.Index(fields=["phase", "phase_since"], name="fleet_insta_phase_35342a_idx"),
                    models.Index(fields=["phase", "id"], name="fleet_insta_phase_7dc980_idx"),
                ],
            },
        ),
        migrations.CreateModel(
            name="InstanceEvent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                (
                    "phase",
                    models.CharField(
                        choices=[
                            ("requested", "requested"),
                            ("loading", "loading"),
                            ("warming", "warming"),
                            ("working", "working"),
                            ("draining", "draining"),
                            ("stopped", "stopped"),
                            ("gone", "gone"),
                        ],
                        max_length=10,
                    ),
                ),
                ("text", models.TextField(blank=True)),
                (
                    "instance",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="events", to="fleet.instance"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="LogLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_index=True)),
                ("text", models.TextField()),
                (
                    "instance",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="log_lines", to="fleet.instance"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Policy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            ("observe", "observe"),
                            ("approve", "approve"),
                            ("auto", "auto"),
                            ("paused", "paused"),
                        ],
                        default="observe",
                        help_text="observe records what it would do, approve waits for a click, auto acts, paused stops the runs.",
                        max_length=10,
                    ),
                ),
                (
                    "max_usd_per_hour",
                    models.DecimalField(
                        decimal_places=2,
                        default=Decimal("15.0"),
                        help_text="For the whole fleet, disks included.",
                        max_digits=12,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="limit per hour ($)",
                    ),
                ),
                (
                    "max_usd_per_day",
                    models.DecimalField(
                        decimal_places=2,
                        default=Decimal("250.0"),
                        help_text="Over any 24 hours.",
                        max_digits=12,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="limit per day ($)",
                    ),
                ),
                (
                    "max_usd_per_month",
                    models.DecimalField(
                        blank=True,
                        decimal_places=2,
                        default=None,
                        help_text="Per calendar month in UTC. Empty means no limit.",
                        max_digits=12,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="limit per month ($)",
                    ),
                ),
                (
                    "max_usd_per_job",
                    models.DecimalField(
                        blank=True,
                        decimal_places=4,
                        default=None,
                        help_text="What a job is worth. The fleet doesn't grow at a higher cost.",
                        max_digits=12,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="limit per job ($)",
                    ),
                ),
                (
                    "max_offer_usd_per_hour",
                    models.DecimalField(
                        decimal_places=3,
                        default=Decimal("2.0"),
                        help_text="For one instance, with all its GPUs and its disk.",
                        max_digits=12,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="dearest offer ($/h)",
                    ),
                ),
                (
                    "min_instances",
                    models.IntegerField(
                        default=0,
                        help_text="Kept even with no work.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                        verbose_name="fewest instances",
                    ),
                ),
                (
                    "max_instances",
                    models.IntegerField(
                        default=30,
                        help_text="Booting, stopped and perhaps-rented ones count.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                        verbose_name="most instances",
                    ),
                ),
                (
                    "max_launches_per_run",
                    models.IntegerField(
                        default=5,
                        help_text="A run happens every five minutes.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(30),
                        ],
                        verbose_name="launches per run",
                    ),
                ),
                (
                    "max_blind_minutes",
                    models.IntegerField(
                        default=180,
                        help_text="When demand has been unknown for this long, the fleet drains to its fewest instances.",
                        validators=[
                            django.core.validators.MinValueValidator(10),
                            django.core.validators.MaxValueValidator(10080),
                        ],
                        verbose_name="longest time blind (minutes)",
                    ),
                ),
                (
                    "max_wait_minutes",
                    models.IntegerField(
                        default=120,
                        help_text="A job is on time if it starts within this. A longer wait makes a cheaper fleet.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(43200),
                        ],
                        verbose_name="longest wait (minutes)",
                    ),
                ),
                (
                    "max_drain_minutes",
                    models.IntegerField(
                        default=30,
                        help_text="How long a released worker may take to finish the jobs in hand. Set it above your longest job.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1440),
                        ],
                        verbose_name="longest drain (minutes)",
                    ),
                ),
                (
                    "expected_jobs_per_hour",
                    models.FloatField(
                        default=60.0,
                        help_text="One GPU's rate, until one is measured.",
                        validators=[
                            fleet.models.columns.finite,
                            django.core.validators.MinValueValidator(0.01),
                            django.core.validators.MaxValueValidator(10000000.0),
                        ],
                        verbose_name="expected rate (jobs/h)",
                    ),
                ),
                (
                    "min_benchmark_jobs_per_hour",
                    models.FloatField(
                        blank=True,
                        default=None,
                        help_text="Per GPU, for workers that check in. Empty passes all.",
                        null=True,
                        validators=[
                            fleet.models.columns.finite,
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000000.0),
                        ],
                        verbose_name="benchmark pass mark (jobs/h)",
                    ),
                ),
                (
                    "task_types",
                    models.TextField(
                        blank=True,
                        help_text="Separated by commas. Empty counts the usual SNARK tasks.",
                        verbose_name="Curio task types",
                    ),
                ),
                (
                    "context_tokens",
                    models.IntegerField(
                        default=30000,
                        help_text="The most that one request to the model holds, system prompt and tools included.",
                        validators=[
                            django.core.validators.MinValueValidator(7000),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                        verbose_name="context (tokens)",
                    ),
                ),
                (
                    "image",
                    models.CharField(blank=True, help_text="The Docker image, best with a fixed tag.", max_length=1024),
                ),
                (
                    "template_hash",
                    models.CharField(
                        blank=True,
                        help_text="A template's hash, instead of or under the image.",
                        max_length=128,
                        verbose_name="vast.ai template",
                    ),
                ),
                (
                    "registry_login",
                    models.CharField(
                        blank=True,
                        help_text="-u USER -p TOKEN REGISTRY. Hosts can read it: use a pull-only token.",
                        max_length=1024,
                    ),
                ),
                (
                    "launch_type",
                    models.CharField(
                        choices=[
                            ("ssh", "SSH through vast.ai's proxy"),
                            ("ssh_direct", "direct SSH"),
                            ("args", "the image's own entry point, no SSH"),
                        ],
                        default="ssh",
                        max_length=12,
                    ),
                ),
                (
                    "ports",
                    models.TextField(blank=True, help_text="Ports to open, separated by commas: 8000, 9000/udp."),
                ),
                (
                    "start_script",
                    models.TextField(blank=True, help_text="Runs when the container starts. Hosts can read it."),
                ),
                ("environment", models.TextField(blank=True, help_text="One NAME=VALUE to a line. Hosts can read it.")),
                (
                    "disk_gb",
                    models.IntegerField(
                        default=150,
                        help_text="Billed for as long as the instance exists.",
                        validators=[
                            django.core.validators.MinValueValidator(8),
                            django.core.validators.MaxValueValidator(100000),
                        ],
                        verbose_name="disk (GB)",
                    ),
                ),
                (
                    "download_gb",
                    models.FloatField(
                        default=80.0,
                        help_text="Image and data fetched at boot. Deadlines scale with it.",
                        validators=[
                            fleet.models.columns.finite,
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(100000),
                        ],
                        verbose_name="download (GB)",
                    ),
                ),
                (
                    "warmup_minutes",
                    models.IntegerField(
                        default=30,
                        help_text="From the end of the download to the first job.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1440),
                        ],
                        verbose_name="warm-up (minutes)",
                    ),
                ),
                (
                    "min_ram_gb",
                    models.FloatField(
                        default=240.0,
                        help_text="The offer's share of the machine.",
                        validators=[
                            fleet.models.columns.finite,
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(100000),
                        ],
                        verbose_name="least RAM (GB)",
                    ),
                ),
                (
                    "min_vram_gb",
                    models.FloatField(
                        default=12.5,
                        help_text="Per GPU.",
                        validators=[
                            fleet.models.columns.finite,
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                        verbose_name="least VRAM (GB)",
                    ),
                ),
                (
                    "min_cpu_cores",
                    models.FloatField(
                        default=25.0,
                        help_text="The offer's share of the machine.",
                        validators=[
                            fleet.models.columns.finite,
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                        verbose_name="fewest cores",
                    ),
                ),
                (
                    "min_download_mbps",
                    models.FloatField(
                        default=100.0,
                        help_text="Downwards.",
                        validators=[
                            fleet.models.columns.finite,
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000.0),
                        ],
                        verbose_name="least bandwidth (Mbit/s)",
                    ),
                ),
                (
                    "min_cuda",
                    models.FloatField(
                        default=13.0,
                        help_text="The version that the image needs.",
                        validators=[
                            fleet.models.columns.finite,
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(100),
                        ],
                        verbose_name="oldest CUDA",
                    ),
                ),
                (
                    "min_reliability",
                    models.FloatField(
                        default=0.9,
                        help_text="vast.ai's score, from 0 to 1.",
                        validators=[
                            fleet.models.columns.finite,
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1),
                        ],
                        verbose_name="least reliability",
                    ),
                ),
                ("verified_only", models.BooleanField(default=True, verbose_name="verified hosts only")),
                (
                    "gpu_names",
                    models.TextField(
                        blank=True,
                        help_text="Separated by commas: RTX 4090, RTX 5090. Empty allows any.",
                        verbose_name="GPU models",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "policy",
                "permissions": [
                    ("view_fleet", "Can see the fleet and the conversation"),
                    ("operate_fleet", "Can give feedback, approve, write rules and act on instances"),
                    ("administer_fleet", "Can change Policy"),
                ],
                "constraints": [models.CheckConstraint(condition=models.Q(("id", 1)), name="one_policy")],
            },
        ),
        migrations.CreateModel(
            name="Sample",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_index=True)),
                (
                    "lasting",
                    models.BooleanField(
                        default=False, help_text="The first of its quarter hour, which outlives the others."
                    ),
                ),
                ("pending", models.BigIntegerField(null=True)),
                ("running", models.BigIntegerField(null=True)),
                (
                    "completed",
                    models.BigIntegerField(help_text="The queue's counter, which may restart from zero.", null=True),
                ),
                ("upcoming", models.BigIntegerField(null=True)),
                ("oldest_pending_seconds", models.FloatField(null=True)),
                ("arrivals_per_hour", models.FloatField(null=True)),
                ("need", models.FloatField(null=True)),
                ("ready", models.FloatField(default=0)),
                ("booting", models.FloatField(default=0)),
                ("own", models.FloatField(default=0)),
                ("instances", models.IntegerField(default=0)),
                ("usd_per_hour", models.DecimalField(decimal_places=9, default=Decimal("0"), max_digits=18)),
                ("total_usd", models.DecimalField(decimal_places=9, default=Decimal("0"), max_digits=18)),
                ("total_jobs", models.BigIntegerField(default=0)),
            ],
            options={
                "ordering": ["at"],
                "indexes": [models.Index(condition=models.Q(("lasting", True)), fields=["at"], name="lasting_samples")],
            },
        ),
        migrations.CreateModel(
            name="CostEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField(db_index=True)),
                ("machine_id", models.BigIntegerField(verbose_name="machine")),
                ("working", models.DecimalField(decimal_places=9, default=Decimal("0"), max_digits=18)),
                ("booting", models.DecimalField(decimal_places=9, default=Decimal("0"), max_digits=18)),
                ("idle", models.DecimalField(decimal_places=9, default=Decimal("0"), max_digits=18)),
                ("failed", models.DecimalField(decimal_places=9, default=Decimal("0"), max_digits=18)),
                ("disk", models.DecimalField(decimal_places=9, default=Decimal("0"), max_digits=18)),
                ("traffic", models.DecimalField(decimal_places=9, default=Decimal("0"), max_digits=18)),
                ("jobs", models.BigIntegerField(default=0)),
                (
                    "charge_difference",
                    models.DecimalField(
                        decimal_places=9,
                        default=Decimal("0"),
                        help_text="What vast.ai charged above our count, found on this day.",
                        max_digits=18,
                    ),
                ),
                (
                    "instance",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="costs", to="fleet.instance"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "cost entries",
                "constraints": [models.UniqueConstraint(fields=("instance", "day"), name="one_cost_entry_a_day")],
            },
        ),
        migrations.CreateModel(
            name="Action",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("created_at", models.DateTimeField(db_index=True)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("launch", "launch"),
                            ("release", "release"),
                            ("resume", "resume"),
                            ("destroy", "destroy"),
                            ("stop", "stop"),
                            ("start", "start"),
                        ],
                        max_length=8,
                    ),
                ),
                (
                    "purpose",
                    models.CharField(
                        choices=[
                            ("work", "work"),
                            ("extra", "extra"),
                            ("probe", "probe"),
                            ("canary", "canary"),
                            ("replacement", "replacement"),
                            ("trial", "trial"),
                        ],
                        default="work",
                        max_length=16,
                    ),
                ),
                ("reason", models.TextField()),
                ("offer_id", models.BigIntegerField(blank=True, db_index=True, null=True, verbose_name="offer")),
                (
                    "offered",
                    models.JSONField(
                        blank=True, help_text="The offer as it stood when the step was judged.", null=True
                    ),
                ),
                (
                    "usd_per_hour",
                    models.DecimalField(
                        blank=True, decimal_places=9, max_digits=18, null=True, verbose_name="price ($/h)"
                    ),
                ),
                (
                    "actor",
                    models.CharField(
                        choices=[("planner", "planner"), ("model", "model"), ("watch", "watch"), ("person", "person")],
                        max_length=8,
                    ),
                ),
                ("author", models.TextField(blank=True, verbose_name="person")),
                ("run_id", models.BigIntegerField(blank=True, db_index=True, null=True, verbose_name="run")),
                ("message_id", models.BigIntegerField(blank=True, db_index=True, null=True, verbose_name="message")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("refused", "refused"),
                            ("observed", "observed"),
                            ("proposed", "proposed"),
                            ("rejected", "rejected"),
                            ("expired", "expired"),
                            ("sending", "sending"),
                            ("doubtful", "doubtful"),
                            ("done", "done"),
                            ("failed", "failed"),
                        ],
                        max_length=8,
                    ),
                ),
                ("outcome", models.TextField(blank=True)),
                ("decided_by", models.TextField(blank=True, help_text="Who approved or rejected the proposal.")),
                ("updated_at", models.DateTimeField(db_index=True, help_text="When the status last changed.")),
                ("sent_at", models.DateTimeField(blank=True, help_text="When an executor last claimed it.", null=True)),
                ("attempts", models.IntegerField(default=0)),
                (
                    "instance",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="actions",
                        to="fleet.instance",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
                "indexes": [
                    models.Index(fields=["status", "id"], name="fleet_actio_status_c9fa07_idx"),
                    models.Index(fields=["kind", "id"], name="fleet_actio_kind_0fde12_idx"),
                    models.Index(fields=["actor", "id"], name="fleet_actio_actor_9969e7_idx"),
                    models.Index(fields=["purpose", "updated_at"], name="fleet_actio_purpose_a76aa6_idx"),
                ],
            },
        ),
    ]
