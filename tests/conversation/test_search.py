import pytest

from conversation import search, threads
from conversation.models import Kind


@pytest.fixture
def only_the_index(monkeypatch):
    monkeypatch.setattr(search, "RECENT_MESSAGES", -1)


@pytest.mark.parametrize("query", ["norway", "NORWAY renting", "fw-3a9c", "3a9c", "$3/h", "Łódź", "41877"])
def test_old_messages_are_found_by_their_words(writer, only_the_index, query):
    wanted = writer.feedback("Never rent in Norway or Łódź, stay under $3/h, and watch fw-3a9c (machine 41877).")
    writer.reply("Rented in Sweden.")
    assert search.search(query) == [wanted]


@pytest.mark.parametrize("query", ["orwa", "挪威"])
def test_recent_messages_are_found_by_part_of_a_word(writer, query):
    wanted = writer.feedback("Norway: 不要在挪威租用")
    assert search.search(query) == [wanted]


@pytest.mark.parametrize(
    "query", ["", "  ", '"', "%", "a\x00b\ud800", "NEAR(x OR", "text:* -", "' OR 1=1 --", "z" * 9999]
)
def test_a_query_is_only_ever_words(writer, query):
    writer.feedback("Hello.")
    assert search.search(query) == []


@pytest.mark.parametrize("recent", [-1, 2000])
def test_search_narrows_by_thread_and_kind(writer, clock, monkeypatch, recent):
    monkeypatch.setattr(search, "RECENT_MESSAGES", recent)
    archived = writer.reply("Norway is cheap.")
    threads.reset(clock.now())
    active = writer.feedback("Norway is out.")
    child = threads.start_child("Diagnosis", clock.now())
    logged = threads.append(child, archived.speaker, Kind.TOOL_RESULT, "Host in Norway.", clock.now())
    assert search.search("norway") == [logged, active, archived]
    assert search.search("norway", children=False) == [active, archived]
    assert search.search("norway", thread=active.thread) == [active]
    assert search.search("norway", kinds=[Kind.REPLY]) == [archived]


def test_pages_cover_recent_and_old_matches_once_each(writer, monkeypatch, django_assert_max_num_queries):
    monkeypatch.setattr(search, "RECENT_MESSAGES", 3)
    stored = [writer.reply(f"Launch {number}") for number in range(12)]
    with django_assert_max_num_queries(6):
        found = search.search("launch", limit=5)
    while page := search.search("launch", limit=5, before=found[-1].pk):
        found += page
    assert found == stored[::-1]


def test_an_excerpt_shows_the_match():
    shown = search.excerpt("before\n" * 100 + "we rented in Norway" + " after" * 100, "renting", 60)
    assert shown.startswith("…") and shown.endswith("…")
    assert "rented in Norway" in shown
    assert len(shown) == 62


@pytest.mark.parametrize("recent", [0, 2000], ids=["by the index", "among the newest"])
def test_a_tool_call_is_found_by_its_name(writer, monkeypatch, recent):
    monkeypatch.setattr(search, "RECENT_MESSAGES", recent)
    made = writer.call("launch_instance", '{"offer_id": 7001}')
    writer.call("get_fleet")
    assert search.search("launch_instance") == search.search("launch 7001") == [made]
