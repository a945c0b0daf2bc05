from django.conf import settings
from django.db import models

from fleet.roles import ROLES


class Installation(models.Model):
    """The one row in which the database describes itself."""

    key_fingerprint = models.CharField(max_length=64, blank=True)
    is_backup = models.BooleanField(default=False, help_text="Set in a backup, and cleared once it has been restored.")

    def __str__(self) -> str:
        return "This installation"

    @classmethod
    def current(cls) -> "Installation":
        return cls.objects.get_or_create(pk=1)[0]


class ApiToken(models.Model):
    """A program's key to the API, with one of the three roles. Only its hash is stored."""

    name = models.CharField(max_length=60, help_text="What uses it, like prometheus. The history shows this name.")
    role = models.CharField(max_length=8, choices=[(role, role) for role in ROLES])
    for_assistant = models.BooleanField(
        "for an assistant",
        default=False,
        help_text="Only /mcp accepts it. The JSON API, where a token acts as a person, refuses it.",
    )
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField()
    created_by = models.TextField()
    # Its maker knows the secret, so it can do no more than they can. One made on the command line has none.
    maker = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="tokens")
    last_used_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)
    revoked_by = models.TextField(blank=True)

    class Meta:
        ordering = ["-id"]
        verbose_name = "API token"
        constraints = [
            models.UniqueConstraint(fields=["name"], condition=models.Q(revoked_at=None), name="one_token_of_a_name")
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def author(self) -> str:
        """Its name in the history, which can't be taken for a user's."""
        return f"{self.name} (API)"

    def allows(self, permission: str) -> bool:
        return permission in ROLES[self.role]


class CheckResult(models.Model):
    """What one of `doctor`'s checks last found."""

    name = models.CharField(max_length=40, primary_key=True)
    grade = models.CharField(max_length=4)
    text = models.TextField()
    fix = models.TextField(blank=True)
    checked_at = models.DateTimeField()
    basis = models.CharField(max_length=64, help_text="A digest of the settings that it was found with.")

    def __str__(self) -> str:
        return self.name
