from django.db import models
from django.db.models import Q


class Speaker(models.TextChoices):
    OPERATOR = "operator"
    MODEL = "model"
    PLANNER = "planner"
    SYSTEM = "system"


class Kind(models.TextChoices):
    OBSERVATION = "observation"  # opens a run
    FEEDBACK = "feedback"
    NOTE = "note"  # anything else that the model should know, such as a proposal's rejection
    REPLY = "reply"
    TOOL_CALL = "tool_call"
    TOOL_RESULT = "tool_result"
    SUMMARY = "summary"


class Thread(models.Model):
    is_main = models.BooleanField(default=True)
    parent = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="children")
    title = models.CharField(max_length=200, blank=True)
    run_id = models.BigIntegerField(null=True, blank=True, db_index=True)
    refs = models.JSONField(default=dict, blank=True)
    created_at = models.DateTimeField()
    archived_at = models.DateTimeField(null=True, blank=True)
    archived_by = models.CharField(max_length=150, blank=True)
    # The last request that the provider counted; see calibration.Anchor.
    anchor = models.JSONField(default=dict, editable=False)

    class Meta:
        indexes = [models.Index(fields=["is_main", "archived_at"], name="thread_by_state")]
        constraints = [
            models.UniqueConstraint(
                fields=["is_main"], condition=Q(is_main=True, archived_at=None), name="one_active_thread"
            )
        ]

    def __str__(self) -> str:
        return self.title or f"Conversation {self.pk}"

    @property
    def is_active(self) -> bool:
        return self.is_main and self.archived_at is None


class Message(models.Model):
    """Append-only. The one thing that changes afterwards is that feedback becomes read."""

    thread = models.ForeignKey(Thread, models.PROTECT, related_name="messages", db_index=False)
    created_at = models.DateTimeField()
    speaker = models.CharField(max_length=10, choices=Speaker)
    kind = models.CharField(max_length=12, choices=Kind)
    author = models.CharField(max_length=150, blank=True, help_text="The person's name, or the model's.")
    text = models.TextField(blank=True, help_text="For a tool call, its arguments as the model wrote them.")
    run_id = models.BigIntegerField(null=True, blank=True, db_index=True)
    refs = models.JSONField(default=dict, blank=True, help_text="Ids of the actions, instances or rules concerned.")

    reasoning = models.TextField(blank=True)
    tool_name = models.CharField(max_length=64, blank=True)
    call = models.OneToOneField("self", models.PROTECT, null=True, blank=True, related_name="result")
    failed = models.BooleanField(default=False, help_text="The tool call was refused, invalid or not run.")
    # What the provider wants back with this message; see wire.Echo.
    echo = models.JSONField(default=dict, editable=False)

    # A summary stands in for every message up to `replaces_through`; those before `replaces_from` it has at
    # second hand, from the summary before it.
    replaces_from = models.BigIntegerField(null=True, blank=True)
    replaces_through = models.BigIntegerField(null=True, blank=True)

    read_at = models.DateTimeField(null=True, blank=True)
    read_in_run = models.BigIntegerField(null=True, blank=True)
    # The thread's newest message when the model read this feedback, which fixes its place in the window.
    read_after = models.BigIntegerField(null=True, editable=False)

    class Meta:
        indexes = [
            models.Index(fields=["thread", "id"], name="message_by_thread"),
            models.Index(fields=["thread", "kind", "id"], name="message_by_kind"),
            models.Index(fields=["thread", "kind", "read_after", "id"], name="message_by_reading"),
            # Nearly no message has a `read_after`, so PostgreSQL takes nearly all feedback for unread.
            models.Index(
                fields=["thread", "id"], condition=Q(kind=Kind.FEEDBACK, read_after=None), name="unread_feedback"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.get_kind_display()} {self.pk}"

    @property
    def is_unread(self) -> bool:
        return self.kind == Kind.FEEDBACK and self.read_after is None


class Preamble(models.Model):
    """A system prompt and its tools, stored once however many requests begin with them."""

    digest = models.CharField(max_length=64, primary_key=True)
    system = models.TextField()
    tools = models.TextField()  # JSON, kept as text because PostgreSQL would reorder its keys

    def __str__(self) -> str:
        return self.digest[:12]


class Request(models.Model):
    """One call to the model: enough to rebuild what it saw from the messages, and what that cost."""

    thread = models.ForeignKey(Thread, models.PROTECT, related_name="requests", db_index=False)
    run_id = models.BigIntegerField(null=True, blank=True, db_index=True)
    created_at = models.DateTimeField()
    model = models.TextField()
    preamble = models.ForeignKey(Preamble, models.PROTECT, related_name="+", db_index=False)
    view = models.JSONField()
    estimated_tokens = models.PositiveIntegerField()
    prompt_tokens = models.PositiveIntegerField(null=True, blank=True, help_text="As the provider counted them.")
    # Real tokens for each one estimated: over the whole request, and over what was new in it.
    overall_ratio = models.FloatField(default=0, editable=False)
    added_ratio = models.FloatField(default=0, editable=False)

    class Meta:
        indexes = [
            models.Index(fields=["thread", "id"], name="request_by_thread"),
            models.Index(fields=["model", "id"], name="request_by_model"),
        ]

    def __str__(self) -> str:
        return f"Request {self.pk}"

    @property
    def tokens(self) -> int:
        return self.prompt_tokens or self.estimated_tokens
