"""The sandbox on a loopback port, for other processes and other tools."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from fleet.sandbox import store, wire
from fleet.sandbox.wire.http import Outcome, Reply, Request, Silence, plain

MAX_BODY_BYTES = 1_000_000
SLOW_SECONDS = 60


class SandboxServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port: int = 0) -> None:
        self.closing = threading.Event()
        super().__init__(("127.0.0.1", port), _Handler)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    @property
    def queue_url(self) -> str:
        return self.url + wire.QUEUE_PATH

    def server_close(self) -> None:
        self.closing.set()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    server: SandboxServer

    def _serve(self) -> None:
        outcome = self._outcome()
        if outcome is Silence.TIMES_OUT:
            self.server.closing.wait(SLOW_SECONDS)
        if isinstance(outcome, Reply):
            self.send_response(outcome.status)
            for name, value in {**outcome.headers, "Content-Length": str(len(outcome.body))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(outcome.body)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def _outcome(self) -> Outcome:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            return plain(413, f"A body may have {MAX_BODY_BYTES:,} bytes at most.")
        authorization = self.headers.get("Authorization", "")
        request = Request(self.command, self.server.url + self.path, authorization, self.rfile.read(int(length)))
        with store.opened() as world:
            return wire.answer(world, request)

    def log_message(self, format: str, *args: Any) -> None:
        """A URL may hold a key."""
