from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Header, Router, Schema, Status
from ninja.pagination import paginate

from agent.operations import ResetConversation
from agent.triggers import feedback, news
from conversation import models, threads
from fleet import clock
from fleet.operations import perform
from fleet.text import redaction
from fleetwarden.access.bearer import OPERATOR, actor_of, name_of
from fleetwarden.api.errors import checking_input, found
from fleetwarden.api.shapes import Body, ById, Id, matching

router = Router(tags=["conversation"])

KEY = Header("", alias="Idempotency-Key", max_length=threads.MAX_KEY_CHARACTERS, description="Names this sending.")  # type: ignore[type-arg]


class Refs(Schema):
    """The ids of what a message or a thread is about."""

    actions: list[int] = []
    instances: list[int] = []
    rules: list[int] = []
    knowledge: list[int] = Field([], validation_alias="notes")
    alerts: list[int] = []
    threads: list[int] = []
    note_changes: list[int] = []
    wake_ups: list[int] = []
    approvals: list[int] = []


class Thread(Schema):
    id: int
    title: str
    active: bool = Field(validation_alias="is_active")
    parent_id: int | None = Field(description="Set for a diagnosis, which has a thread of its own.")
    run_id: int | None
    refs: Refs
    created_at: datetime
    archived_at: datetime | None
    archived_by: str


class Conversation(Schema):
    thread: Thread
    unread_feedback: int
    unanswered_feedback: int = Field(description="Read by the model, which has yet to answer it in words.")
    unread_reason: str = Field(description="What keeps the model from reading feedback. Empty if the next run will.")


class Message(Schema):
    id: int
    thread_id: int
    run_id: int | None
    created_at: datetime
    speaker: models.Speaker
    kind: models.Kind
    author: str
    text: str = Field(description="For a tool call, its arguments as the model wrote them.")
    reasoning: str
    tool_name: str
    call_id: int | None = Field(description="For a tool result, the message that it answers.")
    failed: bool
    replaces_through: int | None = Field(description="For a summary, the last message that it stands in for.")
    read_at: datetime | None = Field(description="For feedback, when the model read it.")
    refs: Refs


class Notice(Schema):
    notice: str = Field("", description="Says so if a secret was taken out of the text. Otherwise empty.")


class SentMessage(Message, Notice):
    pass


class Feedback(Body):
    text: str = Field(description=f"At most {threads.MAX_FEEDBACK_CHARACTERS:,} characters.")


@router.get("/conversation", response=Conversation)
def get_conversation(request: HttpRequest) -> dict[str, object]:
    thread = threads.active_thread(clock.now())
    unread = threads.unread_feedback(thread).count()
    counts = {"unread_feedback": unread, "unanswered_feedback": len(news.unanswered(thread))}
    return {"thread": thread, **counts, "unread_reason": feedback.why_unread()}


@router.get("/conversation/messages", response=list[Message])
@paginate(ById)
def list_messages(request: HttpRequest, kind: models.Kind | None = None) -> QuerySet[models.Message]:
    """Those of the active thread."""
    return matching(threads.active_thread(clock.now()).messages.all(), kind=kind)


@router.post("/conversation/messages", response={201: SentMessage}, auth=OPERATOR)
def send_feedback(request: HttpRequest, body: Feedback, key: str = KEY) -> Status[SentMessage]:
    """Appends a message for the model, and queues a run. A message that is sent again is returned, not stored twice."""
    with checking_input():
        sent = SentMessage.from_orm(feedback.send(body.text, name_of(request), key=key))
    sent.notice = redaction.notice(body.text)
    return Status(201, sent)


@router.post("/conversation/reset", response=Thread, auth=OPERATOR)
def reset_conversation(request: HttpRequest) -> models.Thread:
    """Archives the active thread and returns the new one. Rules, knowledge and unanswered feedback are kept."""
    perform(ResetConversation(), actor_of(request))
    return threads.active_thread(clock.now())


@router.get("/threads", response=list[Thread])
@paginate(ById)
def list_threads(request: HttpRequest) -> QuerySet[models.Thread]:
    """The active thread, the archived ones and the diagnoses."""
    return models.Thread.objects.all()


@router.get("/threads/{int:id}/messages", response=list[Message])
@paginate(ById)
def list_thread_messages(request: HttpRequest, id: Id, kind: models.Kind | None = None) -> QuerySet[models.Message]:
    return matching(found(models.Thread.objects.all(), id).messages.all(), kind=kind)
