"""Demand from any queue that answers a GET with JSON."""

from base64 import b64encode
from urllib.parse import unquote_to_bytes

import requests

from fleet.core.values.demand import Demand
from fleet.core.values.words import plural
from fleet.demand.outcomes import counter
from fleet.demand.report import checked
from fleet.demand.source import DemandError, address, split_url
from fleet.fetch import MEGABYTE, FetchError, Reply, fetch, new_session

REPLY_SECONDS = 10
MAX_REPLY_BYTES = 2 * MEGABYTE
PARTIAL_CONTENT = 206
MOST_CACHED_SECONDS = 180
CANNOT_DRAIN = (404, 405, 501)


class HttpSource:
    def __init__(self, url: str, session: requests.Session | None = None) -> None:
        self._queue = Endpoint("The queue", url, session)

    def read(self) -> Demand:
        reply = self._queue.ask("GET")
        self._queue.require_success(reply)
        self._require_whole_and_fresh(reply)
        body = reply.json_object()
        if body is None:
            raise DemandError(f'{self._queue.title} didn\'t answer with a JSON object such as {{"pending": 0}}.')
        return checked(body, self._queue.title)

    def drain(self, name: str) -> bool:
        return self._tell({"drain": name})

    def resume(self, name: str) -> bool:
        return self._tell({"resume": name})

    def _require_whole_and_fresh(self, reply: Reply) -> None:
        if reply.status == PARTIAL_CONTENT:
            raise DemandError(f"{self._queue.title} answered {reply.status}, so its figures are only a part.")
        age = counter(reply.headers.get("Age", "")) or 0
        if age > MOST_CACHED_SECONDS:
            raise DemandError(
                f"{self._queue.title} answered from a cache, with figures that are {plural(age // 60, 'minute')} old. "
                "Have it send Cache-Control: no-store."
            )

    def _tell(self, order: dict[str, str]) -> bool:
        reply = self._queue.ask("POST", order)
        if reply.status in CANNOT_DRAIN:
            return False
        self._queue.require_success(reply)
        return True


class Endpoint:
    """One URL, whose login is sent as Basic authentication."""

    def __init__(self, what: str, url: str, session: requests.Session | None) -> None:
        parts = split_url(url)
        self.title = f"{what} at {address(parts)}"
        self._url = parts._replace(netloc=address(parts)).geturl()
        self._session = session or new_session()
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        if parts.username is None:
            self._authorization = ""
        else:
            self._authorization = f"Basic {b64encode(login).decode()}"

    def ask(self, method: str, body: dict[str, str] | None = None, query: dict[str, str] | None = None) -> Reply:
        try:
            return fetch(
                self._session,
                method,
                self._url,
                seconds=REPLY_SECONDS,
                max_bytes=MAX_REPLY_BYTES,
                authorization=self._authorization,
                query=query,
                body=body,
            )
        except FetchError as failure:
            raise DemandError(f"{self.title} gave no answer: {failure}.") from None

    def require_success(self, reply: Reply) -> None:
        """Quotes nothing of the reply: error pages tend to repeat the URL, with any token in it."""
        answered = f"{self.title} answered {reply.status}"
        if reply.is_redirect:
            raise DemandError(
                f"{answered}, a redirect. It may want a login; otherwise check DEMAND_URL's scheme and trailing slash."
            )
        if reply.status in (401, 403):
            raise DemandError(f"{answered}. Check the login in DEMAND_URL.")
        if reply.status == 404:
            raise DemandError(f"{answered}. Check DEMAND_URL's path and trailing slash.")
        if not reply.ok:
            raise DemandError(f"{answered}.")
        if reply.is_page:
            raise DemandError(f"{answered} with a web page, perhaps a login page, instead of JSON.")
