"""What a tool is: its schema for the model, and how a model's arguments become its own."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from conversation.text import storable_json
from fleet.errors import FleetError
from fleet.text.values import Typed

SCHEMA_KEYS = ("type", "description", "enum", "items")
FILLERS = ("", "unknown", "none", "null", "n/a", "nil", "undefined", "string", "-", "0", "all", "any")
# By pydantic's type of error, whose own words don't tell a small model what to do.
PROBLEMS = {
    "missing": "{name} is missing.",
    "extra_forbidden": "This tool has no argument {name}.",
    "int_parsing": "{name} must be a whole number.",
    "float_parsing": "{name} must be a number, without a unit.",
}


class Arguments(Typed):
    """The base of every tool's arguments. A misspelt name is an error: ignoring it could drop a rule's end."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, frozen=True)
    zero_is_meant: ClassVar[tuple[str, ...]] = ()  # in any other optional argument, 0 is a filler
    unlisted: ClassVar[tuple[str, ...]] = ()  # taken, but left out of the schema to keep it small


Given = TypeVar("Given", bound=Arguments)


class InvalidCall(FleetError):
    pass


@dataclass(frozen=True)
class Result:
    text: str
    refs: Mapping[str, Any] = field(default_factory=dict)
    failed: bool = False  # nothing was done, so the same call may be tried again


@dataclass(frozen=True)
class Tool(Generic[Given]):
    name: str
    description: str
    arguments: type[Given]
    run: Callable[[Given], str | Result]
    moves_money: bool = False  # waits while there is unread feedback
    read_only: bool = False  # any other tool acts once a run on the same arguments
    decides_plan: bool = False  # each run has a plan of its own, so a retry may make the same call again
    on_request: bool = False  # it only serves a person, so a routine request leaves its schema out

    def schema(self) -> dict[str, Any]:
        full = _json_schema(self.arguments)
        properties = {name: each for name, each in self._properties().items() if name not in self.arguments.unlisted}
        parameters = {"type": "object", "properties": properties}
        if "required" in full:
            parameters["required"] = full["required"]
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}

    def parse(self, written: str) -> Given:
        """Never repairs: `{"offer_id":1` may have been on its way to 123."""
        properties = self._properties()
        given = _object(written)
        values = {name: _decoded(value, properties.get(name, {})) for name, value in given.items()}
        try:
            return self.arguments.model_validate({name: v for name, v in values.items() if self._is_meant(name, v)})
        except ValidationError as error:
            problems = " ".join(map(_problem, error.errors()))
            raise InvalidCall(f"Not run. {problems} Call it again with only the arguments that you need.") from None

    def _properties(self) -> dict[str, dict[str, Any]]:
        full = _json_schema(self.arguments)
        return {name: _flat(each, full.get("$defs", {})) for name, each in full["properties"].items()}

    def _is_meant(self, name: str, value: Any) -> bool:
        """Some models send every optional argument, with a filler or its own name in those that they don't need."""
        field = self.arguments.model_fields.get(name)
        if value is None or field is None or field.is_required():
            return value is not None
        if value == name:
            return False
        may_be_zero = name in self.arguments.zero_is_meant
        if isinstance(value, list):
            return not all(_is_filler(item, may_be_zero) for item in value)
        return not _is_filler(value, may_be_zero)


def _problem(error: ErrorDetails) -> str:
    name = ".".join(map(str, error["loc"])) or "arguments"
    message = error["msg"].removeprefix("Value error, ")
    return PROBLEMS.get(error["type"], "{name}: {message}.").format(name=name, message=message)


def _is_filler(value: Any, may_be_zero: bool) -> bool:
    if isinstance(value, str):
        return value.strip().casefold() in FILLERS
    return value is None or (not isinstance(value, bool) and value == 0 and not may_be_zero)


@cache
def _json_schema(arguments: type[BaseModel]) -> dict[str, Any]:
    return arguments.model_json_schema()


def _flat(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """One `type` and no `anyOf` or `$ref`, which some servers' parsers turn into strings."""
    if "anyOf" in schema:
        first = next(option for option in schema["anyOf"] if option.get("type") != "null")
        return _flat(first | {key: value for key, value in schema.items() if key != "anyOf"}, definitions)
    if "$ref" in schema:
        target = definitions[schema["$ref"].rpartition("/")[2]]
        schema = {key: value for key, value in target.items() if key != "description"} | schema
    if "const" in schema:
        schema = schema | {"enum": [schema["const"]]}
    flat = {key: schema[key] for key in SCHEMA_KEYS if key in schema}
    if "items" in flat:
        return flat | {"items": _flat(flat["items"], definitions)}
    return flat


def _object(written: str) -> dict[str, Any]:
    try:
        value = json.loads(written.strip() or "{}")
        if isinstance(value, str):
            value = json.loads(value)
        value = storable_json(value)
    except (ValueError, RecursionError):
        raise InvalidCall("Not run: the arguments are cut off or aren't JSON. Send the whole call again.") from None
    if not isinstance(value, dict):
        raise InvalidCall("Not run: the arguments must be a JSON object.")
    return value


def _decoded(value: Any, schema: dict[str, Any]) -> Any:
    """Undoes the quoting of servers that send every value as a string, and of models that write "$4"."""
    kind = schema.get("type", "string")
    if isinstance(value, str) and kind != "string":
        try:
            value = storable_json(json.loads(value.strip().removeprefix("$") or "null"))
        except (ValueError, RecursionError):
            return value
    # pydantic would read true as 1, which is somebody's offer.
    if isinstance(value, bool) and kind in ("integer", "number"):
        return str(value)
    return value
