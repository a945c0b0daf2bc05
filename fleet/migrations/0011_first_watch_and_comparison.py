from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("fleet", "0010_plainer_help_texts")]

    operations = [
        migrations.AddField(model_name="fleetstate", name="first_watched_at", field=models.DateTimeField(null=True)),
        migrations.AddField(model_name="fleetstate", name="charges_compared_at", field=models.DateTimeField(null=True)),
    ]
