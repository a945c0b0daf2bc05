from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from agent.memory import knowledge
from agent.models import MAX_NOTE_CHARS, KnowledgeEntry, NoteChange
from fleet.text import redaction
from fleetwarden.access.bearer import OPERATOR, name_of
from fleetwarden.api.conversation import Notice
from fleetwarden.api.errors import checking_input, found
from fleetwarden.api.shapes import Body, ById, Id, one_of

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


class SavedNote(Note, Notice):
    pass


class NewNote(Body):
    text: str = Field(description=f"One fact, in at most {MAX_NOTE_CHARS} characters.")
    pinned: bool = Field(False, description="Pinned notes enter the model's prompt first.")


class NoteUpdate(Body):
    text: str | None = None
    pinned: bool | None = None
    retired: bool | None = Field(None, description="A retired note leaves the prompt, but can still be recalled.")


class Change(Schema):
    id: int
    created_at: datetime
    author: str = Field(description="Empty for the model.")
    earlier_text: str
    text: str
    unpins: bool
    retires: bool
    status: one_of(NoteChange.Status.values)  # type: ignore[valid-type]
    decided_by: str


@router.get("/knowledge", response=list[Note])
@paginate(ById)
def list_notes(request: HttpRequest, retired: bool = False) -> QuerySet[KnowledgeEntry]:
    return KnowledgeEntry.objects.filter(retired_at__isnull=not retired)


@router.post("/knowledge", response={201: SavedNote}, auth=OPERATOR)
def add_note(request: HttpRequest, body: NewNote) -> Status[SavedNote]:
    """If a current note says the same, that one is returned."""
    with checking_input():
        return Status(201, _saved(knowledge.add(body.text, name_of(request), pinned=body.pinned), body.text))


@router.get("/knowledge/{int:id}", response=Note)
def get_note(request: HttpRequest, id: Id) -> KnowledgeEntry:
    return found(KnowledgeEntry.objects.all(), id)


@router.patch("/knowledge/{int:id}", response=SavedNote, auth=OPERATOR)
def change_note(request: HttpRequest, id: Id, body: NoteUpdate) -> SavedNote:
    note = get_note(request, id)
    with checking_input(), transaction.atomic():
        if body.text is not None:
            note = knowledge.edit(id, body.text, name_of(request))
        if body.pinned is not None:
            note = knowledge.pin(id, body.pinned, name_of(request))
        if body.retired is not None:
            note = knowledge.retire(id) if body.retired else knowledge.restore(id)
    return _saved(note, body.text or "")


@router.get("/knowledge/{int:id}/changes", response=list[Change])
@paginate(ById)
def list_note_changes(request: HttpRequest, id: Id) -> QuerySet[NoteChange]:
    """Its earlier texts, and what the model has asked to do to it."""
    return get_note(request, id).changes.all()


@router.post("/knowledge/{int:id}/accept", response=Change, auth=OPERATOR)
def accept_note_change(request: HttpRequest, id: Id, change: Id | None = None) -> NoteChange:
    """Agrees to the change that the model has proposed. With `change`, only if it is that one."""
    return knowledge.decide(get_note(request, id).id, name_of(request), accept=True, change_id=change)


@router.post("/knowledge/{int:id}/reject", response=Change, auth=OPERATOR)
def reject_note_change(request: HttpRequest, id: Id, change: Id | None = None) -> NoteChange:
    return knowledge.decide(get_note(request, id).id, name_of(request), accept=False, change_id=change)


def _saved(note: KnowledgeEntry, typed: str) -> SavedNote:
    return SavedNote.from_orm(note).model_copy(update={"notice": redaction.notice(typed)})
