"""Truths and lists as people type them, and the base of all typed arguments, which reads their text."""

import difflib
import re
from collections.abc import Iterable
from decimal import Decimal
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ValidationInfo, field_validator

from fleet.errors import FleetError
from fleet.text import numbers

YES = ("true", "t", "yes", "y", "on", "1")
NO = ("false", "f", "no", "n", "off", "0")
SEPARATOR = re.compile(r"[,;\n]")


def truth(text: str) -> bool:
    word = text.strip().casefold()
    if word not in (*YES, *NO):
        raise FleetError(f"{text[:60]!r} is neither true nor false. Write true or false, or yes or no.")
    return word in YES


def listed(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in SEPARATOR.split(text) if item.strip())


class Typed(BaseModel):
    """Left to itself, pydantic reads the text 1.200 as 1.2 and true as 1, and refuses 2,50."""

    @field_validator("*", mode="before")
    @classmethod
    def _read_text(cls, value: Any, info: ValidationInfo) -> Any:
        name = info.field_name or ""
        try:
            return _read(value, name, _types(cls.model_fields[name].annotation))
        except FleetError as error:
            raise ValueError(str(error).removesuffix(".")) from None


def _read(value: Any, name: str, types: set[Any]) -> Any:
    if types == {bool} and isinstance(value, str):
        return truth(value)
    if not types <= {int, float, Decimal} or not isinstance(value, str | bool):
        return value
    if types == {int}:
        return int(numbers.given(value, name, places=0))
    return numbers.given(value, name)


def _types(annotation: Any) -> set[Any]:
    if get_origin(annotation) is Annotated:
        return _types(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return {each for member in get_args(annotation) for each in _types(member)} - {type(None)}
    return {get_origin(annotation) or annotation}


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """The question that names the closest one. Empty if none is close."""
    close = difflib.get_close_matches(typed[:60], list(known), n=1)
    if close:
        return f"Did you mean {close[0]}?"
    return ""
