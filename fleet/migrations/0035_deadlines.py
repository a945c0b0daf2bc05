from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0034_workers_per_gpu"),
    ]

    operations = [
        migrations.AlterField(
            model_name="rule",
            name="kind",
            field=models.CharField(
                choices=[
                    ("avoid", "avoid"),
                    ("only", "only"),
                    ("prefer", "prefer"),
                    ("cap", "cap"),
                    ("floor", "floor"),
                    ("expect", "expect"),
                    ("deadline", "deadline"),
                    ("keep", "keep"),
                    ("no_launches", "no launches"),
                ],
                max_length=12,
            ),
        ),
    ]
