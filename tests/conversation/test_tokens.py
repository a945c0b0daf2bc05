from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import texts
from conversation.tokens import clipped, estimate
from tests.fixtures.model import count_tokens

SAMPLES = texts.samples(Random(1))


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_estimate_is_above_a_pessimistic_count(kind):
    assert estimate(SAMPLES[kind]) >= count_tokens(SAMPLES[kind])


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.text(max_size=20), st.integers(1, 200), st.integers(10, 500))
def test_clipped_text_keeps_to_its_limit(piece, times, limit):
    assert estimate(clipped(piece * times, limit)) <= limit


def test_clipping_keeps_the_start_and_the_end():
    short = clipped(f"First. {SAMPLES['English prose']} Last.", 100)
    assert short.startswith("First.") and short.endswith("Last.") and "characters cut" in short
