from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import IntegrityError, connection

from conversation import threads
from conversation.models import Speaker, Thread
from conversation.threads import ConversationError


def test_the_database_allows_one_active_thread(writer, clock):
    threads.start_child("Diagnosis of 1", clock.now())
    threads.start_child("Diagnosis of 2", clock.now())
    with pytest.raises(IntegrityError):
        Thread.objects.create(created_at=clock.now())


def test_a_reset_carries_over_only_unread_feedback(writer, clock):
    read, unread = writer.feedback("Hello."), writer.feedback("Avoid Norway.")
    threads.mark_read(writer.thread, [read.pk], unread.pk, clock.now(), 7)
    writer.reply("Hello.")
    clock.advance(hours=1)
    [carried] = threads.reset(clock.now(), "bob").messages.all()
    assert (carried.text, carried.author, carried.created_at) == ("Avoid Norway.", "alice", unread.created_at)
    assert carried.is_unread and carried.refs == {"carried_from": unread.pk}
    writer.thread.refresh_from_db()
    assert (writer.thread.is_active, writer.thread.archived_by, writer.thread.messages.count()) == (False, "bob", 3)


def test_notes_follow_a_reset_while_a_run_stays_in_its_thread(writer, clock):
    new = threads.reset(clock.now())
    assert threads.post_note(Speaker.OPERATOR, "Rejected: too dear.", clock.now()).thread == new
    assert writer.reply("Still here.").thread != new


@pytest.mark.parametrize(("text", "cause"), [(" \r\n", "empty"), ("x" * 4001, "4,000 characters .* has 4,001")])
def test_bad_feedback_is_refused_with_its_cause(writer, text, cause):
    with pytest.raises(ConversationError, match=cause):
        writer.feedback(text)


def test_a_browsers_line_ends_count_as_one_character(writer):
    assert len(writer.feedback("x\r\n" * 2000).text) == 3999


def test_characters_that_no_database_holds_are_replaced_everywhere(writer):
    bad = "a\x00\ud800"
    call = writer.call(bad * 50, bad, author=bad * 100, reasoning=bad, refs={bad: [bad, float("inf")]})
    call.refresh_from_db()
    assert (call.text, call.refs) == ("a��", {"a��": ["a��", "inf"]})


def test_feedback_racing_resets_ends_up_in_the_active_thread_once(transactional_db, clock):
    def act(number):
        try:
            threads.post_feedback(f"Point {number}", "alice", clock.now()) if number % 3 else threads.reset(clock.now())
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(act, range(24)))
    unread = threads.unread_feedback(threads.active_thread(clock.now()))
    assert sorted(each.text for each in unread) == sorted(f"Point {number}" for number in range(24) if number % 3)
