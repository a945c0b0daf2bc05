import json
from dataclasses import astuple, replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.vast import rows
from fleet.vast.errors import SearchQuotaSpent, VastError
from tests.fixtures.loopback import reply
from tests.fleet.vast.samples import KEY, POLICY, instance, offer, refusal

NO_PRICE = {"dph_base": None, "dph_total": None}


def test_a_search_sends_the_filter_in_vasts_units(vast, loopback):
    loopback.answers({"offers": []})

    assert vast.search(replace(POLICY, gpu_names=("RTX_4090",))) == ()

    [asked] = loopback.asked
    assert (asked.method, asked.path, asked.headers["Authorization"]) == ("POST", "/api/v0/bundles/", f"Bearer {KEY}")
    expected = {
        "cpu_ram": {"gte": 240_000},
        "gpu_ram": {"gte": 12_500},
        "gpu_name": {"in": ["RTX 4090"]},
        "verified": {"eq": True},
        "rentable": {"eq": True},
        "type": "on-demand",
        "allocated_storage": 144,
        "limit": 100,
    }
    assert {name: asked.json[name] for name in expected} == expected


def test_every_recorded_offer_is_read(vast, loopback, shared):
    recorded = (shared / "data/vast/offers-h100-2026-07.json").read_bytes()
    loopback.answers(reply(recorded))

    quotes = vast.search(replace(POLICY, disk_gb=8))  # the disk that they were priced with

    assert (len(quotes), len({quote.host.machine_id for quote in quotes})) == (48, 26)
    for quote, row in zip(quotes, json.loads(recorded)["offers"], strict=True):
        assert (quote.id, list(quote.host.gpu_ids)) == (row["id"], row["gpu_ids"])
        assert quote.price.per_hour == pytest.approx(row["dph_total"])
        assert quote.host.country == row["geolocation"][-2:]
        assert 79 < quote.host.gpu_ram_gb < 100
        assert quote.host.verified == (row["verification"] == "verified")


@pytest.mark.parametrize(
    "odd",
    [
        None,
        "offer",
        offer(8, **NO_PRICE),
        offer(8, dph_base=0, dph_total=0),
        offer(8, dph_base=-1, dph_total="free"),
        offer(8, dph_base=float("nan"), dph_total=True),
        offer(8, dph_total=None, storage_cost=None, storage_total_cost=None),
        offer(8, machine_id=None),
        offer(8, num_gpus=0),
        offer(8, rentable=False),
        offer(10**30),
        offer(7),
    ],
)
def test_an_odd_offer_is_left_out_and_spoils_nothing(vast, loopback, odd):
    loopback.answers({"offers": [offer(7), odd, offer(9)]})

    assert [quote.id for quote in vast.search(POLICY)] == [7, 9]


@pytest.mark.parametrize("body", [{}, {"offers": None}, {"offers": [offer(**NO_PRICE)]}])
def test_an_unreadable_market_is_not_an_empty_one(vast, loopback, body):
    loopback.answers(body)

    with pytest.raises(VastError, match="lacks"):
        vast.search(POLICY)


@pytest.mark.parametrize(
    ("changes", "per_hour"),
    [
        ({"dph_base": "0.6", "storage_cost": "0.2"}, 0.64),
        ({"dph_base": None}, 0.64),
        ({"dph_base": 0}, 0.64),
        ({"dph_total": None}, 0.64),
        ({"storage_cost": None, "storage_total_cost": None}, 0.64),
        ({"dph_total": 0.602, "storage_total_cost": 0.002}, 0.64),  # priced for a smaller disk than ours
        ({"dph_total": 0.74}, 0.74),
    ],
)
def test_a_price_is_never_understated(changes, per_hour):
    assert rows.quote(offer(**changes), 144).price.per_hour == pytest.approx(per_hour)


def test_traffic_of_unknown_price_is_taken_as_dear():
    assert rows.quote(offer(inet_down_cost=None), 144).price.download_per_gb > 0.03
    assert rows.quote(offer(inet_down_cost=0), 144).price.download_per_gb == 0


@pytest.mark.parametrize(
    ("geolocation", "place"),
    [("Oslo, NO", ("NO", "Oslo, NO")), (", US", ("US", "US")), ("Norway", ("", "Norway")), (None, ("", ""))],
)
def test_the_country_comes_from_the_location(geolocation, place):
    host = rows.quote(offer(geolocation=geolocation), 144).host

    assert (host.country, host.location) == place


FIELDS = [*instance(), "gpu_ids", "gpu_name", "geolocation", "end_date", "status_msg", "ssh_host", "ssh_port"]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(FIELDS[1:]), SCALARS | st.lists(SCALARS, max_size=2), max_size=8))
def test_no_value_loses_an_instance_or_makes_an_offer_free(changes):
    row = instance() | changes
    rental, quote = rows.rental(row), rows.quote(row, 144)

    assert rental.id == 42
    assert b"\\u0000" not in json.dumps(astuple(rental), default=str, ensure_ascii=False, allow_nan=False).encode()
    assert quote is None or quote.price.gpu_per_hour > 0


def test_one_offer_is_checked_by_its_contract_id_at_any_price(vast, loopback):
    loopback.answers({"offers": [offer(7, dph_base=9.0)]}, {"offers": []}, {"offers": [offer(8)]})

    assert vast.quote(7, POLICY).price.gpu_per_hour == 9.0
    assert vast.quote(7, POLICY) is None
    assert vast.quote(7, POLICY) is None
    assert loopback.asked[0].json["ask_contract_id"] == {"eq": 7}
    assert not {"id", "dph_total"} & loopback.asked[0].json.keys()


@pytest.mark.parametrize("told_by", ["header", "body", "nothing"])
def test_a_spent_search_quota_says_when_it_resets_and_is_not_retried(vast, loopback, clock, told_by):
    soon = clock.now() + timedelta(hours=3)
    body = refusal("search_quota_exceeded", retry_after=3 * 3600 if told_by == "body" else None)
    loopback.answers(reply(body, 429, {"X-RateLimit-Reset": int(soon.timestamp())} if told_by == "header" else {}))

    with pytest.raises(SearchQuotaSpent) as raised:
        vast.search(POLICY)

    assert raised.value.resets_at == (datetime(2026, 3, 3, tzinfo=UTC) if told_by == "nothing" else soon)
    assert len(loopback.asked) == 1


@pytest.mark.parametrize(
    ("said", "read"),
    [(0.2, 0.2), (0.1234, 0.1234), ("0.1333333333333", 0.133334), (0, None), (None, None), ("?", None)],
)
def test_the_lowest_bid_is_rounded_up_and_never_taken_for_zero(said, read):
    assert rows.quote(offer(min_bid=said), 100).min_bid == read
