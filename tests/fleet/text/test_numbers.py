from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.errors import FleetError
from fleet.text import numbers
from tests.fleet.text.properties import answers_in_time, jumbles, seeded

MONTHLY = "max_usd_per_month"


@pytest.mark.parametrize(
    ("meant", "spellings"),
    [
        (
            "2.5",
            ["2,50", "2.50", " $2.50 ", "2,5 $", "USD 2.5", "2.5 dollars a month", "\uff12\uff0e\uff15", "+2.5000"],
        ),
        ("1200", ["1200", "$1,200", "1 200", "1\xa0200", "1'200", "1_200", "1.2k", "1200,-", "1.2e3", "1200\u200b/mo"]),
        ("1200.5", ["1.200,50", "1,200.50", "1 200,5", "$1,200.50"]),
        ("1200000", ["1,200,000", "1.200.000"]),
        ("0.5", [".5", ",5", "0,500", "0.500", "$0,500"]),
        ("-3", ["-3", "\u22123", "-$3", "$-3"]),
    ],
)
def test_every_spelling_gives_the_same_number(meant, spellings):
    assert {text: numbers.read(text, MONTHLY) for text in spellings} == dict.fromkeys(spellings, Decimal(meant))


@pytest.mark.parametrize(
    ("name", "text", "meant"),
    [
        ("max_wait_minutes", "1,5 h", 90),
        ("max_wait_minutes", "90min", 90),
        ("context_tokens", "30,000", 30_000),
        ("context_tokens", "30k tokens", 30_000),
        ("max_instances", "4 instances", 4),
        ("disk_gb", "1 TB", 1000),
    ],
)
def test_a_unit_that_fits_the_field_is_understood(name, text, meant):
    assert numbers.read(text, name, places=0) == meant


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (MONTHLY, "1,200", "could mean 1200 or 1.2"),
        (MONTHLY, "1.200", "could mean 1200 or 1.2"),
        (MONTHLY, "800 euro", "US dollars"),
        (MONTHLY, "€800", "US dollars"),
        (MONTHLY, "$5/h", "read as dollars a month"),
        (MONTHLY, "2 50", "grouped in threes"),
        (MONTHLY, "1,2,3", "grouped in threes"),
        (MONTHLY, "1.200.50", "grouped in threes"),
        (MONTHLY, "10-20", "Enter a number"),
        (MONTHLY, "10²", "Enter a number"),
        (MONTHLY, "5O", "Enter a number"),
        (MONTHLY, "1e999999", "Enter a number"),
        (MONTHLY, "9" * 10_000, "at most"),
        ("max_instances", "$4", "Enter a number"),
        ("max_wait_minutes", "1h30", "Enter a number"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_unclear_is_refused_with_its_cause(name, text, cause):
    with pytest.raises(FleetError, match=cause):
        numbers.read(text, name)


@seeded
@given(st.decimals(-(10**9), 10**9, places=4))
def test_what_is_written_reads_back(number):
    assert numbers.read(numbers.written(number), places=9) == number


@seeded
@given(st.integers(0, 10**9), st.integers(0, 99), st.sampled_from([",.", ".,", " ,", " .", "'."]))
def test_a_sum_reads_the_same_in_every_country_and_in_a_file(whole, cents, marks):
    group, point = marks
    text = f"{whole:,}".replace(",", group) + f"{point}{cents:02}"
    meant = Decimal(f"{whole}.{cents:02}")

    assert numbers.read(text, MONTHLY, places=2) == meant
    assert numbers.in_column(text, point) == float(meant)


@pytest.mark.parametrize("places", [None, 0, 2, 4, 9])
def test_no_field_takes_what_may_be_thousands_for_a_fraction(places):
    with pytest.raises(FleetError, match="could mean"):
        numbers.read("1.200", places=places)


@seeded
@given(jumbles("1", "200", ".", ",", " ", "'", "e9", "k", "$", "-", "/mo", "\u0663", "\xb2"))
def test_any_text_is_answered_in_time(text):
    assert answers_in_time(numbers.read, text, MONTHLY)
    assert answers_in_time(numbers.in_column, text, ".")
