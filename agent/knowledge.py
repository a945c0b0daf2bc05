"""Notes that people and the model keep, and the share of them that enters the prompt."""

from django.db.models import Q

from agent.models import MAX_NOTE_CHARS, KnowledgeEntry
from agent.text import fitted
from fleet import clock
from fleet.errors import FleetError
from fleet.redaction import redact

PROMPT_TOKENS = 700


def add(text: str, author: str, *, pinned: bool = False, message_id: int | None = None) -> KnowledgeEntry:
    """The model's `author` is empty. A note that says the same is returned instead. Raises FleetError."""
    text, now = _checked(text), clock.now()
    if twin := KnowledgeEntry.objects.current().filter(text=text).first():
        return pin(twin.id) if pinned else twin
    return KnowledgeEntry.objects.create(
        text=text, pinned=pinned, author=author, message_id=message_id, created_at=now, updated_at=now
    )


def edit(note_id: int, text: str, author: str) -> KnowledgeEntry:
    text = _checked(text)
    return note if (note := find(note_id)).text == text else _change(note_id, text=text, author=author)


def pin(note_id: int, pinned: bool = True) -> KnowledgeEntry:
    return _change(note_id, pinned=pinned)


def retire(note_id: int) -> KnowledgeEntry:
    """It leaves the prompt, but can still be recalled and restored."""
    return _change(note_id, retired_at=clock.now())


def restore(note_id: int) -> KnowledgeEntry:
    return _change(note_id, retired_at=None)


def find(note_id: int) -> KnowledgeEntry:
    if note := KnowledgeEntry.objects.filter(id=note_id).first():
        return note
    raise FleetError(f"There is no note {note_id}.")


def prompt_lines() -> list[str]:
    """Pinned notes, then what came from people, then the newest: a talkative model can't crowd out an operator."""
    from_people = ~Q(author="") | Q(message_id__isnull=False)
    notes = KnowledgeEntry.objects.current().alias(from_people=from_people)
    ranked = notes.order_by("-pinned", "-from_people", "-updated_at", "-id")
    return fitted([line(note) for note in ranked], PROMPT_TOKENS, more="And {} more, which recall finds.")


def line(note: KnowledgeEntry) -> str:
    marks = [
        "by a person" if note.author else "",
        "pinned" if note.pinned else "",
        "retired" if note.retired_at else "",
    ]
    shown = ", ".join(filter(None, marks))
    return f"{note}{shown and f' ({shown})'}: {note.text}"


def _checked(text: str) -> str:
    text = " ".join(redact(text).split())
    if not text:
        raise FleetError("The note is empty.")
    if len(text) > MAX_NOTE_CHARS:
        raise FleetError(f"A note can have {MAX_NOTE_CHARS} characters, and this has {len(text):,}.")
    return text


def _change(note_id: int, **values: object) -> KnowledgeEntry:
    KnowledgeEntry.objects.filter(id=note_id).update(**values, updated_at=clock.now())
    return find(note_id)
