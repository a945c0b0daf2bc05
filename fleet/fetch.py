"""One HTTP exchange with an outside service, bounded in time and size. Its errors never quote a URL or a header."""

import http.client
import io
import json
import socket
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError, NameResolutionError, NewConnectionError, ReadTimeoutError

from fleet.errors import FleetError

CONNECT_SECONDS = 5
MEGABYTE = 1_000_000


class FetchError(FleetError):
    """Its text is a clause, such as "the connection was refused"."""


class NotSent(FetchError):
    """The request surely never reached the service."""


class TooLarge(FetchError):
    pass


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_redirect(self) -> bool:
        return 300 <= self.status < 400

    @property
    def is_page(self) -> bool:
        return self.body.lstrip().startswith(b"<")

    @property
    def sent_at(self) -> datetime | None:
        """By the server's own clock."""
        try:
            return parsedate_to_datetime(self.headers.get("Date", "")).replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            return None

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> object:
        """None if the body isn't JSON."""
        try:
            return json.loads(self.text.removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            return None

    def json_object(self) -> dict[str, Any] | None:
        parsed = self.json()
        if isinstance(parsed, dict):
            return parsed
        return None


def new_session() -> requests.Session:
    session = _DirectSession()
    for scheme in ("http://", "https://"):
        session.mount(scheme, _DeadlineAdapter())
    return session


def fetch(
    session: requests.Session,
    method: str,
    url: str,
    *,
    seconds: float,
    max_bytes: int,
    authorization: str = "",
    query: Mapping[str, str | int] | None = None,
    body: Mapping[str, Any] | None = None,
) -> Reply:
    """Sends the request once and follows no redirect. On a `new_session`, `seconds` bounds the whole reply."""

    # Always given, or requests would put a login from ~/.netrc in its place.
    def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
        if authorization:
            request.headers["Authorization"] = authorization
        return request

    try:
        with session.request(
            method,
            url,
            params=query,
            json=body,
            auth=authorize,
            timeout=(CONNECT_SECONDS, seconds),
            allow_redirects=False,
            stream=True,
        ) as response:
            return Reply(response.status_code, response.headers, _read(response, max_bytes))
    except (OSError, ValueError, HTTPError) as error:
        raise _explained(error, seconds) from None


def _read(response: requests.Response, max_bytes: int) -> bytes:
    body = bytearray()
    for chunk in response.iter_content(65_536):
        body += chunk
        if len(body) > max_bytes:
            raise TooLarge(f"the reply is over the limit of {max_bytes / MEGABYTE:g} MB")
    return bytes(body)


def _explained(error: Exception, seconds: float) -> FetchError:
    wrapped = error.args[0] if error.args else None
    cause = getattr(wrapped, "reason", wrapped)
    if isinstance(cause, NameResolutionError):
        return NotSent("the host's name can't be resolved")
    if isinstance(cause, NewConnectionError):
        return NotSent("the connection was refused, or there is no route to the host")
    if isinstance(error, requests.ConnectTimeout):
        return NotSent(f"no connection was made within {CONNECT_SECONDS} s")
    if isinstance(error, requests.exceptions.SSLError):
        if any(isinstance(detail, ssl.SSLCertVerificationError) for detail in getattr(cause, "args", ())):
            return NotSent("the TLS certificate can't be verified")
        return FetchError("TLS failed")
    if isinstance(error, requests.Timeout) or isinstance(cause, ReadTimeoutError):
        return FetchError(f"no complete answer came within {seconds:g} s")
    invalid = requests.exceptions.InvalidURL, requests.exceptions.InvalidSchema, requests.exceptions.MissingSchema
    if isinstance(error, invalid):
        return NotSent("the URL is not a valid http(s) URL")
    if isinstance(error, requests.exceptions.ProxyError):
        return FetchError("the HTTP proxy failed")
    return FetchError("the connection broke before the answer was complete")


class _DirectSession(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Even when it follows none, requests reads a redirect's whole body and parses its target."""


class _DeadlineAdapter(HTTPAdapter):
    """requests times each read by itself, so a reply that trickles in would never time out."""

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _with_deadline(type(pool).ConnectionCls)
        return pool


@cache
def _with_deadline(connection: type) -> type:
    return type(connection.__name__, (connection,), {"response_class": _DeadlineResponse})


class _DeadlineResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_DeadlineReader(sock, self.fp))


class _DeadlineReader(io.RawIOBase):
    """Spends the socket's time-out once, over all reads. Sockets wait in real time, whatever `fleet.clock` says."""

    def __init__(self, sock: socket.socket, stream: io.BufferedReader) -> None:
        self._socket = sock
        self._stream = stream
        self._deadline = time.monotonic() + (sock.gettimeout() or CONNECT_SECONDS)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self._socket.settimeout(left)
        return self._stream.readinto1(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()
