from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("agent", "0013_wake_ups_with_conditions")]

    operations = [migrations.RemoveField("wakeup", name) for name in ("figure", "comparison", "value")]
