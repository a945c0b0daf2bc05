"""Celery's remote control: commands go to every worker, and each answers to a queue of the caller's."""

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol
from uuid import uuid4

from fleet.demand.celery.timing import Backlog
from fleet.demand.outcomes import Outcomes
from fleet.demand.report import MAX_PROCESSES

COMMANDS = "celery.pidbox"
REPLIES = "reply.celery.pidbox"
ANSWER_SECONDS = 5.0
POLL_SECONDS = 0.05

Command = tuple[str, Mapping[str, Any]]  # a method and its arguments


@dataclass(frozen=True)
class Reply:
    ticket: object
    body: bytes | str | None  # None unless it is plain JSON


class Broker(Protocol):
    """One visit. What is sent to the exchange REPLIES with the key `reply_key` comes out of `next_reply`."""

    reply_key: str
    quiet_seconds: float  # how long to wait for workers beyond those that `broadcast` counts

    def read(self) -> tuple[Backlog, Outcomes]:
        """What lies in the queues, and what our own workers hold and have recorded."""

    def stranded(self) -> int:
        """Due tasks that a plain worker took with it when it went. Only a running worker brings them back."""

    def mark(self, worker: str, *, drained: bool) -> None:
        """Leaves word for our own workers, which holds for one that joins later or starts again."""

    def limit_reruns(self, most: int) -> None:
        """Tells our own workers how often a task may run again, whatever they were launched with."""

    def knows(self, queue: str) -> bool: ...

    def broadcast(self, body: str) -> int:
        """Returns the least number of workers that should hear it."""

    def next_reply(self) -> Reply | None: ...


@dataclass
class Answers:
    by_node: dict[str, dict[int, Any]] = field(default_factory=dict)  # each under its command's place in the list
    listeners: int = 0
    unreadable: bool = False


def call(broker: Broker, commands: Iterable[Command], nodes: list[str] | None = None) -> Answers:
    """A worker obeys the commands in their order. Without `nodes`, all workers do."""
    answers = Answers()
    tickets = []
    for method, arguments in commands:
        tickets.append(str(uuid4()))
        reply_to = {"exchange": REPLIES, "routing_key": broker.reply_key}
        message = {"method": method, "arguments": arguments, "destination": nodes}
        answers.listeners = broker.broadcast(json.dumps({**message, "ticket": tickets[-1], "reply_to": reply_to}))
    expected, quiet_seconds = (answers.listeners, broker.quiet_seconds) if nodes is None else (len(nodes), 0.0)
    started = heard_at = time.monotonic()
    while (now := time.monotonic()) < started + ANSWER_SECONDS and len(answers.by_node) < MAX_PROCESSES:
        reply = broker.next_reply()
        if reply:
            heard_at = now
            if reply.ticket in tickets:
                _enter(answers, tickets.index(reply.ticket), reply.body)
            continue
        finished = [len(given) == len(tickets) for given in answers.by_node.values()]
        if all(finished) and len(finished) >= expected and now - heard_at >= quiet_seconds:
            break
        time.sleep(POLL_SECONDS)
    return answers


def json_object(written: bytes | str | None) -> dict[str, Any]:
    try:
        parsed = json.loads(written or "")
    except (ValueError, RecursionError):
        return {}
    if isinstance(parsed, dict):
        return parsed
    return {}


def _enter(answers: Answers, place: int, body: bytes | str | None) -> None:
    said = json_object(body)
    if len(said) != 1:
        answers.unreadable = True
        return
    [(node, answer)] = said.items()
    answers.by_node.setdefault(node, {})[place] = answer
