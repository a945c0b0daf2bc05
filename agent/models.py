from django.db import models

from conversation.models import Thread
from fleet.core.values.policy import Mode
from fleet.models import columns
from fleet.models.pool import name_field

MAX_NOTE_CHARS = 400
MAX_ABOUT_CHARS = 200


FATES_OF_A_PLAN: dict[str, str] = {Mode.OBSERVE: "was only recorded", Mode.APPROVE: "was put up for approval"}


class Run(models.Model):
    """One turn of the agent. Its messages and actions name it by its id."""

    class Trigger(models.TextChoices):
        SCHEDULE = "schedule", "the schedule"
        FEEDBACK = "feedback", "feedback"
        ALERT = "alert", "a critical alert"
        RECOVERY = "recovery", "a run that was cut off"
        PERSON = "person", "a person"
        COMMAND = "command", "the command line"
        WAKE_UP = "wake_up", "a wake-up"
        REVIEW = "review", "the daily review"

    class Ending(models.TextChoices):
        RUNNING = "running", "still running"
        QUIET = "quiet", "nothing to do"
        BLOCKED = "blocked", "it wants to rent, and can't"
        BLIND = "blind", "it can't read vast.ai or a queue"
        WAITING = "waiting", "the same plan still waits"
        PLANNER = "planner", "the planner acted alone"
        APPLIED = "applied", "the model applied the plan"
        ANSWERED = "answered", "the model answered"
        HELD = "held", "the model held the plan"
        OVERRULED = "overruled", "a hold was overruled"
        FALLBACK = "fallback", "the model failed, and the planner acted"
        FAILED = "failed", "failed"
        ABANDONED = "abandoned", "abandoned"

    # These write no message and call no model.
    SILENT = (Ending.QUIET, Ending.BLOCKED, Ending.BLIND, Ending.WAITING)
    CARRIED_OUT = (Ending.APPLIED, Ending.PLANNER, Ending.FALLBACK)

    started_at = models.DateTimeField(db_index=True)
    ended_at = models.DateTimeField(null=True, blank=True)
    trigger = models.CharField("started by", max_length=8, choices=Trigger, default=Trigger.COMMAND)
    mode = models.CharField(max_length=8, choices=columns.choices(Mode), blank=True)
    ending = models.CharField(max_length=9, choices=Ending, default=Ending.RUNNING)

    plan_reason = models.TextField(blank=True)
    plan = models.JSONField(default=list, blank=True, help_text="Each step's kind, target and reason.")

    model = models.TextField(blank=True)
    model_calls = models.IntegerField(default=0)
    prompt_tokens = models.BigIntegerField(default=0)
    completion_tokens = models.BigIntegerField(default=0)
    reply_limit = models.IntegerField(default=0, help_text="The tokens that a reply was allowed, if that was raised.")
    model_failed = models.BooleanField(default=False)
    error = models.TextField(blank=True)
    # The message in which the model last answered in words. It answers all feedback that was read before it.
    reply_id = models.BigIntegerField(null=True, blank=True, db_index=True)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["ending", "id"]), models.Index(fields=["trigger", "id"])]

    def __str__(self) -> str:
        return f"Run {self.id}"

    def get_ending_display(self) -> str:  # type: ignore[no-redef]
        """The words for a plan that was carried out are true only in auto mode, and only if there was a plan."""
        if not self.plan and self.ending == self.Ending.PLANNER:
            return str(self.Ending.QUIET.label)
        if not self.plan and self.ending == self.Ending.FALLBACK:
            return "the model failed"
        if self.mode == Mode.OBSERVE and self.ending == self.Ending.WAITING:
            return "the same plan is already recorded"
        fate = FATES_OF_A_PLAN.get(self.mode)
        if fate and self.ending == self.Ending.PLANNER:
            return f"the plan {fate}"
        if fate and self.ending == self.Ending.APPLIED:
            return f"the model agreed, and the plan {fate}"
        if fate and self.ending == self.Ending.FALLBACK:
            return f"the model failed, and the plan {fate}"
        return str(self.Ending(self.ending).label)

    @property
    def broke_off(self) -> bool:
        """The model applied the plan, and failed before it had answered."""
        return self.ending == self.Ending.APPLIED and self.model_failed


class RequestedDiagnosis(models.Model):
    """What the model used on a diagnosis outside any run. One that a run asks for counts in that Run."""

    thread = models.ForeignKey(Thread, models.PROTECT, related_name="+")
    started_at = models.DateTimeField(db_index=True)
    prompt_tokens = models.BigIntegerField()
    completion_tokens = models.BigIntegerField()
    woken_by = models.BigIntegerField(null=True, blank=True, help_text="The instance's row, if no person asked.")

    def __str__(self) -> str:
        return str(self.thread)


class LogReading(models.Model):
    """How far an instance's log has been read. Kinds of error line are kept as fingerprints."""

    instance = models.OneToOneField("fleet.Instance", models.CASCADE, primary_key=True, related_name="log_reading")
    read_at = models.DateTimeField(null=True, blank=True)
    shown = models.JSONField(default=list, blank=True)
    judged = models.JSONField(default=list, blank=True, help_text="Those on which the model has given a verdict.")
    found_sick = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"The log of {self.instance}"


class KnowledgeQuerySet(models.QuerySet["KnowledgeEntry"]):
    def current(self) -> "KnowledgeQuerySet":
        return self.filter(retired_at=None)


class KnowledgeEntry(models.Model):
    """A short note that outlives summaries and resets."""

    text = models.TextField(max_length=MAX_NOTE_CHARS, help_text=f"One fact, in at most {MAX_NOTE_CHARS} characters.")
    pinned = models.BooleanField(default=False, help_text="Pinned notes enter the model's prompt first.")
    pinned_by = models.TextField(blank=True, help_text="The person who pinned it.")
    author = models.TextField("last written by", blank=True, help_text="Empty for the model.")
    message_id = models.BigIntegerField("from message", null=True, blank=True, db_index=True)
    created_at = models.DateTimeField()
    updated_at = models.DateTimeField()
    retired_at = models.DateTimeField(null=True, blank=True)

    objects = KnowledgeQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "knowledge entries"
        indexes = [models.Index(fields=["retired_at", "pinned", "updated_at"])]

    def __str__(self) -> str:
        return f"Note {self.id}"

    @property
    def is_a_persons(self) -> bool:
        return bool(self.author or (self.pinned and self.pinned_by))


class NoteChange(models.Model):
    """An edit of a note, with the text that it replaced, or a change to a person's note that the model asks for."""

    class Status(models.TextChoices):
        PROPOSED = "proposed"
        DONE = "done"
        REJECTED = "rejected"
        VOID = "void"  # the note was changed, or the model asked for something else, before anybody decided

    note = models.ForeignKey(KnowledgeEntry, models.PROTECT, related_name="changes")
    created_at = models.DateTimeField()
    author = models.TextField(blank=True, help_text="Empty for the model.")
    earlier_text = models.TextField()
    earlier_author = models.TextField(blank=True)
    text = models.TextField()
    unpins = models.BooleanField(default=False)
    retires = models.BooleanField(default=False)
    status = models.CharField(max_length=8, choices=Status, db_index=True)
    decided_by = models.TextField(blank=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        verbs = {"edit": self.rewords, "unpin": self.unpins, "retire": self.retires}
        return f"{' and '.join(verb for verb, applies in verbs.items() if applies).capitalize()} note {self.note_id}"

    @property
    def rewords(self) -> bool:
        return self.text != self.earlier_text

    @property
    def waits(self) -> bool:
        return self.status == self.Status.PROPOSED


class WakeUpQuerySet(models.QuerySet["WakeUp"]):
    def active(self) -> "WakeUpQuerySet":
        return self.filter(status=WakeUp.Status.ACTIVE)

    def untold(self) -> "WakeUpQuerySet":
        return self.exclude(news="")


class WakeUp(models.Model):
    """Somebody wants to be told, or to have something done, at a time or when figures meet some conditions."""

    class Status(models.TextChoices):
        ACTIVE = "active"
        DONE = "done"
        CANCELLED = "cancelled"

    when = models.TextField(help_text="In words. The fields below hold what it means.")
    about = models.TextField(blank=True)
    digest = models.BooleanField(default=False, help_text="The message holds yesterday's figures.")
    then = models.TextField(blank=True, help_text="The operation that is done then, in its author's name.")
    until = models.TextField(blank=True, help_text="When that operation is taken back, in words.")
    author = models.TextField(blank=True, help_text="Empty for the model.")
    created_at = models.DateTimeField(db_index=True)
    status = models.CharField(max_length=9, choices=Status, default=Status.ACTIVE, db_index=True)
    cancelled_by = models.TextField(blank=True)

    next_at = models.DateTimeField(null=True, blank=True)
    days = models.JSONField(default=list, blank=True, help_text="On which it repeats, as a rule's.")
    times = models.JSONField(default=list, blank=True, help_text="Of each such day, like 08:00.")
    zone = models.TextField(blank=True)

    conditions = models.JSONField(default=list, blank=True, help_text="Each a figure, comparison, value and instance.")
    waits = models.BooleanField(default=False, help_text="For the conditions, as against reading them at a set time.")
    lasting = models.DurationField(null=True, blank=True, help_text="For how long they must hold.")
    starts_at = models.DateTimeField(null=True, blank=True, help_text="They are not read before this.")
    ends_at = models.DateTimeField(null=True, blank=True)
    pool = name_field(
        blank=True, help_text="Whose queue or digest it is about. Empty is `default`, or all for a digest."
    )
    armed = models.BooleanField(default=True, help_text="The conditions have been false, or need not have been.")
    crossed_at = models.DateTimeField(null=True, blank=True, help_text="The first reading that met them.")

    woke_at = models.DateTimeField(null=True, blank=True)
    news = models.TextField(blank=True, db_index=True, help_text="Why it woke, until the person has been told.")
    owes_operation = models.BooleanField(default=False, help_text="It has come, and `then` hasn't been begun.")

    objects = WakeUpQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]
        verbose_name = "wake-up"

    def __str__(self) -> str:
        return f"Wake-up {self.id}"

    @property
    def is_active(self) -> bool:
        return self.status == self.Status.ACTIVE

    @property
    def repeats(self) -> bool:
        return bool(self.times)

    @property
    def subject(self) -> str:
        if self.then and not (self.about or self.digest):
            return f"Do {self.then}"
        return self.about or "The digest"


class Exhibit(models.Model):
    """What the model has shown to the operator. It is kept apart from the messages, so that no model reads it."""

    created_at = models.DateTimeField(db_index=True)
    kind = models.CharField(max_length=5)
    title = models.TextField()
    notes = models.TextField(blank=True)
    content = models.JSONField()

    def __str__(self) -> str:
        return self.title
