import json
import re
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

    status = 0  # of the server's answer, if there was one

    @property
    def may_be_overflow(self) -> bool:
        """Servers refuse a long prompt in any words, and some with a status of 200 or 500."""
        return self.status in (200, 400, 403, 414, 422, 500)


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
    error = ModelError(message)
    if status != 429 and (overflow or status == 413 or (status == 400 and not body.strip())):
        error = ContextOverflow(message)
    elif status in (408, 409, 429) or status >= 500:
        error = Unavailable(message, float(retry_after) if retry_after.isdecimal() else 0)
    elif status in (400, 422):
        error = BadRequest(message)
    error.status = status
    return error


def from_payload(error: Any) -> ModelError:
    """For an error that came with HTTP 200."""
    status = 200
    if isinstance(error, dict) and re.fullmatch("[0-9]{3}", str(error.get("code"))):
        status = int(error["code"])
    return from_status(status, json.dumps(error, ensure_ascii=False))
