from django.db import models


class Installation(models.Model):
    """The one row in which the database describes itself."""

    key_fingerprint = models.CharField(max_length=64, blank=True)
    is_backup = models.BooleanField(default=False, help_text="Set in a backup, and cleared once it has been restored.")

    def __str__(self) -> str:
        return "This installation"

    @classmethod
    def current(cls) -> "Installation":
        return cls.objects.get_or_create(pk=1)[0]
