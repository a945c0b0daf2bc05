"""Wake-ups and the digest reach the person, with a model, with a broken one and with none."""

import io
import json
from datetime import UTC, datetime

import pytest
from django.core.management import call_command

from agent import tasks
from agent.models import Run, WakeUp
from agent.run.service import run_agent
from agent.tools import memory
from agent.triggers import feedback, occasions, wakeups
from conversation.models import Kind
from fleet.errors import FleetError
from fleet.models import Alert
from fleet.sandbox.faults import ApiFault
from tests.agent.records import queued, texts
from tests.fixtures.model import call, fail
from tests.fixtures.pages import text_of

NOW = datetime(2026, 3, 27, 12, tzinfo=UTC)  # a Friday, two days before Oslo's clocks go forward


@pytest.fixture
def minute(yard, django_capture_on_commit_callbacks):
    """Lets time pass, runs the minute's task, and then any run that it queued."""

    def tick(minutes=1):
        yard.clock.advance(minutes=minutes)
        before = len(queued())
        with django_capture_on_commit_callbacks(execute=True):
            tasks.watch_scheduled()
        for function, *arguments in queued()[before:]:
            if function == "agent.tasks.run_queued":
                tasks.run_queued(*arguments)

    return tick


def told():
    return list(Alert.objects.filter(kind__in=wakeups.ALERTS).order_by("id").values_list("text", flat=True))


def test_tell_me_when_the_backlog_is_under_100(yard, model, minute, settings, loopback):
    settings.ALERT_URLS = [loopback.url.replace("http", "json")]
    yard.set(max_instances=1)
    yard.worker()
    yard.world.add_jobs(130)
    feedback.send("Tell me when the backlog is under 100.", "ann")
    model.script = [call("wake", when="pending < 100", about="The backlog is under 100."), "I will tell you."]
    run_agent()
    feedback.reset_conversation("ann")
    model.script = lambda body: "Good news." if "is due" in body["messages"][-1]["content"] else "Nothing to do."
    for _ in range(20):
        assert not told() or yard.world.queue.pending < 100
        minute(5 if not told() else 0)
    (text,) = told()
    assert "when pending < 100" in text and "The figure is now" in text and text.endswith("Good news.")
    assert sum(text in asked.json["message"].replace("\r", "") for asked in loopback.asked) == 1
    assert Run.objects.filter(trigger=Run.Trigger.WAKE_UP).count() == 1 and not WakeUp.objects.active()


def test_send_me_a_summary_each_morning(yard, model, minute):
    yard.set(time_zone="Asia/Tokyo")
    feedback.send("Send me a summary each morning.", "ann")
    model.script = [call("wake", when="daily 08:00", digest=True), "Set.", "All is calm.", *[fail(401)] * 9]
    run_agent()
    for _ in range(2):
        due = WakeUp.objects.get().next_at
        minute((due - yard.clock.now()).total_seconds() / 60 - 1)
        before = len(told())
        minute()
        assert due.hour == 23 and len(told()) == before + 1
    with_model, without = told()
    assert "Yesterday" in without and "Fleet: 0 of" in without and with_model.endswith("All is calm.")
    assert "Wake-up" in model.requests[-1]["messages"][0]["content"].partition("# Wake-ups")[2]


def test_the_digest_needs_no_model(yard, minute, as_operator):
    yard.set(usd_earned_per_job=1)
    yard.worker()
    yard.world.add_jobs(20)
    yard.wait(60, every=10)
    page = as_operator.post("/admin/do/add_wake_up/", {"when": "daily 08:00", "digest": "on"}, follow=True)
    assert "No alert channel is set" in text_of(page)
    yard.set(mode="paused")
    minute((WakeUp.objects.get().next_at - yard.clock.now()).total_seconds() / 60)
    (text,) = told()
    assert "Jobs done: 20 at $" in text and "Jobs on time: 100.0%" in text and "profit" in text.lower()
    assert text in texts(Kind.NOTE)


def test_the_news_goes_out_when_no_run_comes_of_it(yard, model, clock):
    wakeups.add("in 5 min", "Call Bob.", "ann")
    for minutes, expected in ((5, 0), (11, 1), (1, 1)):
        clock.advance(minutes=minutes)
        tasks.watch_scheduled()
        assert len(told()) == expected
    assert "Call Bob." in told()[0]


def test_missed_times_come_as_one_and_a_clock_that_was_ahead_silences_nothing(yard, minute, clock):
    wakeups.add("every 6 h", "Look.", "ann")
    clock.advance(days=500)
    wakeups.check()
    clock.advance(days=-500)
    wakeups.check()
    assert len(told()) == 1
    minute(6 * 60)
    assert len(told()) == 2


def test_a_figure_must_cross_and_be_read_so_twice(yard, minute):
    yard.set(mode="observe")
    assert "already true" in wakeups.prospect(wakeups.add("backlog under 5", "Empty.", "ann"))
    wakeups.add("pending > 50", "Busy.", "ann")
    yard.world.add_jobs(60)
    minute()
    wakeups.check()
    assert not told()
    minute()
    yard.world.inject(ApiFault.DEMAND_EMPTY)
    minute(20)
    minute()
    assert len(told()) == 1 and "Busy." in told()[0], "unknown is not zero"


def test_wake_ups_are_limited_in_number_and_rate(yard, minute):
    hourly = [wakeups.add("hourly", about, "") for about in "ab"]
    with pytest.raises(FleetError, match="49 wake-ups in a day"):
        wakeups.add("in 1 min", "c", "")
    wakeups.cancel(hourly[0].id, "ann")
    with pytest.raises(FleetError, match="At most 10 wake-ups"):
        for number in range(10):
            wakeups.add("in 1 min", str(number), "")
    with pytest.raises(FleetError, match="in a day"):
        for number in range(16):
            yard.clock.advance(minutes=1)
            wakeups.check()
            wakeups.add("in 1 min", f"Again {number}", "")


def test_the_model_cancels_a_persons_wake_up_only_when_asked(use_tool):
    theirs = wakeups.add("daily 08:00", "", "ann", with_digest=True)
    assert use_tool("wake", cancel_id=theirs.id).failed
    feedback.send("Make it nine.", "ann")
    assert use_tool("wake", cancel_id=theirs.id, when="soon", digest=True).failed and WakeUp.objects.active()
    feedback.send("Try again.", "ann")
    use_tool("wake", cancel_id=theirs.id, when="daily 09:00", digest=True)
    assert WakeUp.objects.active().get().when == "daily at 09:00 UTC"


def test_they_are_listed_and_cancelled_everywhere(yard, api, as_operator):
    first, second, third, fourth = (
        api.post("/wakeups", {"when": f"in {n} h", "about": "Tea."}, 201)["id"] for n in "1234"
    )
    assert text_of(as_operator.get("/conversation/")).count("Cancel the wake-up") == 4
    api.post(f"/wakeups/{first}/cancel")
    api.post(f"/wakeups/{first}/cancel", status=409)
    as_operator.post(f"/conversation/wakeup/{second}/cancel/")
    as_operator.post(f"/admin/do/cancel_wake_up/?wake_up_id={third}")
    assert [each["id"] for each in api.items("/wakeups?status=active")] == [fourth]
    call_command("wake", stdout=(listed := io.StringIO()))
    assert listed.getvalue().startswith(f"Wake-up {fourth}, on ")
    call_command("wake", cancel=fourth, stdout=listed)
    yard.clock.advance(hours=5)
    wakeups.check()
    assert not told()


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("2026-03-30T09:00", "03-30 07:00"),
        ("2026-03-30 09:00Z", "03-30 09:00"),
        ("9:00", "03-28 08:00"),
        ("Tomorrow at 14:00 Tokyo", "03-28 05:00"),
        ("in 1.5 hours", "03-27 13:30"),
        ("weekdays 08:00", "03-30 06:00"),
        ("every Sunday at 02:30", "03-29 01:30"),  # a time that the day doesn't have
        ("sat-mon, wed 08:00", "03-28 07:00"),
        ("every morning at 8am", "03-28 07:00"),
        ("on Monday 9:00", "03-30 07:00"),
        ("every 6 hours", "03-27 18:00"),
    ],
)
def test_times_are_read_as_people_write_them(text, first):
    assert f"{occasions.read(text, 'Europe/Oslo', NOW).next_at:%m-%d %H:%M}" == first


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("soon", "For a schedule write"),
        ("2025-01-01T00:00", "It is now 2026-03-27T13:00"),
        ("9999-12-31T23:59", "too far"),
        ("in 400 days", "within the coming year"),
        ("every 5 h", "every 1, 2, 3"),
        ("every 5 min", "For a schedule write"),
        ("monthly 08:00", "is not a time"),
        ("every 7 days", "names no time of day"),
        ("mood < 3", "The figures are pending"),
        ("pending < 0", "never under"),
        ("x" * 200, "100 characters"),
        ("x" * 500, "400 characters"),
        ("pending > 5 or failed > 1", "set two wake-ups"),
        ("daily 08:00 unless pending > 5", "what must be true"),
        ("15:00 if pending = 0 for 10 min", "read once"),
        ("after 18:00 if pending = 0 until 17:00", "later than its start"),
        ("pending of 123 > 5", "An instance has no figure pending"),
    ],
)
def test_what_cannot_be_understood_is_refused_with_the_cause(text, cause):
    with pytest.raises(FleetError, match=cause):
        occasions.read(text, "Europe/Oslo", NOW)


def test_a_day_repeats_only_when_that_is_said():
    repeats = [occasions.read(f"{day} 9:00", "UTC", NOW).repeats for day in ("friday", "Fridays", "every fri")]
    assert repeats == [False, True, True]


def test_the_tools_schema_is_small():
    assert len(json.dumps(memory.wake.bound(None).schema())) / 3.2 <= 300


@pytest.mark.parametrize("example", [*occasions.EXAMPLES.split("; ")[1:], "in 45 minutes", "36h"])
def test_each_example_that_the_model_is_shown_can_be_set(yard, example):
    assert wakeups.add(example, "Look.", "ann").is_active
