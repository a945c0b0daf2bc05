from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0005_earnings"),
    ]

    operations = [
        migrations.AddField(
            model_name="fleetstate",
            name="clock",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="fleetstate",
            name="site_url",
            field=models.TextField(blank=True, help_text="Where `serve` last listened, for links in alerts."),
        ),
    ]
