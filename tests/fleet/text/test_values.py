import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from fleet.errors import FleetError
from fleet.text import values
from tests.fleet.text.properties import answers_in_time, jumbles, seeded


class Order(values.Typed):
    jobs: int | None = None
    usd_per_hour: float = 0
    urgent: bool = False
    name: str = ""


def test_typed_arguments_go_through_the_readers():
    order = Order(jobs="5,000", usd_per_hour="$2,50/h", urgent=" Yes", name="1.200")
    assert order == Order(jobs=5000, usd_per_hour=2.5, urgent=True, name="1.200")


@pytest.mark.parametrize(
    ("given", "cause"),
    [({"usd_per_hour": "1.200"}, "could mean"), ({"jobs": True}, "Enter a number"), ({"urgent": "maybe"}, "neither")],
)
def test_typed_arguments_are_refused_with_the_readers_cause(given, cause):
    with pytest.raises(ValidationError, match=cause):
        Order(**given)


@seeded
@given(st.sampled_from(values.YES + values.NO), st.sampled_from([str.upper, str.title]), st.text(" \t\r", max_size=2))
def test_a_truth_is_read_in_any_case_and_nothing_else_is(word, case, space):
    assert values.truth(space + case(word) + space) is (word in values.YES)
    with pytest.raises(FleetError):
        values.truth(f"not {word}")


@seeded
@given(st.lists(st.sampled_from(["RTX 4090", "NO", "7"])), st.sampled_from([",", " , ", ";", "\r\n", ",\n"]))
def test_any_list_reads_back(items, between):
    assert values.listed(between.join(items) + between) == tuple(items)


@seeded
@given(jumbles(" ", ",", ";", "\n", "yes", "a"))
def test_any_text_is_answered_in_time(text):
    assert answers_in_time(values.listed, text)
    assert answers_in_time(values.truth, text)
