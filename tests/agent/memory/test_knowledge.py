import pytest

from agent.memory import knowledge
from agent.models import KnowledgeEntry
from conversation import tokens
from fleet.errors import FleetError

pytestmark = pytest.mark.django_db


def test_a_talkative_model_cannot_crowd_out_pinned_notes_or_peoples(clock):
    kept = [
        knowledge.add("Pinned long ago.", "", pinned=True),
        knowledge.add("From feedback.", "", message_id=7),
        knowledge.add("By Ann.", "ann"),
    ]
    for number in range(60):
        clock.advance(minutes=1)
        knowledge.add(f"Chatter number {number} about nothing much at all.", "")
    lines = knowledge.prompt_lines()
    assert set(lines[:3]) == set(map(knowledge.line, kept)) and "number 59" in lines[3]
    assert "Call recall" in lines[-1] and tokens.estimate("\n".join(lines)) <= knowledge.PROMPT_TOKENS


@pytest.mark.parametrize("origin", [{"author": "ann"}, {"author": "", "message_id": 7}, {"author": ""}])
def test_the_first_and_the_latest_notes_of_a_kind_stay_however_many_come_between(clock, origin):
    notes = []
    for number in range(120):
        clock.advance(minutes=1)
        notes.append(knowledge.add(f"Fact {number}.", **origin))
    *shown, more = knowledge.prompt_lines()
    assert shown[:4] == [knowledge.line(notes[index]) for index in (-1, 0, -2, 1)]
    assert more == f"There are {120 - len(set(shown))} more notes. Call recall to search them."


def test_the_same_note_is_kept_once():
    assert knowledge.add("Be  frugal.\n", "ann") == knowledge.add("Be frugal.", "", pinned=True)
    assert KnowledgeEntry.objects.get().pinned


def test_a_person_who_writes_what_the_model_has_noted_makes_the_note_theirs():
    knowledge.add("Be frugal.", "")
    knowledge.add("Be frugal.", "ann")
    assert knowledge.add("Be frugal.", "").author == "ann"


def test_a_retired_note_can_be_restored():
    note = knowledge.retire(knowledge.add("Be frugal.", "ann").id)
    knowledge.restore(note.id)
    assert knowledge.prompt_lines() == [f"{note} (by a person): Be frugal."]


def test_a_note_holds_no_key(settings):
    settings.VAST_API_KEY = "canary-key-0123456789"
    assert "canary" not in knowledge.add("The key is canary-key-0123456789\x00.", "ann").text


@pytest.mark.parametrize(("text", "cause"), [(" \n", "empty"), ("x" * 401, "400 characters, and this has 401")])
def test_a_note_that_is_empty_or_too_long_is_refused(text, cause):
    with pytest.raises(FleetError, match=cause):
        knowledge.add(text, "ann")


def test_a_missing_note_is_named():
    with pytest.raises(FleetError, match="no note"):
        knowledge.pin(10**30)


def test_one_costly_note_does_not_empty_the_prompt(clock):
    knowledge.add("Be frugal.", "ann")
    knowledge.add("счёт " * 80, "ann")
    costly, plain = knowledge.prompt_lines()
    assert "счёт" in costly and plain.endswith("Be frugal.")


def test_a_shortened_note_is_still_found_in_the_prompt():
    long, absent = knowledge.add("10042 " * 66, "ann"), KnowledgeEntry(id=10**6, text="Absent.")
    lines = knowledge.prompt_lines()
    assert "characters cut" in knowledge.shown_line(long, lines) and not knowledge.shown_line(absent, lines)


def test_a_note_keeps_its_lines_and_is_one_line_for_the_model(db):
    note = knowledge.add("Steps:\r\n1. Drain.\r\n2. Wait.", "ann")
    assert note.text == "Steps:\n1. Drain.\n2. Wait." and knowledge.line(note).endswith("Steps: 1. Drain. 2. Wait.")
