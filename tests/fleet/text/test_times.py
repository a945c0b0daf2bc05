from datetime import UTC, datetime

import pytest

from fleet.text import times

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
