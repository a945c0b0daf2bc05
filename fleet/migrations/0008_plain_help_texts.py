from decimal import Decimal

import django.core.validators
from django.db import migrations, models

import fleet.models.columns


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0007_rules_and_policy_proposals"),
    ]

    operations = [
        migrations.AlterField(
            model_name="policy",
            name="disk_gb",
            field=models.IntegerField(
                default=150,
                help_text="Each instance's disk. It is billed for as long as the instance exists.",
                validators=[
                    django.core.validators.MinValueValidator(8),
                    django.core.validators.MaxValueValidator(100000),
                ],
                verbose_name="disk (GB)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="download_gb",
            field=models.FloatField(
                default=80.0,
                help_text="The image and data that a new worker fetches. A larger download is given more time.",
                validators=[
                    fleet.models.columns.finite,
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(100000),
                ],
                verbose_name="download (GB)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="expected_jobs_per_hour",
            field=models.FloatField(
                default=60.0,
                help_text="How many jobs one GPU finishes in an hour. Measured rates replace it.",
                validators=[
                    fleet.models.columns.finite,
                    django.core.validators.MinValueValidator(0.01),
                    django.core.validators.MaxValueValidator(10000000.0),
                ],
                verbose_name="expected rate (jobs/h)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="gpu_names",
            field=models.TextField(
                blank=True,
                help_text="The GPUs that may be rented, like RTX 4090, RTX 5090. Empty allows any.",
                verbose_name="GPU models",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="launch_type",
            field=models.CharField(
                choices=[
                    ("ssh", "SSH through vast.ai's proxy"),
                    ("ssh_direct", "direct SSH"),
                    ("args", "the image's own entry point, no SSH"),
                ],
                default="ssh",
                help_text="Whether vast.ai adds SSH to the container, or runs it as it is (args).",
                max_length=12,
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="max_blind_minutes",
            field=models.IntegerField(
                default=180,
                help_text="When the queue can't be read for this long, the fleet shrinks to its fewest instances.",
                validators=[
                    django.core.validators.MinValueValidator(10),
                    django.core.validators.MaxValueValidator(10080),
                ],
                verbose_name="longest time blind (minutes)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="max_instances",
            field=models.IntegerField(
                default=30,
                help_text="The most at one time. Those that are booting, stopped or perhaps rented count too.",
                validators=[
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(10000),
                ],
                verbose_name="most instances",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="max_launches_per_run",
            field=models.IntegerField(
                default=5,
                help_text="The most instances that the agent may rent at one go.",
                validators=[django.core.validators.MinValueValidator(1), django.core.validators.MaxValueValidator(30)],
                verbose_name="launches per run",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="max_offer_usd_per_hour",
            field=models.DecimalField(
                decimal_places=3,
                default=Decimal("2.0"),
                help_text="The most that one instance may cost in an hour, with its GPUs and its disk.",
                max_digits=12,
                validators=[django.core.validators.MinValueValidator(0)],
                verbose_name="dearest offer ($/h)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="max_usd_per_day",
            field=models.DecimalField(
                decimal_places=2,
                default=Decimal("250.0"),
                help_text="The most that may be spent in any 24 hours.",
                max_digits=12,
                validators=[django.core.validators.MinValueValidator(0)],
                verbose_name="limit per day ($)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="max_usd_per_hour",
            field=models.DecimalField(
                decimal_places=2,
                default=Decimal("15.0"),
                help_text="The most that the whole fleet may cost in an hour, disks included.",
                max_digits=12,
                validators=[django.core.validators.MinValueValidator(0)],
                verbose_name="limit per hour ($)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="max_usd_per_job",
            field=models.DecimalField(
                blank=True,
                decimal_places=4,
                default=None,
                help_text="No worker is rented whose jobs would each cost more than this. Empty means no limit.",
                max_digits=12,
                null=True,
                validators=[django.core.validators.MinValueValidator(0)],
                verbose_name="limit per job ($)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="max_usd_per_month",
            field=models.DecimalField(
                blank=True,
                decimal_places=2,
                default=None,
                help_text="The most that may be spent in a calendar month (UTC). Empty means no limit.",
                max_digits=12,
                null=True,
                validators=[django.core.validators.MinValueValidator(0)],
                verbose_name="limit per month ($)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="min_benchmark_jobs_per_hour",
            field=models.FloatField(
                blank=True,
                default=None,
                help_text="A worker that reports a lower benchmark per GPU is released. Empty passes all.",
                null=True,
                validators=[
                    fleet.models.columns.finite,
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(10000000.0),
                ],
                verbose_name="benchmark pass mark (jobs/h)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="min_cpu_cores",
            field=models.FloatField(
                default=25.0,
                help_text="The fewest CPU cores that an instance must get, out of its machine's.",
                validators=[
                    fleet.models.columns.finite,
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(10000),
                ],
                verbose_name="fewest cores",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="min_cuda",
            field=models.FloatField(
                default=13.0,
                help_text="The oldest CUDA version that your image runs on.",
                validators=[
                    fleet.models.columns.finite,
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(100),
                ],
                verbose_name="oldest CUDA",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="min_download_mbps",
            field=models.FloatField(
                default=100.0,
                help_text="The least download speed that a host must have.",
                validators=[
                    fleet.models.columns.finite,
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(1000000.0),
                ],
                verbose_name="least bandwidth (Mbit/s)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="min_instances",
            field=models.IntegerField(
                default=0,
                help_text="This many stay rented even when there is no work.",
                validators=[
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(10000),
                ],
                verbose_name="fewest instances",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="min_ram_gb",
            field=models.FloatField(
                default=240.0,
                help_text="The least RAM that an instance must get, out of its machine's.",
                validators=[
                    fleet.models.columns.finite,
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(100000),
                ],
                verbose_name="least RAM (GB)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="min_reliability",
            field=models.FloatField(
                default=0.9,
                help_text="The lowest reliability score, from 0 to 1, that vast.ai may have given a host.",
                validators=[
                    fleet.models.columns.finite,
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(1),
                ],
                verbose_name="least reliability",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="min_vram_gb",
            field=models.FloatField(
                default=12.5,
                help_text="The least memory that each GPU must have.",
                validators=[
                    fleet.models.columns.finite,
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(10000),
                ],
                verbose_name="least VRAM (GB)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="mode",
            field=models.CharField(
                choices=[("observe", "observe"), ("approve", "approve"), ("auto", "auto"), ("paused", "paused")],
                default="observe",
                help_text="In observe the agent records what it would do, in approve it asks first, and in auto it acts. In paused it doesn't run. A new sandbox starts in auto.",
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="provisioning_minutes",
            field=models.IntegerField(
                default=12,
                help_text="How long vast.ai takes to start a container. Measured boots replace it.",
                validators=[
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(1440),
                ],
                verbose_name="provisioning (minutes)",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="registry_login",
            field=models.CharField(
                blank=True,
                help_text="For a private image: -u USER -p TOKEN REGISTRY. Hosts can read it, so use a pull-only token.",
                max_length=1024,
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="task_types",
            field=models.TextField(
                blank=True,
                help_text="The Curio tasks that count as work, separated by commas. Empty means the SNARK tasks.",
                verbose_name="Curio task types",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="template_hash",
            field=models.CharField(
                blank=True,
                help_text="The hash of a vast.ai template to start from. An image overrides the template's.",
                max_length=128,
                verbose_name="vast.ai template",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="time_zone",
            field=models.CharField(
                default="UTC",
                help_text="Your time zone, like Europe/Oslo. The agent and repeating rules use it. Limits stay in UTC.",
                max_length=60,
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="verified_only",
            field=models.BooleanField(
                default=True,
                help_text="Rent only machines that vast.ai has verified.",
                verbose_name="verified hosts only",
            ),
        ),
        migrations.AlterField(
            model_name="policy",
            name="warmup_minutes",
            field=models.IntegerField(
                default=30,
                help_text="How long a worker takes from the end of its download to its first job.",
                validators=[
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(1440),
                ],
                verbose_name="warm-up (minutes)",
            ),
        ),
    ]
