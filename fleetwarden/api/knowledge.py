from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from agent.models import MAX_NOTE_CHARS, KnowledgeEntry, NoteChange
from agent.operations import AddNote, EditNote
from fleet.errors import FleetError
from fleet.models import Approval
from fleet.operations import decisions, perform
from fleet.text import redaction
from fleetwarden.access.bearer import OPERATOR, actor_of
from fleetwarden.api.conversation import Notice
from fleetwarden.api.errors import checking_input, found
from fleetwarden.api.shapes import Body, ById, Id, matching, one_of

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
        return Status(201, _saved(perform(AddNote(**body.model_dump()), actor_of(request)).row, body.text))


@router.get("/knowledge/{int:id}", response=Note)
def get_note(request: HttpRequest, id: Id) -> KnowledgeEntry:
    return found(KnowledgeEntry.objects.all(), id)


@router.patch("/knowledge/{int:id}", response=SavedNote, auth=OPERATOR)
def change_note(request: HttpRequest, id: Id, body: NoteUpdate) -> SavedNote:
    with checking_input():
        note = perform(EditNote(note_id=id, **body.model_dump()), actor_of(request)).row
    return _saved(note, body.text or "")


@router.get("/knowledge/{int:id}/changes", response=list[Change])
@paginate(ById)
def list_note_changes(request: HttpRequest, id: Id) -> QuerySet[NoteChange]:
    """Its earlier texts, and what the model has asked to do to it."""
    return get_note(request, id).changes.all()


@router.post("/knowledge/{int:id}/accept", response=Change, auth=OPERATOR)
def accept_note_change(request: HttpRequest, id: Id, change: Id | None = None) -> NoteChange:
    """Agrees to the change that the model has proposed. With `change`, only if it is that one."""
    approval = _waiting(get_note(request, id), change)
    decisions.accept(approval.id, actor_of(request))
    return NoteChange.objects.get(id=decisions.subject_of(approval))


@router.post("/knowledge/{int:id}/reject", response=Change, auth=OPERATOR)
def reject_note_change(request: HttpRequest, id: Id, change: Id | None = None) -> NoteChange:
    approval = _waiting(get_note(request, id), change)
    decisions.reject(approval.id, actor_of(request))
    return NoteChange.objects.get(id=decisions.subject_of(approval))


def _waiting(note: KnowledgeEntry, change_id: int | None) -> Approval:
    changes = matching(note.changes.all(), id=change_id).values("id")
    approval = Approval.objects.waiting().filter(kind=Approval.Kind.NOTE_CHANGE, subject_id__in=changes).first()
    if approval is None:
        raise FleetError(f"That change to note {note.id} no longer waits for a decision.")
    return approval


def _saved(note: KnowledgeEntry, typed: str) -> SavedNote:
    return SavedNote.from_orm(note).model_copy(update={"notice": redaction.notice(typed)})
