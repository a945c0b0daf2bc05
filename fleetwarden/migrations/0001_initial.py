from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
    ]

    operations = [
        migrations.CreateModel(
            name='Installation',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('key_fingerprint', models.CharField(blank=True, max_length=64)),
                ('is_backup', models.BooleanField(default=False, help_text='Set in a backup, and cleared once it has been restored.')),
            ],
        ),
    ]
