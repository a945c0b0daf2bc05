"""Lets the real clients reach the sandbox without a socket."""

import io
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import HTTPResponse
from urllib3.exceptions import NewConnectionError

from fleet import clock
from fleet.sandbox import store, wire
from fleet.sandbox.wire.http import Reply, Request, Silence

VAST_ORIGIN = "http://sandbox.invalid"
QUEUE_URL = VAST_ORIGIN + wire.QUEUE_PATH
KEY = "sandbox-key"


class SandboxAdapter(HTTPAdapter):
    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        body = request.body.encode() if isinstance(request.body, str) else request.body
        authorization = str(request.headers.get("Authorization", ""))
        with store.opened() as world:
            outcome = wire.answer(world, Request(str(request.method), str(request.url), authorization, body or b""))
        if not isinstance(outcome, Reply):
            raise _failure(outcome, options.get("timeout"))
        raw = HTTPResponse(io.BytesIO(outcome.body), outcome.headers, outcome.status, preload_content=False)
        return self.build_response(request, raw)


def queue_url(pool: str) -> str:
    return VAST_ORIGIN + wire.queue_path(pool)


def session() -> requests.Session:
    """Whatever the URL, nothing sent through it leaves the process."""
    sandboxed = requests.Session()
    sandboxed.trust_env = False
    for scheme in ("http://", "https://"):
        sandboxed.mount(scheme, SandboxAdapter())
    return sandboxed


def _failure(silence: Silence, timeout: float | tuple[float, float] | None) -> requests.RequestException:
    if silence is Silence.TIMES_OUT:
        clock.sleep(timeout[1] if isinstance(timeout, tuple) else timeout or 0)
        return requests.ReadTimeout()
    if silence is Silence.UNREACHABLE:
        return requests.ConnectionError(NewConnectionError(None, "refused"))  # type: ignore[arg-type]
    return requests.ConnectionError()
