from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("fleet", "0027_holds_tokens_and_image_trials")]

    operations = [
        migrations.AddField("hardwareclass", "gpu_name", models.TextField(blank=True, verbose_name="GPU")),
        migrations.AddField(
            "hardwareclass", "ram_tier_gb", models.IntegerField(default=0, verbose_name="RAM for each GPU (GB)")
        ),
        migrations.AddField("machine", "gpu_name", models.TextField(blank=True, verbose_name="GPU")),
        migrations.AddField("machine", "country", models.CharField(blank=True, max_length=2)),
    ]
