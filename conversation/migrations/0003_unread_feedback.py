from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("conversation", "0002_search"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("kind", "feedback"), ("read_after", None)),
                fields=["thread", "id"],
                name="unread_feedback",
            ),
        ),
    ]
