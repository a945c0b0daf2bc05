from decimal import Decimal
from typing import Any

import django.core.serializers.json
import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import fleet.models.columns
import fleet.pools

REKEYED = ("Machine", "Offer", "QueueDay", "BidDay")


def set_aside(apps: Any, editor: Any) -> None:
    """PostgreSQL and SQLite agree on no way to change a primary key, so these tables are made anew."""
    for name in REKEYED:
        model = apps.get_model("fleet", name)
        table = model._meta.db_table
        editor.execute(f"CREATE TABLE {table}_aside AS SELECT * FROM {table}")
        editor.delete_model(model)


def put_back(apps: Any, editor: Any) -> None:
    for name in REKEYED:
        model = apps.get_model("fleet", name)
        table = model._meta.db_table
        editor.create_model(model)
        fields = [field for field in model._meta.fields if not isinstance(field, models.AutoField)]
        columns = [editor.quote_name(field.column) for field in fields if field.name != "pool"]
        listed = ", ".join(columns)
        if len(columns) < len(fields):
            editor.execute(f"INSERT INTO {table} (pool, {listed}) SELECT 'default', {listed} FROM {table}_aside")
        else:  # on the way back
            editor.execute(f"INSERT INTO {table} ({listed}) SELECT {listed} FROM {table}_aside WHERE pool = 'default'")
        editor.execute(f"DROP TABLE {table}_aside")


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0029_fill_hardware_columns"),
    ]

    operations = [
        migrations.CreateModel(
            name="Pool",
            fields=[
                ("name", models.CharField(max_length=24, primary_key=True, serialize=False)),
                (
                    "settings",
                    models.JSONField(
                        default=dict,
                        encoder=django.core.serializers.json.DjangoJSONEncoder,
                        help_text="Its values of Policy's fields.",
                    ),
                ),
                ("archived_at", models.DateTimeField(blank=True, null=True)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.RemoveConstraint(
            model_name="alert",
            name="one_open_alert",
        ),
        migrations.RemoveIndex(
            model_name="sample",
            name="lasting_samples",
        ),
        migrations.AddField(
            model_name="action",
            name="pool",
            field=models.CharField(default=fleet.pools.current, max_length=24),
        ),
        migrations.AddField(
            model_name="alert",
            name="pool",
            field=models.CharField(blank=True, help_text="Empty if it is about the account.", max_length=24),
        ),
        migrations.AddField(
            model_name="earning",
            name="pool",
            field=models.CharField(default=fleet.pools.current, editable=False, max_length=24),
        ),
        migrations.AddField(
            model_name="hardwareclass",
            name="pool",
            field=models.CharField(default=fleet.pools.current, editable=False, max_length=24),
        ),
        migrations.AddField(
            model_name="instance",
            name="pool",
            field=models.CharField(
                blank=True, default=fleet.pools.current, help_text="Empty if it isn't ours.", max_length=24
            ),
        ),
        migrations.AddField(
            model_name="policy",
            name="priority",
            field=models.IntegerField(
                default=0,
                help_text="What no pool has reserved goes first to the pool with the higher priority. Equals share it.",
                validators=[
                    django.core.validators.MinValueValidator(-100),
                    django.core.validators.MaxValueValidator(100),
                ],
                verbose_name="priority",
            ),
        ),
        migrations.AddField(
            model_name="policy",
            name="reserved_share",
            field=models.FloatField(
                default=0.0,
                help_text="The part of each of the account's limits, from 0 to 1, that no other pool may use.",
                validators=[
                    fleet.models.columns.finite,
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(1),
                ],
                verbose_name="reserved share",
            ),
        ),
        migrations.AddField(
            model_name="policychange",
            name="pool",
            field=models.CharField(
                blank=True, help_text="Set when there were several, and a field of this one was changed.", max_length=24
            ),
        ),
        migrations.AddField(
            model_name="rule",
            name="pool",
            field=models.CharField(blank=True, help_text="Empty means the whole account.", max_length=24),
        ),
        migrations.AddField(
            model_name="sample",
            name="pool",
            field=models.CharField(default=fleet.pools.current, editable=False, max_length=24),
        ),
        migrations.AlterField(
            model_name="earning",
            name="day",
            field=models.DateField(),
        ),
        migrations.AlterField(
            model_name="hardwareclass",
            name="name",
            field=models.TextField(),
        ),
        migrations.AddIndex(
            model_name="sample",
            index=models.Index(fields=["pool", "at"], name="fleet_sampl_pool_b5bc0c_idx"),
        ),
        migrations.AddIndex(
            model_name="sample",
            index=models.Index(condition=models.Q(("lasting", True)), fields=["pool", "at"], name="lasting_samples"),
        ),
        migrations.AddConstraint(
            model_name="alert",
            constraint=models.UniqueConstraint(
                condition=models.Q(("resolved_at", None)), fields=("kind", "pool", "subject"), name="one_open_alert"
            ),
        ),
        migrations.AddConstraint(
            model_name="earning",
            constraint=models.UniqueConstraint(fields=("pool", "day"), name="one_earning_a_day"),
        ),
        migrations.AddConstraint(
            model_name="hardwareclass",
            constraint=models.UniqueConstraint(fields=("pool", "name"), name="one_class_a_pool"),
        ),
        migrations.CreateModel(
            name="PoolState",
            fields=[
                ("trend", models.JSONField(default=dict)),
                ("spend", models.JSONField(default=dict)),
                ("health", models.JSONField(default=dict)),
                ("notes", models.JSONField(default=dict)),
                ("rollout", models.JSONField(null=True)),
                ("demand", models.JSONField(null=True)),
                ("first_watched_at", models.DateTimeField(null=True)),
                ("listed_at", models.DateTimeField(null=True)),
                ("demand_at", models.DateTimeField(null=True)),
                ("total_usd", models.DecimalField(decimal_places=9, default=Decimal("0"), max_digits=18)),
                ("total_jobs", models.BigIntegerField(default=0)),
                ("demand_error", models.TextField(blank=True)),
                ("demand_failing_since", models.DateTimeField(null=True)),
                ("quoted_at", models.DateTimeField(null=True)),
                (
                    "proven_worker",
                    models.JSONField(
                        help_text="Policy's worker fields, as they were when they last worked.", null=True
                    ),
                ),
                (
                    "blocked_since",
                    models.DateTimeField(help_text="Since then, no plan has had the launch that it wanted.", null=True),
                ),
                ("blocked_by", models.TextField(blank=True)),
                (
                    "image_trial",
                    models.JSONField(help_text="A switch of image that is taken back if it proves worse.", null=True),
                ),
                (
                    "pool",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT, primary_key=True, serialize=False, to="fleet.pool"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.AddIndex(model_name="sample", index=models.Index(fields=["pool", "id"], name="samples_by_id")),
        migrations.RunPython(set_aside, put_back),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AddField(
                    model_name="bidday",
                    name="id",
                    field=models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"),
                ),
                migrations.AddField(
                    model_name="bidday",
                    name="pool",
                    field=models.CharField(default=fleet.pools.current, editable=False, max_length=24),
                ),
                migrations.AddField(
                    model_name="machine",
                    name="pool",
                    field=models.CharField(default=fleet.pools.current, editable=False, max_length=24),
                ),
                migrations.AddField(
                    model_name="machine",
                    name="row",
                    field=models.BigAutoField(primary_key=True, serialize=False),
                ),
                migrations.AddField(
                    model_name="offer",
                    name="pool",
                    field=models.CharField(default=fleet.pools.current, editable=False, max_length=24),
                ),
                migrations.AddField(
                    model_name="offer",
                    name="row",
                    field=models.BigAutoField(primary_key=True, serialize=False),
                ),
                migrations.AddField(
                    model_name="queueday",
                    name="id",
                    field=models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"),
                ),
                migrations.AddField(
                    model_name="queueday",
                    name="pool",
                    field=models.CharField(default=fleet.pools.current, editable=False, max_length=24),
                ),
                migrations.AlterField(
                    model_name="bidday",
                    name="day",
                    field=models.DateField(),
                ),
                migrations.AlterField(
                    model_name="machine",
                    name="id",
                    field=models.BigIntegerField(),
                ),
                migrations.AlterField(
                    model_name="offer",
                    name="id",
                    field=models.BigIntegerField(),
                ),
                migrations.AlterField(
                    model_name="queueday",
                    name="day",
                    field=models.DateField(),
                ),
                migrations.AddConstraint(
                    model_name="bidday",
                    constraint=models.UniqueConstraint(fields=("pool", "day"), name="one_bid_day"),
                ),
                migrations.AddConstraint(
                    model_name="machine",
                    constraint=models.UniqueConstraint(fields=("pool", "id"), name="one_machine_a_pool"),
                ),
                migrations.AddConstraint(
                    model_name="offer",
                    constraint=models.UniqueConstraint(fields=("pool", "id"), name="one_offer_a_pool"),
                ),
                migrations.AddConstraint(
                    model_name="queueday",
                    constraint=models.UniqueConstraint(fields=("pool", "day"), name="one_queue_day"),
                ),
            ]
        ),
        migrations.RunPython(put_back, set_aside),
    ]
