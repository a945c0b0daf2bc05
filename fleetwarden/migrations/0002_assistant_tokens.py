from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleetwarden", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="apitoken",
            name="for_assistant",
            field=models.BooleanField(
                default=False,
                help_text="Only /mcp accepts it. The JSON API, where a token acts as a person, refuses it.",
                verbose_name="for an assistant",
            ),
        ),
    ]
