"""Sending calls to vast.ai: the key, pacing, time-outs and retries."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import Any, Protocol

import requests

from fleet import clock
from fleet.fetch import MEGABYTE, FetchError, TooLarge, fetch
from fleet.vast import rows
from fleet.vast.answers import Answer
from fleet.vast.errors import KeyRefused, VastError

MAX_REPLY_BYTES = 8 * MEGABYTE
REPLY_SECONDS = 15
BACK_OFF_SECONDS = (1, 3)
BRIEF_SECONDS = 4
# No retry starts later than this, so that one call can't use up a watch's minute.
RETRY_WITHIN = timedelta(seconds=20)


class Endpoint(StrEnum):
    SEARCH = "search"
    CREATE = "create"
    LIST = "list"
    SHOW = "show"
    STATE = "state"
    DESTROY = "destroy"
    LOGS = "logs"
    USER = "user"
    CHARGES = "charges"
    TIMERS = "timers"


class Pacer(Protocol):
    def wait(self, endpoint: Endpoint) -> None:
        """Returns when it is the caller's turn, or raises RateLimited if that is too far off."""

    def hold(self, seconds: float) -> None:
        """vast.ai has answered 429."""


@dataclass(frozen=True)
class Call:
    doing: str  # completes "Couldn't ..."
    endpoint: Endpoint
    method: str
    path: str  # ends in a slash, or vast.ai redirects and does nothing
    query: Mapping[str, str | int] | None = None
    body: Mapping[str, Any] | None = None


class Transport:
    def __init__(self, url: str, key: str, session: requests.Session, pacer: Pacer | None) -> None:
        self.origin = url.strip().rstrip("/")
        self.session = session
        self._key = key.strip()
        self._pacer = pacer
        self.clock_ahead: timedelta | None = None

    def once(self, call: Call, seconds: float, secrets: Iterable[str] = ()) -> Answer:
        """Raises FetchError when no answer comes, and VastError when it declines to send."""
        if not (self._key.isascii() and self._key.isprintable()):
            raise KeyRefused("VAST_API_KEY holds characters that no key has. Copy it again.")
        if self._pacer:
            self._pacer.wait(call.endpoint)
        reply = fetch(
            self.session,
            call.method,
            self.origin + call.path,
            seconds=seconds,
            max_bytes=MAX_REPLY_BYTES,
            authorization=f"Bearer {self._key}",
            query=call.query,
            body=call.body,
        )
        if reply.ok and reply.sent_at and clock.is_real():
            self.clock_ahead = clock.now() - reply.sent_at
        answer = Answer(reply, (self._key, *secrets))
        # A limit that only the timers have met must not hold back a destroy or a launch.
        if answer.is_rate_limit and self._pacer and call.endpoint is not Endpoint.TIMERS:
            self._pacer.hold(answer.rate_limit_wait)
        return answer

    def brief(self, call: Call) -> Answer:
        """One short try, for calls that nothing else should have to wait for."""
        try:
            return self.once(call, BRIEF_SECONDS)
        except FetchError as failure:
            raise VastError(f"Couldn't {call.doing} at vast.ai: {failure}.") from None

    def retried(self, call: Call) -> rows.Row:
        """For calls that are safe to repeat. Returns the body of a successful answer."""
        last_start = clock.now() + RETRY_WITHIN
        pauses = list(BACK_OFF_SECONDS)
        while True:
            try:
                answer = self.once(call, REPLY_SECONDS)
            except FetchError as failure:
                error = VastError(f"Couldn't {call.doing} at vast.ai: {failure}.")
                may_pass = not isinstance(failure, TooLarge)
                asked = 0.0
            else:
                if answer.ok:
                    return answer.body
                error = answer.error(call.doing)
                may_pass = answer.may_pass
                if answer.is_rate_limit:
                    asked = answer.rate_limit_wait
                else:
                    asked = answer.retry_after or 0.0
            if not (may_pass and pauses):
                raise error
            pause = max(pauses.pop(0), asked)
            if pause > (last_start - clock.now()).total_seconds():
                raise error
            clock.sleep(pause)
