"""Celery's queues and remote control over AMQP, which needs no plugin and no second port."""

import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

import amqp

from fleet.demand import urls
from fleet.demand.celery.amqp_queues import Queues
from fleet.demand.celery.control import COMMANDS, REPLIES, Reply
from fleet.demand.celery.timing import Backlog
from fleet.demand.database import cut_off_after
from fleet.demand.outcomes import Outcomes
from fleet.demand.source import DemandError
from fleet.fetch import CONNECT_SECONDS, MEGABYTE
from fleet.text import untrusted
from fleet.text.redaction import MASK
from fleet.workers.scripts.amqp_holds import named

VISIT_SECONDS = 20
MAX_VISIT_BYTES = 32 * MEGABYTE


@contextmanager
def visit(broker: urls.Broker) -> Iterator["RabbitBroker"]:
    """Any failure becomes a DemandError."""
    connection = _connection(broker)
    cut_off = threading.Event()
    try:
        connection.connect()
        with cut_off_after(VISIT_SECONDS, connection.sock.fileno(), cut_off):
            yield RabbitBroker(connection, broker)
            connection.close()
    except (amqp.AMQPError, OSError, ValueError) as error:
        raise _explained(TimeoutError() if cut_off.is_set() else error, broker) from None
    finally:
        with suppress(OSError):
            connection.collect()


class RabbitBroker:
    quiet_seconds = 1.0  # RabbitMQ counts a queue's consumers, but a drained plain worker isn't one

    def __init__(self, connection: Any, broker: urls.Broker) -> None:
        self._connection = connection
        self._title = broker.title
        self._bytes_left = MAX_VISIT_BYTES
        self._names = broker.queues("celery")
        self._queues = Queues(connection, self._names)
        self._listeners = max(
            self._queues.consumers(name) + self._queues.consumers(named(name, "present")) for name in self._names
        )
        self.reply_key = str(uuid4())
        self._inbox = f"{self.reply_key}.{REPLIES}"
        self._channel = connection.channel()
        self._channel.auto_decode = False  # a reply names its own encoding, which could be any of Python's codecs
        for exchange, kind in ((COMMANDS, "fanout"), (REPLIES, "direct")):
            self._channel.exchange_declare(exchange, kind, durable=False, auto_delete=False)
        # RabbitMQ drops what passes the limit, so no single reply can be larger than a visit may read.
        self._channel.queue_declare(self._inbox, exclusive=True, arguments={"x-max-length-bytes": MAX_VISIT_BYTES})
        self._channel.queue_bind(self._inbox, REPLIES, self.reply_key)

    def read(self) -> tuple[Backlog, Outcomes]:
        return self._queues.read()

    def mark(self, worker: str, *, drained: bool) -> None:
        self._queues.mark(worker, drained=drained)

    def limit_reruns(self, most: int) -> None:
        self._queues.limit_reruns(most)

    def stranded(self) -> int:
        """RabbitMQ queues a task again as soon as its worker's connection ends."""
        return 0

    def knows(self, queue: str) -> bool:
        return self._queues.look_up(queue) is not None

    def broadcast(self, body: str) -> int:
        message = amqp.Message(body, content_type="application/json", content_encoding="utf-8", application_headers={})
        self._channel.basic_publish(message, COMMANDS)
        return self._listeners

    def next_reply(self) -> Reply | None:
        message = self._channel.basic_get(self._inbox, no_ack=True)
        if message is None:
            return None
        self._bytes_left -= len(message.body)
        if self._bytes_left < 0:
            raise DemandError(f"{self._title} sent more than the limit of {MAX_VISIT_BYTES / MEGABYTE:g} MB.")
        is_json = message.properties.get("content_type") == "application/json"
        return Reply((message.headers or {}).get("ticket"), message.body if is_json else None)


def _connection(broker: urls.Broker) -> Any:
    files = {name: broker.options.get(f"ssl_{name}") for name in ("ca_certs", "certfile", "keyfile")}
    check = {"server_hostname": broker.host} if broker.verified else {"cert_reqs": ssl.CERT_NONE}
    return amqp.Connection(
        host=f"[{broker.host}]:{broker.port}" if ":" in broker.host else f"{broker.host}:{broker.port}",
        userid=broker.username or "guest",
        password=broker.password or "guest",
        virtual_host=broker.path or "/",
        ssl={**files, **check} if broker.tls else False,
        connect_timeout=CONNECT_SECONDS,
    )


def _explained(error: Exception, broker: urls.Broker) -> DemandError:
    if isinstance(error, TimeoutError):
        return DemandError(f"{broker.title} gave no answer in time. Check the port, and whether it wants amqps://.")
    said = str(getattr(error, "reply_text", "") or error)
    if "Login was refused" in said:
        return DemandError(f"{broker.title} refused the login. Check the user and the password in DEMAND_URL.")
    if broker.password:
        said = said.replace(broker.password, MASK)
    return DemandError(f"{broker.title} failed: {untrusted.line(said, 300).rstrip('.')}.")
