from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("fleet", "0021_fill_approvals_and_changes")]

    operations = [
        migrations.DeleteModel(name="PolicyProposal"),
        migrations.RemoveField(model_name="rule", name="ending_asked_at"),
    ]
