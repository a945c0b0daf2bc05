import pytest

from fleet.vast.client import VastClient
from fleet.vast.errors import KeyRefused, RateLimited, VastError
from tests.fixtures.loopback import hang_up, reply
from tests.fleet.vast.samples import KEY, refusal

CREDIT = {"credit": 5}


def seconds_since(start, clock):
    return (clock.now() - start).total_seconds()


@pytest.mark.parametrize(
    ("answer", "wait"),
    [
        (reply("API requests too frequent", 429), 5),
        (reply({"detail": "too frequent"}, 429), 5),
        (reply(refusal("rate_limit_exceeded"), 429, {"Retry-After": 10}), 10),
        (reply(refusal("HTTPTooManyRequests", retry_after=7), 429), 7),
        (reply("", 429, {"Retry-After": "Mon, 02 Mar 2026 12:00:12 GMT"}), 12),
        (reply("", 429, {"Retry-After": "-4"}), 5),
        (reply("", 503), 1),
        (hang_up, 1),
    ],
)
def test_a_passing_fault_is_waited_out(vast, loopback, clock, answer, wait):
    start = clock.now()
    loopback.answers(answer, CREDIT)

    assert vast.credit() == 5
    assert seconds_since(start, clock) == wait


@pytest.mark.parametrize(
    ("answer", "kind", "tries"),
    [
        (reply("", 500), VastError, 3),
        (reply("", 429), RateLimited, 3),
        (reply("", 429, {"Retry-After": 15}), RateLimited, 2),
        (reply("", 429, {"Retry-After": 3600}), RateLimited, 1),
        (reply(refusal("invalid_request"), 400), VastError, 1),
        (reply("", 401), KeyRefused, 1),
    ],
)
def test_a_lasting_fault_is_given_up_within_twenty_seconds(vast, loopback, clock, answer, kind, tries):
    start = clock.now()
    loopback.answers(answer)

    with pytest.raises(kind):
        vast.credit()

    assert len(loopback.asked) == tries
    assert seconds_since(start, clock) <= 20


def test_an_oversized_reply_is_refused_once_with_the_limit(vast, loopback):
    loopback.answers(reply(b" " * 8_000_001))

    with pytest.raises(VastError, match="limit of 8 MB"):
        vast.credit()

    assert len(loopback.asked) == 1


@pytest.mark.parametrize("key", [f"{KEY}\nX: y", f"“{KEY}”"])
def test_a_mangled_key_is_named_but_not_shown(loopback, key):
    with pytest.raises(KeyRefused, match="VAST_API_KEY") as raised:
        VastClient(loopback.url, key).credit()

    assert KEY not in str(raised.value)
    assert not loopback.asked
