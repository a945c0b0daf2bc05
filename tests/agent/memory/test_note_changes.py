"""The model changes a person's note only with a click, and no earlier text is lost."""

import pytest

from agent.memory import knowledge
from fleet.errors import FleetError
from tests.fixtures.pages import decide, text_of

LISBON, PORTO = "Invoices go to Lisbon.", "Invoices go to Porto."


def state(note):
    note = knowledge.find(note.id)
    return note.text, note.pinned, bool(note.retired_at)


@pytest.mark.parametrize(
    ("tool", "arguments", "agreed"),
    [
        ("remember", {"text": PORTO, "pinned": False}, (PORTO, False, False)),
        ("remember", {"text": PORTO}, (PORTO, True, False)),
        ("forget", {}, (LISBON, True, True)),
    ],
)
def test_a_persons_note_waits_for_a_click(use_tool, tool, arguments, agreed):
    note = knowledge.add(LISBON, "ann", pinned=True)
    assert "until an operator agrees" in use_tool(tool, note_id=note.id, **arguments).text
    assert state(note) == (LISBON, True, False)
    knowledge.decide(note.id, "bob", accept=True)
    assert state(note) == agreed and knowledge.find(note.id).is_a_persons
    assert note.changes.get().earlier_text == LISBON


def test_a_note_that_a_person_pinned_is_theirs_too(use_tool, api):
    note = knowledge.add(LISBON, "")
    api.patch(f"/knowledge/{note.id}", {"pinned": True})
    use_tool("forget", note_id=note.id)
    assert api.post(f"/knowledge/{note.id}/reject")["status"] == "rejected"
    assert state(note) == (LISBON, True, False)
    api.post(f"/knowledge/{note.id}/accept", status=409)


def test_every_edit_keeps_the_earlier_text(use_tool, api, as_viewer):
    note = knowledge.add(LISBON, "")
    use_tool("remember", note_id=note.id, text=PORTO)
    knowledge.edit(note.id, "Invoices go to Faro.", "ann")
    assert [change["earlier_text"] for change in api.items(f"/knowledge/{note.id}/changes")] == [PORTO, LISBON]
    assert LISBON in text_of(as_viewer.get(f"/admin/agent/knowledgeentry/{note.id}/change/"))


def test_a_click_never_agrees_to_what_the_person_was_not_shown(db):
    note = knowledge.add(LISBON, "ann")
    shown = knowledge.propose(note, text=PORTO)
    knowledge.propose(note, retires=True)
    with pytest.raises(FleetError, match="no longer waits"):
        knowledge.decide(note.id, "ann", accept=True, change_id=shown.id)
    knowledge.edit(note.id, "Invoices go to Faro.", "ann")
    assert not knowledge.waiting_changes()


def test_the_notes_own_page_takes_the_decision(as_operator):
    note = knowledge.add(LISBON, "ann")
    knowledge.propose(note, text=PORTO)
    assert "Accept" in as_operator.get(f"/admin/agent/knowledgeentry/{note.id}/change/").text
    decide(as_operator, "accept")
    assert state(note) == (PORTO, False, False)
