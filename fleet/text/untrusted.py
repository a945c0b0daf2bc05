"""Makes text and numbers from hosts, workers and queues fit to store and to show."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationError

from fleet.text.redaction import redact

TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07)")
# Controls other than white space, zero-width and direction marks, lone surrogates, and the tags that hide text.
INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff\U000e0000-\U000e007f]"
)
LOG_LINE_CHARS = 500


def _no_flag(value: object) -> object:
    # Left to itself, pydantic reads false as 0.
    if isinstance(value, bool):
        raise ValueError("it should be a number, not true or false")
    return value


Jobs = Annotated[int, Field(ge=0, le=10**9), BeforeValidator(_no_flag)]
Counter = Annotated[int, Field(ge=0, le=10**15), BeforeValidator(_no_flag)]
Amount = Annotated[float, Field(ge=0, le=10**9, allow_inf_nan=False), BeforeValidator(_no_flag)]


def name(value: object, limit: int) -> str:
    """For text that identifies something, which redaction could make unrecognisable."""
    return _one_line(_visible(value), limit)


def line(value: object, limit: int) -> str:
    """Redacts before it cuts, so that no half of a secret is left behind."""
    return _one_line(redact(_visible(value)), limit)


def gpu_name(text: str) -> str:
    """A host's name for its GPU, made too short and plain to carry an instruction."""
    return re.sub(r"[^A-Za-z0-9 ]", "", text)[:16]


def log_lines(text: str, count: int) -> list[str]:
    """The last lines that hold anything."""
    written = [entry for entry in text.splitlines() if entry.strip()]
    return [cleaned for entry in written[-count:] if (cleaned := line(entry, LOG_LINE_CHARS))]


def first_problem(error: ValidationError) -> str:
    """Names the field and the fault. pydantic's own text would quote the value too."""
    problem = error.errors()[0]
    field = ".".join(map(str, problem["loc"]))
    fault = problem["msg"].removeprefix("Value error, ")
    return line(f"{field}: {fault}." if field else f"{fault}.", 200)


def _visible(value: object) -> str:
    if isinstance(value, str):
        return INVISIBLE.sub("", TERMINAL_CODE.sub("", value))
    return ""


def _one_line(text: str, limit: int) -> str:
    text = " ".join(text.split())
    if len(text) <= limit:
        return text
    return text[: limit - 1] + "…"
