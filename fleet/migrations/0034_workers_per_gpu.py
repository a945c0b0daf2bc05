import django.core.validators
from django.db import migrations, models

import fleet.models.columns


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0033_conditions_and_totals"),
    ]

    operations = [
        migrations.AddField(
            model_name="instance",
            name="workers_per_gpu",
            field=models.IntegerField(default=1, verbose_name="workers per GPU"),
        ),
        migrations.AddField(
            model_name="policy",
            name="vram_per_worker_gb",
            field=models.FloatField(
                blank=True,
                default=None,
                help_text="The most GPU memory that one job needs. With it, Fleetwarden finds the best number of workers per GPU for each kind of hardware, up to what fits. Empty keeps to workers per GPU.",
                null=True,
                validators=[
                    fleet.models.columns.finite,
                    django.core.validators.MinValueValidator(0.1),
                    django.core.validators.MaxValueValidator(1000),
                ],
                verbose_name="VRAM per worker (GB)",
            ),
        ),
        migrations.AddField(
            model_name="policy",
            name="workers_per_gpu",
            field=models.IntegerField(
                default=1,
                help_text="How many jobs run on each GPU at once. A running instance keeps the number that it started with.",
                validators=[django.core.validators.MinValueValidator(1), django.core.validators.MaxValueValidator(16)],
                verbose_name="workers per GPU",
            ),
        ),
    ]
