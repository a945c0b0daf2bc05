"""Raw commands on a Redis that rented hosts can write to, so each visit is bounded in time and in size."""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import redis

from fleet.demand import urls
from fleet.demand.source import DemandError
from fleet.fetch import CONNECT_SECONDS, MEGABYTE
from fleet.text import untrusted
from fleet.text.redaction import MASK

VISIT_SECONDS = 20
MAX_VISIT_BYTES = 32 * MEGABYTE

Command = Sequence[str | bytes | int | float]


class Redis:
    """Replies are as Redis sends them: bytes, numbers and lists."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def ask(self, *command: str | bytes | int | float) -> Any:
        return self.ask_all([command])[0]

    def ask_all(self, commands: Sequence[Command]) -> list[Any]:
        self._connection.send_packed_command(self._connection.pack_commands(commands))
        return [self._connection.read_response() for _ in commands]

    def ask_if_allowed(self, *command: str | bytes | int | float) -> Any:
        """None if the login, or a hosted Redis, doesn't allow it. For what a reading can do without."""
        try:
            return self.ask(*command)
        except redis.ResponseError:
            return None

    def now(self) -> float:
        seconds, microseconds = self.ask("TIME")
        return int(seconds) + int(microseconds) / 1e6


@contextmanager
def visit(broker: urls.Broker) -> Iterator[Redis]:
    """Any failure becomes a DemandError."""
    connection = _connection(broker)
    try:
        connection.connect()
        visited = Redis(connection)
        _refuse_stale_replica(visited, broker)
        yield visited
    except _TooMuch:
        raise DemandError(f"{broker.title} sent more than the limit of {MAX_VISIT_BYTES / MEGABYTE:g} MB.") from None
    except (redis.RedisError, OSError, ValueError) as error:
        raise _explained(error, broker) from None
    finally:
        connection.disconnect()


def text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def _refuse_stale_replica(visited: Redis, broker: urls.Broker) -> None:
    role = visited.ask_if_allowed("ROLE") or [b""]
    if role[0] == b"slave" and b"connected" not in role:
        raise DemandError(f"{broker.title} is a replica that has lost its primary, so what it holds is out of date.")


def _explained(error: Exception, broker: urls.Broker) -> DemandError:
    if isinstance(error, redis.AuthenticationError):
        return DemandError(f"{broker.title} refused the login. Check the user and the password in DEMAND_URL.")
    if isinstance(error, redis.TimeoutError):
        return DemandError(f"{broker.title} gave no answer in time. Check the port, and whether it wants rediss://.")
    if isinstance(error, redis.InvalidResponse | ValueError) or "closed by server" in str(error):
        return DemandError(f"{broker.title} hung up, or isn't Redis. Check the port, and whether it wants rediss://.")
    if broker.password:
        said = str(error).replace(broker.password, MASK)
    else:
        said = str(error)
    if said.startswith("WRONGTYPE"):
        return DemandError(f"{broker.title} has a key of the wrong type. Check the kind of queue in DEMAND_URL.")
    return DemandError(f"{broker.title} failed: {untrusted.line(said, 300).rstrip('.')}.")


def _connection(broker: urls.Broker) -> Any:
    plain: Any = redis.SSLConnection if broker.tls else redis.Connection

    class Metered(plain):  # type: ignore[misc]
        def _connect(self) -> "_MeteredSocket":
            return _MeteredSocket(super()._connect())

    tls: dict[str, Any] = {name: broker.options[name] for name in urls.TLS_OPTIONS if name in broker.options}
    tls |= {"ssl_cert_reqs": "required" if broker.verified else "none", "ssl_check_hostname": broker.verified}
    return Metered(
        host=broker.host,
        port=broker.port,
        db=broker.db,
        username=broker.username or None,
        password=broker.password or None,
        protocol=2,
        socket_connect_timeout=CONNECT_SECONDS,
        socket_timeout=VISIT_SECONDS / 2,
        **(tls if broker.tls else {}),
    )


class _TooMuch(Exception):
    pass


class _MeteredSocket:
    """redis-py times each read by itself, and takes in a reply of any size."""

    def __init__(self, wrapped: socket.socket) -> None:
        self._socket = wrapped
        self._bytes_left = MAX_VISIT_BYTES
        self._deadline = time.monotonic() + VISIT_SECONDS

    def __getattr__(self, name: str) -> Any:
        return getattr(self._socket, name)

    def recv(self, size: int) -> bytes:
        received = self._socket.recv(size)
        self._spend(len(received))
        return received

    def recv_into(self, buffer: bytearray) -> int:
        """What hiredis calls, if it is installed."""
        return self._spend(self._socket.recv_into(buffer))

    def _spend(self, size: int) -> int:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _TooMuch
        if time.monotonic() > self._deadline:
            raise TimeoutError
        return size
