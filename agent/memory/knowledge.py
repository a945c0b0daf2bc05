"""Notes that people and the model keep, and the share of them that enters the prompt."""

from itertools import chain, zip_longest

from django.db import transaction
from django.db.models import Q, QuerySet

from agent.llm.text import fitted, fitting, room_for
from agent.models import MAX_NOTE_CHARS, KnowledgeEntry, NoteChange
from conversation import threads
from conversation.models import Speaker
from conversation.tokens import estimate
from fleet import clock
from fleet.core.values.steps import ActorKind
from fleet.errors import FleetError, NotFound
from fleet.ledger import approvals
from fleet.ledger.actors import Actor
from fleet.models import Approval
from fleet.text.redaction import redact

MODEL = Actor(kind=ActorKind.MODEL)
NOTE_CHANGE = Approval.Kind.NOTE_CHANGE
PROMPT_TOKENS = 700
MODEL_PIN_TOKENS = PROMPT_TOKENS // 2
MOST_AT_EACH_END = 45  # of a tier: twice this many of the shortest notes overflow the prompt
# In the order in which they enter the prompt, so that a talkative model can't crowd out an operator.
PINNED_BY_MODEL = Q(pinned=True, author="", pinned_by="")
TIERS = (
    Q(pinned=True) & ~PINNED_BY_MODEL,
    PINNED_BY_MODEL,
    Q(pinned=False) & ~Q(author=""),
    Q(pinned=False, author="", message_id__isnull=False),
    Q(pinned=False, author="", message_id__isnull=True),
)


def add(text: str, author: str, *, pinned: bool = False, message_id: int | None = None) -> KnowledgeEntry:
    """The model's `author` is empty. A note that says the same is returned instead. Raises FleetError."""
    text = _checked(text)
    now = clock.now()
    twin = KnowledgeEntry.objects.current().filter(text=text).first()
    if twin:
        return _change(
            twin.id,
            pinned=pinned or twin.pinned,
            author=author or twin.author,
            message_id=twin.message_id or message_id,
        )
    return KnowledgeEntry.objects.create(
        text=text, pinned=pinned, author=author, message_id=message_id, created_at=now, updated_at=now
    )


@transaction.atomic
def edit(note_id: int, text: str, author: str, *, message_id: int | None = None) -> KnowledgeEntry:
    """The earlier text is kept among the note's changes."""
    text = _checked(text)
    note = find(note_id)
    if note.text == text:
        return note
    _record(note, NoteChange.Status.DONE, text=text, author=author)
    return _change(note_id, text=text, author=author, message_id=message_id or note.message_id)


def pin(note_id: int, pinned: bool = True, by: str = "") -> KnowledgeEntry:
    if not pinned:
        return _change(note_id, pinned=False, pinned_by="")
    return _change(note_id, pinned=True, pinned_by=by or find(note_id).pinned_by)


def retire(note_id: int) -> KnowledgeEntry:
    """It leaves the prompt, but can still be recalled and restored."""
    void_changes(find(note_id))
    return _change(note_id, retired_at=clock.now())


def restore(note_id: int) -> KnowledgeEntry:
    return _change(note_id, retired_at=None)


@transaction.atomic
def propose(
    note: KnowledgeEntry, actor: Actor = MODEL, *, text: str = "", unpins: bool = False, retires: bool = False
) -> NoteChange:
    """What the model wants done to a person's note. It takes the place of any earlier wish. Raises FleetError."""
    change = _record(note, NoteChange.Status.PROPOSED, text=_checked(text or note.text), unpins=unpins, retires=retires)
    effect = f"A person wrote or pinned this note, which says: {note.text}"
    if change.rewords:
        effect += f"\nIt would say: {change.text}"
    approvals.ask(NOTE_CHANGE, actor, subject_id=change.id, operation="edit_note", title=str(change), effect=effect)
    return change


def void_changes(note: KnowledgeEntry) -> None:
    for change in waiting_changes().filter(note=note):
        waiting_changes().filter(id=change.id).update(status=NoteChange.Status.VOID)
        approvals.close(NOTE_CHANGE, change.id, Approval.Status.WITHDRAWN)


@transaction.atomic
def decide(note_id: int, by: str, *, accept: bool, change_id: int | None = None) -> NoteChange:
    """`change_id` is the wish that the person was shown, in case the model has since replaced it."""
    change = waiting_changes().filter(note=find(note_id)).first()
    if accept:
        status = NoteChange.Status.DONE
    else:
        status = NoteChange.Status.REJECTED
    if change is None or change_id not in (None, change.id):
        raise FleetError(f"That change to note {note_id} no longer waits for a decision.")
    if not waiting_changes().filter(id=change.id).update(status=status, decided_by=by):
        raise FleetError("Somebody else has just decided on that change.")
    approvals.close(NOTE_CHANGE, change.id, Approval.Status.ACCEPTED if accept else Approval.Status.REJECTED, by=by)
    if accept and change.rewords:
        _change(note_id, text=change.text, author=by)  # whoever agreed to the words stands for them
    if accept and change.unpins:
        pin(note_id, False)
    if accept and change.retires:
        retire(note_id)
    told = f"{by} {'agreed' if accept else 'refused'} to {str(change).lower()}."
    threads.post_note(Speaker.SYSTEM, told, clock.now(), refs={"notes": [note_id]})
    return NoteChange.objects.get(id=change.id)


def waiting_changes() -> QuerySet[NoteChange]:
    return NoteChange.objects.filter(status=NoteChange.Status.PROPOSED)


def find(note_id: int) -> KnowledgeEntry:
    note = KnowledgeEntry.objects.filter(id=note_id).first()
    if note:
        return note
    raise NotFound(f"There is no note {note_id}.")


def prompt_lines(tokens: int = PROMPT_TOKENS) -> list[str]:
    lines = [line(note) for tier in TIERS for note in _from_both_ends(tier)]
    notes = KnowledgeEntry.objects.current()
    more = "There are {} more notes. Call recall to search them."
    if len(fitting(lines, tokens)) < notes.filter(pinned=True).count():
        more = "{} more notes, some pinned. Call recall first."
    return fitted(lines, tokens, more=more, total=notes.count())


def pinned_tokens() -> int:
    """The room in which the pinned notes are shown whole."""
    return room_for([line(note) for note in KnowledgeEntry.objects.current().filter(pinned=True)])


def shown_line(note: KnowledgeEntry, lines: list[str]) -> str:
    """Its line among the prompt's, which may be shortened, or ""."""
    return next((each for each in lines if each.startswith((f"{note}:", f"{note} ("))), "")


def check_room_to_pin(text: str, note_id: int | None) -> None:
    """For the model, whose pins would otherwise outrank every note of a person's. Raises FleetError."""
    others = KnowledgeEntry.objects.current().filter(pinned=True).exclude(id=note_id or 0).exclude(text=text)
    if others and sum(estimate(line(note)) for note in others) + estimate(text) > MODEL_PIN_TOKENS:
        raise FleetError(
            "Pinned notes would fill over half of the room for notes. Leave it unpinned, or unpin another."
        )


def line(note: KnowledgeEntry) -> str:
    marks = [
        "by a person" if note.author else "",
        "pinned" if note.pinned else "",
        "retired" if note.retired_at else "",
    ]
    shown = ", ".join(filter(None, marks))
    return f"{note}{shown and f' ({shown})'}: {' '.join(note.text.split())}"


def _from_both_ends(tier: Q) -> list[KnowledgeEntry]:
    """The newest and the oldest in turn: the one may correct an earlier note, and the other has left the thread."""
    notes = KnowledgeEntry.objects.current().filter(tier).order_by("updated_at", "id")
    in_turn = zip_longest(notes.reverse()[:MOST_AT_EACH_END], notes[:MOST_AT_EACH_END])
    return list(dict.fromkeys(filter(None, chain.from_iterable(in_turn))))


def _checked(text: str) -> str:
    text = "\n".join(" ".join(line.split()) for line in redact(text).splitlines() if line.strip())
    if not text:
        raise FleetError("The note is empty.")
    if len(text) > MAX_NOTE_CHARS:
        raise FleetError(f"A note can have {MAX_NOTE_CHARS} characters, and this has {len(text):,}.")
    return text


def _record(note: KnowledgeEntry, status: NoteChange.Status, **change: object) -> NoteChange:
    void_changes(note)
    earlier = {"earlier_text": note.text, "earlier_author": note.author}
    return NoteChange.objects.create(note=note, created_at=clock.now(), status=status, **earlier, **change)


def _change(note_id: int, **values: object) -> KnowledgeEntry:
    KnowledgeEntry.objects.filter(id=note_id).update(**values, updated_at=clock.now())
    return find(note_id)
