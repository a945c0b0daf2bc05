"""Demand from any queue that answers a GET with JSON."""

from base64 import b64encode
from typing import Annotated
from urllib.parse import unquote_to_bytes

import requests
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from fleet.core.values.demand import Demand, QueueWorker
from fleet.demand.source import MAX_NAME_CHARS, DemandError, address, split_url
from fleet.fetch import MEGABYTE, FetchError, Reply, fetch, new_session
from fleet.text import untrusted
from fleet.text.untrusted import Amount, Counter, Jobs

REPLY_SECONDS = 10
MAX_REPLY_BYTES = 2 * MEGABYTE
CANNOT_DRAIN = (404, 405, 501)


def _worker_name(value: str) -> str:
    if not (name := untrusted.name(value, MAX_NAME_CHARS)):
        raise ValueError("it is empty")
    return name


class WorkerReport(BaseModel):
    name: Annotated[str, AfterValidator(_worker_name)]
    running: Jobs | None = None
    completed: Counter | None = None
    failed: Counter | None = None
    cordoned: bool | None = None


class QueueReport(BaseModel):
    pending: Jobs
    running: Jobs | None = None
    completed: Counter | None = None
    oldest_pending_seconds: Amount | None = None
    upcoming: Jobs | None = None
    self_limited: bool = False
    market_pending: Jobs | None = None
    workers: Annotated[list[WorkerReport], Field(fail_fast=True)] | None = None

    def demand(self) -> Demand:
        return Demand(
            pending=self.pending,
            running=self.running,
            completed=self.completed,
            oldest_pending_seconds=self.oldest_pending_seconds,
            upcoming=self.upcoming or 0,
            workers=None if self.workers is None else _by_name(self.workers),
            self_limited=self.self_limited,
            market_pending=min(self.market_pending or 0, self.pending),
        )


class HttpSource:
    def __init__(self, url: str, session: requests.Session | None = None) -> None:
        parts = split_url(url)
        self._queue = f"The queue at {address(parts)}"
        self._url = parts._replace(netloc=address(parts)).geturl()
        self._session = session or new_session()
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        self._authorization = "" if parts.username is None else f"Basic {b64encode(login).decode()}"

    def read(self) -> Demand:
        reply = self._ask("GET")
        self._require_success(reply)
        if (body := reply.json_object()) is None:
            raise DemandError(f'{self._queue} didn\'t answer with a JSON object such as {{"pending": 0}}.')
        try:
            return QueueReport.model_validate(body).demand()
        except ValidationError as error:
            raise DemandError(f"{self._queue} gave a bad answer. {untrusted.first_problem(error)}") from None

    def drain(self, name: str) -> bool:
        return self._tell({"drain": name})

    def resume(self, name: str) -> bool:
        return self._tell({"resume": name})

    def _tell(self, order: dict[str, str]) -> bool:
        reply = self._ask("POST", order)
        if reply.status in CANNOT_DRAIN:
            return False
        self._require_success(reply)
        return True

    def _ask(self, method: str, body: dict[str, str] | None = None) -> Reply:
        try:
            return fetch(
                self._session,
                method,
                self._url,
                seconds=REPLY_SECONDS,
                max_bytes=MAX_REPLY_BYTES,
                authorization=self._authorization,
                body=body,
            )
        except FetchError as failure:
            raise DemandError(f"{self._queue} gave no answer: {failure}.") from None

    def _require_success(self, reply: Reply) -> None:
        """Quotes nothing of the reply: error pages tend to repeat the URL, with any token in it."""
        answered = f"{self._queue} answered {reply.status}"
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


def _by_name(reports: list[WorkerReport]) -> tuple[QueueWorker, ...]:
    """Several processes on one instance share its name, and count as one worker."""
    groups: dict[str, list[WorkerReport]] = {}
    for report in reports:
        groups.setdefault(report.name, []).append(report)
    return tuple(_merged(name, group) for name, group in groups.items())


def _merged(name: str, group: list[WorkerReport]) -> QueueWorker:
    cordons = [report.cordoned for report in group]
    return QueueWorker(
        name=name,
        running=_total([report.running for report in group]),
        completed=_total([report.completed for report in group]),
        failed=_total([report.failed for report in group]),
        cordoned=None if None in cordons else all(cordons),
    )


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
