"""What a foolish or broken model may reply: any tool, with any arguments."""

import json
from dataclasses import dataclass

from hypothesis import strategies as st

from agent import tools
from tests.fixtures.model import calls, fail


@dataclass(frozen=True)
class Nth:
    """Stands for an id that exists when the reply is made."""

    index: int


NUMBERS = st.integers(0, 7).map(Nth)
JUNK = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=8), st.lists(st.integers()))
TEXT = st.sampled_from(["Because.", "NO", "RTX 4090", "2026-03-02T18:00", "raise max_usd_per_day", "\x00\ud800", ""])


def _fitting(schema):
    if "enum" in schema:
        return st.sampled_from(schema["enum"])
    return {"integer": NUMBERS, "number": st.floats(0, 1e4), "boolean": st.booleans()}.get(schema["type"], TEXT)


def _calls_of(function):
    properties, required = function["parameters"]["properties"], function["parameters"].get("required", ())
    arguments = st.fixed_dictionaries(
        {name: _fitting(properties[name]) for name in required},
        optional={name: _fitting(schema) for name, schema in properties.items() if name not in required},
    )
    return st.tuples(st.just(function["name"]), arguments)


FUNCTIONS = {schema["function"]["name"]: schema["function"] for schema in tools.schemas()}
ANY_CALL = st.one_of([_calls_of(function) for function in FUNCTIONS.values()])
MONEY_CALL = st.one_of([_calls_of(FUNCTIONS[name]) for name in ("launch_instance", "release_instance", "apply_plan")])
NAMES = sorted({name for function in FUNCTIONS.values() for name in function["parameters"]["properties"]})
BAD_CALL = st.tuples(
    st.sampled_from([*FUNCTIONS, "destroy_instance", "set_policy"]),
    st.dictionaries(st.sampled_from(NAMES), JUNK, max_size=3) | st.just('{"offer_id": 10'),
)
CALL = st.integers(0, 9).flatmap(lambda roll: MONEY_CALL if roll < 6 else ANY_CALL if roll < 9 else BAD_CALL)
BREAKDOWNS = {"an error": fail(400, "No."), "nothing": "", "a hold": "Holding."}
SCRIPTS = st.tuples(st.lists(CALL, min_size=1, max_size=6), st.sampled_from(sorted(BREAKDOWNS)))


def replies(script, ids):
    """`ids` gives, by argument name, the ids to choose from."""
    made, ending = script
    return [calls(*((name, _written(given, ids)) for name, given in made)), *[BREAKDOWNS[ending]] * 3]


def _written(arguments, ids):
    if isinstance(arguments, str):
        return arguments

    def resolved(name, value):
        if not isinstance(value, Nth):
            return value
        return ids[name][value.index % len(ids[name])] if ids.get(name) else value.index

    return json.dumps({name: resolved(name, value) for name, value in arguments.items()})
