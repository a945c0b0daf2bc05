import json
from enum import StrEnum
from typing import Literal

import pytest
from pydantic import Field

from agent.llm.tools import Arguments, InvalidCall, Tool


class Colour(StrEnum):
    """For maintainers only."""

    RED = "red"


class Sample(Arguments):
    offer_id: int
    usd: float | None = Field(None, description="Per hour.")
    colours: list[Colour] = []
    kind: Literal["cap"] | None = None
    title: str = ""


TOOL = Tool("sample", "A sample.", Sample, str)


def test_schemas_are_flat_with_a_type_on_every_property():
    assert TOOL.schema()["function"]["parameters"] == {
        "type": "object",
        "properties": {
            "offer_id": {"type": "integer"},
            "usd": {"type": "number", "description": "Per hour."},
            "colours": {"type": "array", "items": {"type": "string", "enum": ["red"]}},
            "kind": {"type": "string", "enum": ["cap"]},
            "title": {"type": "string"},
        },
        "required": ["offer_id"],
    }


@pytest.mark.parametrize(
    "written",
    [
        '{"offer_id": "12", "colours": "[\\"red\\"]", "usd": "null", "title": "7"}',
        '{"offer_id": 12.0, "colours": ["red"], "usd": "", "kind": null, "title": 7}',
        json.dumps('{"offer_id": 12, "colours": ["red"], "title": "7"}'),
    ],
)
def test_quoted_values_are_decoded_by_the_schema(written):
    assert TOOL.parse(written) == Sample(offer_id=12, colours=[Colour.RED], title="7")


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ('{"offer_id": 1', "cut off"),
        ("[1]", "JSON object"),
        ("", "offer_id is missing"),
        ('{"offer_id": true}', "offer_id"),
        ('{"offer_id": 1.5}', "offer_id"),
        ('{"offer_id": 1, "usd": NaN}', "usd"),
        ('{"offer_id": 1, "usd": "1e999"}', "usd"),
        ('{"offer_id": 1, "untill": "Monday"}', "no argument untill"),
        ('{"offer_id": "all"}', "offer_id: Enter a number"),
        ('{"offer_id": 1, "usd": "4 euros"}', "usd: Give the amount in US dollars"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(written, cause):
    with pytest.raises(InvalidCall, match=cause):
        TOOL.parse(written)


def test_a_tool_never_meets_characters_that_cant_be_stored():
    assert TOOL.parse('{"offer_id": 1, "title": "\\u0000\\ud800"}').title == "��"


def test_a_dollar_sign_is_read_and_all_or_an_arguments_own_name_is_no_value():
    assert TOOL.parse('{"offer_id": 1, "usd": "$4.5", "kind": "all", "title": "title"}') == Sample(offer_id=1, usd=4.5)
