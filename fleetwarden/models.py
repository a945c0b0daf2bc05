from datetime import timedelta

from django.conf import settings
from django.db import models

from fleet import clock
from fleet.roles import ROLES

LONGEST_SILENCE = timedelta(seconds=20)  # of a backtest, which reports every second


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


class BacktestQuerySet(models.QuerySet["Backtest"]):
    def running(self) -> "BacktestQuerySet":
        return self.filter(state=Backtest.State.RUNNING)

    def silent(self) -> "BacktestQuerySet":
        now = clock.now()
        return self.running().exclude(seen_at__range=(now - LONGEST_SILENCE, now + LONGEST_SILENCE))

    def without_reports(self) -> "BacktestQuerySet":
        return self.defer("report", "data")


class Backtest(models.Model):
    """One that was started on the site."""

    class State(models.TextChoices):
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"
        STOPPED = "stopped"
        INTERRUPTED = "interrupted"

    pool = models.TextField()
    author = models.TextField()
    order = models.JSONField(help_text="The form's values.")
    state = models.CharField(max_length=12, choices=State, default=State.RUNNING)
    started_at = models.DateTimeField()
    seen_at = models.DateTimeField(help_text="When its process last reported.")
    progress = models.FloatField(default=0)
    demand = models.TextField(blank=True, help_text="What is replayed, and how it was read.")
    warning = models.TextField(blank=True)
    outcome = models.TextField(blank=True, help_text="The verdict, or why there is none.")
    report = models.TextField(blank=True, help_text="As HTML.")
    data = models.TextField(blank=True, help_text="As JSON.")

    objects = BacktestQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(fields=["state"], condition=models.Q(state="running"), name="one_running_backtest")
        ]

    def __str__(self) -> str:
        return f"Backtest {self.pk}"

    @property
    def is_running(self) -> bool:
        """A server that is killed can't say so, and leaves the state as it was."""
        return self.state == self.State.RUNNING and abs(clock.now() - self.seen_at) <= LONGEST_SILENCE

    @property
    def was_interrupted(self) -> bool:
        return self.state in (self.State.RUNNING, self.State.INTERRUPTED) and not self.is_running

    @property
    def percent(self) -> int:
        """Never 100: a replay that was late is followed by one without limits."""
        return min(int(self.progress * 100), 99)
