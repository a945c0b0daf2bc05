from decimal import Decimal

import pytest

from fleet.core.values.words import dollars, places_to_tell_apart, plural


@pytest.mark.parametrize(
    ("count", "written"),
    [
        (0, "0 jobs"),
        (1, "1 job"),
        (1.2, "1 job"),
        (1.6, "2 jobs"),
        (1200, "1,200 jobs"),
        (None, "an unknown number of jobs"),
    ],
)
def test_the_noun_follows_the_count_as_it_is_written(count, written):
    assert plural(count, "job") == written


@pytest.mark.parametrize(
    ("amount", "places", "written"),
    [
        (0.0049, 2, "$0.0049"),
        (Decimal("-0.0049"), 2, "-$0.0049"),
        (0.006, 2, "$0.0060"),
        (0.0099, 2, "$0.01"),
        (0.00003, 4, "$0.000030"),
        (0.4, 0, "$0.40"),
        (0, 2, "$0.00"),
        (0.3 - 0.1 - 0.2, 2, "$0.00"),
        (1234.5, 2, "$1,234.50"),
        (None, 2, "unknown"),
    ],
)
def test_only_nothing_is_written_as_nothing(amount, places, written):
    assert dollars(amount, places) == written


@pytest.mark.parametrize(("one", "other", "places"), [(0.25, 0.23, 2), (0.233, 0.229, 3), (0.6003, 0.6, 4)])
def test_two_sums_that_are_compared_look_different(one, other, places):
    assert places_to_tell_apart(one, other) == places
