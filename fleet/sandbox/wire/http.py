"""Requests and replies, whichever way they travel."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from fleet.sandbox.faults import ApiFault
from fleet.sandbox.world import World

Json = dict[str, Any]


class BadRequest(Exception):
    def __init__(self, message: str, code: str = "invalid_request") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    authorization: str = ""
    body: bytes = b""

    @property
    def origin(self) -> str:
        return "{0.scheme}://{0.netloc}".format(urlsplit(self.url))

    @property
    def path(self) -> str:
        return urlsplit(self.url).path

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.url).query))

    def json(self) -> Json:
        return json_object(self.body or b"{}")


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)


class Silence(Enum):
    """The ways of giving no reply."""

    UNREACHABLE = auto()
    HANGS_UP = auto()
    TIMES_OUT = auto()


Outcome = Reply | Silence


def json_value(text: str | bytes) -> Any:
    try:
        parsed = json.loads(text)
        json.dumps(parsed, ensure_ascii=False).encode()  # a lone surrogate could not be saved
    except (ValueError, RecursionError):
        raise BadRequest("not valid JSON") from None
    return parsed


def json_object(text: str | bytes) -> Json:
    if not isinstance(parsed := json_value(text), dict):
        raise BadRequest("expected a JSON object")
    return parsed


def reply(body: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Reply:
    # The official CLI refuses a Content-Type with a charset.
    return Reply(status, json.dumps(body).encode(), {"Content-Type": "application/json", **(headers or {})})


def refusal(status: int, error: str, message: str) -> Reply:
    return reply({"success": False, "error": error, "msg": message}, status)


def plain(status: int, text: str) -> Reply:
    return Reply(status, text.encode(errors="replace"), {"Content-Type": "text/plain"})


def page(status: int, title: str) -> Reply:
    html = f"<html><head><title>{title}</title></head><body><h1>{title}</h1></body></html>"
    return Reply(status, html.encode(), {"Content-Type": "text/html"})


def struck(world: World, outcomes: Mapping[ApiFault, Outcome]) -> Outcome | None:
    """The outcome of the first of these faults that is switched on."""
    return next((outcome for fault, outcome in outcomes.items() if world.strikes(fault)), None)
