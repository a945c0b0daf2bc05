from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.errors import FleetError
from fleet.text import times
from tests.fleet.text.properties import answers_in_time, jumbles, seeded

THURSDAY = datetime(2026, 3, 5, 16, tzinfo=UTC)  # 11:00 in New York, whose clocks change on the Sunday after


@pytest.mark.parametrize(
    ("text", "last", "coming"),
    [
        ("Monday", "03-02 05:00", "03-09 04:00"),
        ("friday at 9am", "02-27 14:00", "03-06 14:00"),
        ("Thursday 10:00", "03-05 15:00", "03-12 14:00"),
        ("Thursday 12:00", "02-26 17:00", "03-05 17:00"),
    ],
)
def test_a_weekday_is_the_next_one_or_in_the_past_the_last_one(text, last, coming):
    read = [parse(text, "America/New_York", THURSDAY) for parse in (times.past_moment, times.moment)]
    assert [f"{at.astimezone(UTC):%m-%d %H:%M}" for at in read] == [last, coming]


@pytest.mark.parametrize(
    ("meant", "spellings"),
    [
        (
            "Fri 09:00",
            ["Fri 9am", "9 a.m. on Friday", "friday morning at 9", "tomorrow, 9:00", "2026-03-06 9am", "17h"],
        ),
        ("Fri 12:00", ["noon", "at noon", "fri noon", "tomorrow at midday", "friday 13:00 Europe/Oslo"]),
        ("Sat 00:00", ["friday midnight", "midnight friday", "fri 24:00", "tomorrow at midnight", "saturday"]),
        ("Fri 00:00", ["midnight", "tonight at 12", "today midnight", "friday 00:00", "friday 12am"]),
        ("Thu 20:00", ["tonight at 8", "8 in the evening", "this evening at 8 o'clock", "8pm"]),
        ("Sat 02:00", ["friday night at 2"]),
        ("Thu 17:30", ["1h30m", "1,5 h", "in an hour and 30 minutes", "90 min from now"]),
    ],
)
def test_every_spelling_gives_the_same_moment(meant, spellings):
    read = {text: f"{times.moment(text, 'UTC', THURSDAY):%a %H:%M}" for text in spellings}
    assert read == dict.fromkeys(spellings, meant)


@pytest.mark.parametrize(
    "text", ["friday at 5", "next friday", "friday evening", "9", "fri 9 10", "mon-fri 9am", "morning at 8pm", "99999w"]
)
def test_an_unclear_moment_is_refused(text):
    with pytest.raises(FleetError):
        times.moment(text, "UTC", THURSDAY)


@pytest.mark.parametrize(
    ("text", "days", "meant"),
    [
        ("1-5pm", "", "13:00-17:00"),
        ("9-5pm", "", "09:00-17:00"),
        ("9am to 5", "", "09:00-17:00"),
        ("10-6am", "", "22:00-06:00"),
        ("between noon and 5", "", "12:00-17:00"),
        ("22-6", "", "22:00-06:00"),
        ("9-17", "", "09:00-17:00"),
        ("09:00-05:00", "", "09:00-05:00"),
        ("6pm until midnight", "", "18:00-00:00"),
        ("10-6", "weeknights", "22:00-06:00"),
        ("6-10", "every evening", "18:00-22:00"),
    ],
)
def test_hours_mean_what_people_mean(text, days, meant):
    assert "{:%H:%M}-{:%H:%M}".format(*times.hours(text, days)) == meant


@pytest.mark.parametrize("text", ["9-5", "9:00-5:30", "08:30-5:30", "09-5", "1-5", "1:30-5:00", "8-midnight"])
def test_hours_that_could_be_in_either_half_of_the_day_are_refused(text):
    with pytest.raises(FleetError, match="morning or afternoon"):
        times.hours(text)


@pytest.mark.parametrize(
    ("text", "cause"), [("friday at 5:30", "5:30 could mean 05:30 or 17:30"), ("2 months", "is not a time")]
)
def test_a_refusal_names_the_real_cause(text, cause):
    with pytest.raises(FleetError, match=cause):
        times.moment(text, "UTC", THURSDAY)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("all weekdays", "mon tue wed thu fri"),
        ("every day mon-fri", "mon tue wed thu fri"),
        ("daily on weekdays", "mon tue wed thu fri"),
        ("weekend days", "sat sun"),
        ("all weekend", "sat sun"),
        ("all day friday", "fri"),
        ("all mondays", "mon"),
        ("all", "mon tue wed thu fri sat sun"),
        ("all days", "mon tue wed thu fri sat sun"),
    ],
)
def test_a_word_for_every_day_does_not_widen_the_days_beside_it(text, meant):
    assert times.days(text) == meant.split()
    assert times.weekly(f"{text} at 9am") == times.Weekly(meant.split(), time(9))


def test_nights_need_their_hours_and_belong_to_the_evening_before():
    with pytest.raises(FleetError, match="Also give hours"):
        times.days("weeknights")
    assert times.days("weeknights", "22:00-06:00") == times.days("Monday through Friday")
    assert times.days("friday nights", "01:00-05:00") == ["sat"]
    assert times.days("every day") == list(times.WEEKDAYS)


@pytest.mark.parametrize(
    ("text", "days", "at"),
    [
        ("every evening at 8", "daily", "20:00"),
        ("8am every day", "daily", "08:00"),
        ("mornings at 7", "daily", "07:00"),
        ("Fridays at midnight", "sat", "00:00"),
        ("weeknights at 11", "mon-fri", "23:00"),
        ("Mon Wed Fri noon", "mon,wed,fri", "12:00"),
    ],
)
def test_a_schedule_is_days_and_a_time(text, days, at):
    assert times.weekly(text) == times.Weekly(times.days(days), time.fromisoformat(at))


@seeded
@given(
    st.sets(st.integers(0, 6), min_size=1),
    st.sampled_from([" ", ",", ", ", " and ", "/", " & "]),
    st.sampled_from([times.WEEKDAYS, times.DAY_NAMES]),
    st.sampled_from([str.lower, str.upper, str.title]),
)
def test_any_list_of_days_reads_back(chosen, between, names, case):
    text = case(between.join(names[day] for day in chosen))
    assert times.days(text) == [times.WEEKDAYS[day] for day in sorted(chosen)]


@seeded
@given(
    st.times(), st.times(), st.sampled_from(["%H:%M", "%I:%M%p", "%-I.%M %p"]), st.sampled_from(["-", " to ", " - "])
)
def test_any_hours_read_back(since, until, form, between):
    meant = tuple(time(end.hour, end.minute) for end in (since, until))
    assert times.hours(between.join(end.strftime(form) for end in meant)) == meant


@seeded
@given(st.sampled_from([(3, 29), (10, 25)]), st.integers(-24 * 60, 6 * 60), st.integers(0, 5 * 60))
def test_a_time_of_day_is_always_ahead_when_the_clocks_change(night, minutes, wanted):
    now = datetime(2026, *night, tzinfo=UTC) + timedelta(minutes=minutes)
    text = f"{wanted // 60:02}:{wanted % 60:02}"

    at = times.moment(text, "Europe/Oslo", now)

    assert now < at <= now + timedelta(hours=25)
    assert at.astimezone(ZoneInfo("Europe/Oslo")).minute == wanted % 60
    assert now - timedelta(hours=25) <= times.past_moment(text, "Europe/Oslo", now) <= now


@seeded
@given(
    jumbles(
        "1", "99999", "0001-01-01", ":30", "pm", " ", "-", " to ", "fri", "night", "every ", "midnight", "w", "\u0663"
    )
)
def test_any_text_is_answered_in_time(text):
    for read in (times.moment, times.past_moment):
        assert answers_in_time(read, text, "Europe/Oslo", THURSDAY)
    for read in (times.days, times.hours, times.weekly):
        assert answers_in_time(read, text)
    assert answers_in_time(times.day, text, THURSDAY.date())
