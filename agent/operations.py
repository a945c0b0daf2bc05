"""The operations on notes, wake-ups and the conversation."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from agent.memory import knowledge
from agent.models import MAX_ABOUT_CHARS, MAX_NOTE_CHARS, KnowledgeEntry, NoteChange, WakeUp
from agent.triggers import feedback, figures, occasions, orders, queueing, wakeups
from fleet import pools, store
from fleet.alerts import delivery
from fleet.errors import FleetError
from fleet.ledger import changes
from fleet.ledger.actors import Actor
from fleet.models import Approval, Change, FleetState
from fleet.operations import decisions
from fleet.operations.base import Id, Operation, Outcome, read
from fleet.reports import freshness
from fleet.text import redaction

NOTE_HELP = f"One fact, in at most {MAX_NOTE_CHARS} characters."
PIN_HELP = "Pinned notes enter the model's prompt first."
NOTES_INFORM = "The model reads notes from its next run on. For a limit that must hold, add a rule instead."


def _author(actor: Actor) -> str:
    """Notes and wake-ups name people only. An empty author is a model."""
    if actor.is_person:
        return actor.name
    return ""


def _state(note: KnowledgeEntry) -> dict[str, str | bool]:
    return {"text": note.text, "pinned": note.pinned, "retired": note.retired_at is not None}


class AddNote(Operation):
    """Adds a note, which outlives summaries and resets. If a note says the same, that one stays."""

    name = "add_note"
    button = "Save"
    inverse_role = "operator"

    text: str = Field(description=NOTE_HELP, json_schema_extra={"multiline": True})
    pinned: bool = Field(default=False, description=PIN_HELP)

    @classmethod
    def form_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"text": "", "pinned": False}

    def title(self) -> str:
        return "Add a note"

    def describe(self) -> str:
        return NOTES_INFORM

    def run(self, actor: Actor) -> Outcome:
        with store.locked():
            newest = KnowledgeEntry.objects.values_list("id", flat=True).first() or 0
            note = knowledge.add(self.text, _author(actor), pinned=self.pinned, message_id=actor.message_id)
            if note.id > newest:
                changes.record(
                    actor, self.name, f"note {note.id}", f"Added note {note.id}: {note.text}", note_id=note.id
                )
            else:
                changes.record_repeat(actor, f"note {note.id}")
        return Outcome(f"{note} is saved.", redaction.notice(self.text), row=note, refs={"notes": [note.id]})

    @classmethod
    def inverse(cls, change: Change) -> Operation:
        return EditNote(note_id=change.details["note_id"], retired=True)

    def is_open_to_model(self) -> bool:
        return True


class EditNote(Operation):
    """Rewords, pins, unpins, retires or restores a note. A retired note leaves the prompt, but can be recalled."""

    name = "edit_note"
    button = "Save"
    inverse_role = "operator"

    note_id: Id
    text: str | None = Field(default=None, description=NOTE_HELP, json_schema_extra={"multiline": True})
    pinned: bool | None = Field(default=None, description=PIN_HELP)
    retired: bool | None = None

    @classmethod
    def form_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        if given.keys() != {"note_id"}:
            return super().form_defaults(given)
        note = knowledge.find(read(cls.name, given).arguments["note_id"])
        return {"text": note.text, "pinned": note.pinned}

    def title(self) -> str:
        return f"Change note {self.note_id}"

    def describe(self) -> str:
        note = knowledge.find(self.note_id)
        sentences = [f"{note} says: {note.text}"]
        if self.text not in (None, note.text):
            sentences.append(f"It will say: {self.text}")
        if self.pinned not in (None, note.pinned):
            sentences.append("It will be pinned." if self.pinned else "It will be unpinned.")
        if self.retired is not None:
            sentences.append("It will be retired." if self.retired else "It will be restored.")
        return " ".join([*sentences, NOTES_INFORM])

    def run(self, actor: Actor) -> Outcome:
        with store.locked():
            note = knowledge.find(self.note_id)
            before = _state(note)
            if self.text is not None:
                note = knowledge.edit(note.id, self.text, _author(actor), message_id=actor.message_id)
            if self.pinned is not None:
                note = knowledge.pin(note.id, self.pinned, _author(actor))
            if self.retired is not None:
                if self.retired:
                    note = knowledge.retire(note.id)
                else:
                    note = knowledge.restore(note.id)
            text = record_note_edit(actor, before, note)
        return Outcome(text, redaction.notice(self.text or ""), row=note, refs={"notes": [note.id]})

    @classmethod
    def inverse(cls, change: Change) -> Operation:
        return EditNote(note_id=change.details["note_id"], **change.details["before"])

    def is_open_to_model(self) -> bool:
        only_adds_weight = self.text is None and self.pinned is not False and not self.retired
        return only_adds_weight or not knowledge.find(self.note_id).is_a_persons


def record_note_edit(actor: Actor, before: dict[str, str | bool], note: KnowledgeEntry) -> str:
    """Returns what became of the note, in words."""
    after = _state(note)
    changed = {name: value for name, value in before.items() if after[name] != value}
    if not changed:
        return f"{note} is as it was."
    words = {
        "text": "saved",
        "pinned": "pinned" if note.pinned else "unpinned",
        "retired": "retired" if note.retired_at else "restored",
    }
    text = f"{note} is {' and '.join(words[name] for name in changed)}."
    changes.record(
        actor, EditNote.name, f"note {note.id}", f"{text} It says: {note.text}", note_id=note.id, before=changed
    )
    return text


class AddWakeUp(Operation):
    """Sends a message, and can do an operation, at a time, on a schedule, or when figures meet your conditions."""

    name = "add_wake_up"
    button = "Save"
    inverse_role = "operator"

    when: str = Field(
        description=f"Like {occasions.EXAMPLES}; {occasions.ABOUT_ONE_INSTANCE}. Times are in Policy's time zone. "
        f"The figures are {', '.join(figures.FIGURES)}."
    )
    about: str = Field(default="", description=f"What to tell you, in at most {MAX_ABOUT_CHARS} characters.")
    digest: bool = Field(default=False, description="Adds yesterday's cost, jobs and lateness.")
    then: str = Field(default="", description="An operation to do then, like drain_all or restart instance=123.")
    until: str = Field(default="", description="When to take it back, like 2h, 08:00 or pending > 500.")

    @classmethod
    def form_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"when": "daily 08:00", "about": "", "digest": True, "then": "", "until": ""}

    def title(self) -> str:
        if self.then:
            return f"Do {self.does_later()[0].name} {self.unsaved().when}"
        return "Add a wake-up"

    def needed_role(self) -> str:
        if self.then:
            with pools.use(self.pool):
                return orders.role_for(self.then, self.until)
        return self.role

    def does_later(self) -> list[Operation]:
        if self.then:
            with pools.use(self.pool):
                return [orders.operation_of(self.then)]
        return []

    def pinned(self) -> "AddWakeUp":
        """With dates. A card that says 15:20 and is accepted at 15:30 must not come to mean tomorrow."""
        new = self.unsaved()
        return self.model_copy(update={"when": new.when, "then": new.then, "until": new.until})

    def questions(self) -> list[str]:
        return [question for operation in self.does_later() for question in operation.questions()]

    def unsaved(self) -> WakeUp:
        with pools.use(self.pool):
            return wakeups.unsaved(self.when, self.about, with_digest=self.digest, then=self.then, until=self.until)

    def describe(self) -> str:
        new = self.unsaved()
        if self.then:
            return f"{orders.prospect(new)} {wakeups.prospect(new)}".strip()
        return f"A message is written {new.when}. If a model is set, it adds its own words. {delivery.where_heard()}"

    def run(self, actor: Actor) -> Outcome:
        if self.then:
            orders.prospect(self.unsaved())  # it refuses what could never be done
        with store.locked():
            newest = WakeUp.objects.values_list("id", flat=True).first() or 0
            wake_up = wakeups.add(
                self.when, self.about, _author(actor), with_digest=self.digest, then=self.then, until=self.until
            )
            text = f"{wake_up} is set {wake_up.when}."
            if self.then:
                text += f" It then does {wake_up.then}."
            if self.until:
                text += f" That is taken back at this time or figure: {wake_up.until}."
            if wake_up.id > newest:
                changes.record(actor, self.name, f"wake-up {wake_up.id}", text, wake_up_id=wake_up.id)
            else:
                changes.record_repeat(actor, f"wake-up {wake_up.id}")
        notice = f"{wakeups.prospect(wake_up)} {redaction.notice(self.about)}".strip()
        return Outcome(text, notice, row=wake_up, refs={"wake_ups": [wake_up.id]})

    @classmethod
    def inverse(cls, change: Change) -> Operation:
        return CancelWakeUp(wake_up_id=change.details["wake_up_id"])

    def is_open_to_model(self) -> bool:
        return not self.then


def _role_of(then: str, until: str = "") -> str:
    """An operator must not call off an admin's lowering of a limit, nor bring back a raise."""
    if not then:
        return "operator"
    try:
        return orders.role_for(then, until)
    except FleetError:  # its pool is archived, say, and somebody must still be able to cancel it
        return "admin"


class CancelWakeUp(Operation):
    """Cancels a wake-up."""

    name = "cancel_wake_up"
    button = "Cancel the wake-up"
    inverse_role = "operator"

    wake_up_id: Id

    def title(self) -> str:
        return f"Cancel wake-up {self.wake_up_id}"

    def needed_role(self) -> str:
        return _role_of(wakeups.find(self.wake_up_id).then)

    def describe(self) -> str:
        return f"This no longer comes: {wakeups.line(wakeups.find(self.wake_up_id))}."

    def run(self, actor: Actor) -> Outcome:
        with store.locked():
            wake_up = wakeups.cancel(self.wake_up_id, _author(actor))
            text = f"{wake_up} is cancelled."
            changes.record(actor, self.name, f"wake-up {wake_up.id}", text, wake_up_id=wake_up.id)
        return Outcome(text, row=wake_up, refs={"wake_ups": [wake_up.id]})

    @classmethod
    def inverse(cls, change: Change) -> Operation:
        return RestoreWakeUp(wake_up_id=change.details["wake_up_id"])

    def is_open_to_model(self) -> bool:
        # Its tool refuses a person's wake-up unless a person has just asked.
        return not wakeups.find(self.wake_up_id).then


class RestoreWakeUp(Operation):
    """Sets a cancelled wake-up again."""

    name = "restore_wake_up"
    button = "Set it again"
    inverse_role = "operator"

    wake_up_id: Id

    def title(self) -> str:
        return f"Set wake-up {self.wake_up_id} again"

    def needed_role(self) -> str:
        wake_up = wakeups.find(self.wake_up_id)
        return _role_of(wake_up.then, wake_up.until)

    def describe(self) -> str:
        return f"This comes again when it is due: {wakeups.line(wakeups.find(self.wake_up_id))}."

    def run(self, actor: Actor) -> Outcome:
        with store.locked():
            wake_up = wakeups.restore(self.wake_up_id)
            text = f"{wake_up} is set again, {wake_up.when}."
            changes.record(actor, self.name, f"wake-up {wake_up.id}", text, wake_up_id=wake_up.id)
        return Outcome(text, row=wake_up, refs={"wake_ups": [wake_up.id]})

    @classmethod
    def inverse(cls, change: Change) -> Operation:
        return CancelWakeUp(wake_up_id=change.details["wake_up_id"])

    def is_open_to_model(self) -> bool:
        return not wakeups.find(self.wake_up_id).then


class RunNow(Operation):
    """Starts a run of the agent, without waiting for the schedule."""

    name = "run_now"
    button = "Run now"

    def describe(self) -> str:
        return "The planner makes a plan now, and the mode decides what becomes of it."

    def run(self, actor: Actor) -> Outcome:
        queueing.run_now()
        if freshness.of(FleetState.current()).watch.stale:
            return Outcome("A run is queued.", "Nothing has run lately, so check that `serve` is running.")
        return Outcome("A run is queued.")


class ResetConversation(Operation):
    """Archives the conversation, and starts a new one."""

    name = "reset_conversation"
    button = "Archive and reset"
    danger = True

    def title(self) -> str:
        return "Reset the conversation"

    def describe(self) -> str:
        return (
            "The model starts afresh, without this thread's messages and summaries. The thread is archived, and can "
            "still be read and searched. Rules, notes, machine records, waiting proposals and unanswered feedback are "
            "kept, and the fleet goes on as it is."
        )

    def run(self, actor: Actor) -> Outcome:
        thread = feedback.reset_conversation(actor.title)
        changes.record(actor, self.name, "conversation", "Reset the conversation.")
        return Outcome("A new conversation has begun. The old one is under Threads.", row=thread)


def _note_change(approval: Approval) -> NoteChange:
    return NoteChange.objects.select_related("note").get(id=decisions.subject_of(approval))


def _accept_note_change(approval: Approval, actor: Actor) -> Outcome:
    with store.locked():
        change = _note_change(approval)
        before = _state(change.note)
        change = knowledge.decide(change.note_id, actor.title, accept=True, change_id=change.id)
        return Outcome(record_note_edit(actor, before, knowledge.find(change.note_id)), row=change)


def _reject_note_change(approval: Approval, actor: Actor) -> None:
    change = _note_change(approval)
    knowledge.decide(change.note_id, actor.title, accept=False, change_id=change.id)


decisions.ANSWERS[Approval.Kind.NOTE_CHANGE] = decisions.Answers(
    accept=_accept_note_change,
    reject=_reject_note_change,
    withdraw=lambda approval, actor: knowledge.void_changes(_note_change(approval).note),
)
