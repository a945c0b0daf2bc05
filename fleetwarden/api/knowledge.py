from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from agent.memory import knowledge
from agent.models import MAX_NOTE_CHARS, KnowledgeEntry
from fleetwarden.access.bearer import OPERATOR, name_of
from fleetwarden.api.errors import checking_input, found
from fleetwarden.api.shapes import Body, ById, Id

router = Router(tags=["knowledge"])


class Note(Schema):
    id: int
    text: str
    pinned: bool
    author: str = Field(description="Who last wrote it. Empty for the model.")
    message_id: int | None
    created_at: datetime
    updated_at: datetime
    retired_at: datetime | None


class NewNote(Body):
    text: str = Field(description=f"One fact, in at most {MAX_NOTE_CHARS} characters.")
    pinned: bool = Field(False, description="Pinned notes enter the model's prompt first.")


class NoteUpdate(Body):
    text: str | None = None
    pinned: bool | None = None
    retired: bool | None = Field(None, description="A retired note leaves the prompt, but can still be recalled.")


@router.get("/knowledge", response=list[Note])
@paginate(ById)
def list_notes(request: HttpRequest, retired: bool = False) -> QuerySet[KnowledgeEntry]:
    return KnowledgeEntry.objects.filter(retired_at__isnull=not retired)


@router.post("/knowledge", response={201: Note}, auth=OPERATOR)
def add_note(request: HttpRequest, body: NewNote) -> Status[KnowledgeEntry]:
    """If a current note says the same, that one is returned."""
    with checking_input():
        return Status(201, knowledge.add(body.text, name_of(request), pinned=body.pinned))


@router.get("/knowledge/{int:id}", response=Note)
def get_note(request: HttpRequest, id: Id) -> KnowledgeEntry:
    return found(KnowledgeEntry.objects.all(), id)


@router.patch("/knowledge/{int:id}", response=Note, auth=OPERATOR)
def change_note(request: HttpRequest, id: Id, body: NoteUpdate) -> KnowledgeEntry:
    note = get_note(request, id)
    with checking_input(), transaction.atomic():
        if body.text is not None:
            note = knowledge.edit(id, body.text, name_of(request))
        if body.pinned is not None:
            note = knowledge.pin(id, body.pinned)
        if body.retired is not None:
            note = knowledge.retire(id) if body.retired else knowledge.restore(id)
    return note
