import json
from typing import Any

from fleet.errors import FleetError
from fleet.text.redaction import redact

SHOWN_CHARACTERS = 1000
OVERFLOW_FRAGMENTS = (
    "maximum context length",
    "longer than the model's context length",
    "exceeds the maximum allowed length",
    "exceeds the available context size",
    "exceed_context_size_error",
    "exceeds the context window",
    "context_length_exceeded",
    "prompt is too long",
    "exceed context limit",
    "input token count",
    "too large for model with",
    "reduce the length",
    "maximum prompt length",
    "greater than the context length",
    "no user query found",  # Ollama, after dropping messages to make the prompt fit
)


class ModelError(FleetError):
    """The model gave no reply. The text holds the provider's own words, without secrets."""


class ContextOverflow(ModelError):
    pass


class BadRequest(ModelError):
    pass


class Unavailable(ModelError):
    """Worth another try."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def excerpt(body: str) -> str:
    # Redacted before it is cut, or half a key could get through.
    return " ".join(redact(body).split())[:SHOWN_CHARACTERS]


def from_status(status: int, body: str, retry_after: str = "") -> ModelError:
    message = f"The model's server answered {status}: {excerpt(body) or '(no body)'}"
    overflow = any(fragment in body.lower() for fragment in OVERFLOW_FRAGMENTS)
    if status != 429 and (overflow or status == 413 or (status == 400 and not body.strip())):
        return ContextOverflow(message)
    if status in (408, 409, 429) or status >= 500:
        return Unavailable(message, float(retry_after) if retry_after.isdecimal() else 0)
    if status in (400, 422):
        return BadRequest(message)
    return ModelError(message)


def from_payload(error: Any) -> ModelError:
    """For an error that came with HTTP 200."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    status = int(code) if len(code) == 3 and code.isdecimal() else 200
    return from_status(status, json.dumps(error, ensure_ascii=False))
