import errno
import gc
import socket
import threading

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from waitress.server import create_server

from fleet.backtest.traces.table import MOST_BYTES
from fleet.errors import FleetError

THREADS = 8


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port < 65536:
        raise FleetError(f"--port must be from 0 to 65535, not {port}.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise FleetError(
                f"Port {port} is in use, perhaps by another Fleetwarden. "
                f"Stop that, or choose another: `{settings.PROGRAM} serve --port {port + 1}`."
            ) from error
        raise FleetError(f"Can't listen on {host}, port {port}: {error.strerror}. Check --host and --port.") from error


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    if ":" in host:
        return f"http://[{host}]:{port}"
    return f"http://{host}:{port}"


class WebServer:
    """Waitress, on threads of this process."""

    def __init__(self, listener: socket.socket, proxy: str) -> None:
        self._server = create_server(
            get_wsgi_application(),
            sockets=[listener],
            threads=THREADS,
            trusted_proxy=proxy,
            trusted_proxy_headers="x-forwarded-for x-forwarded-proto",
            # A body that is somewhat too large is read, so that its sender gets to see our refusal.
            max_request_body_size=MOST_BYTES + 4 * settings.DATA_UPLOAD_MAX_MEMORY_SIZE,
        )
        # Otherwise a full collection walks all the loaded code, and doubles the time of the page that it falls on.
        gc.collect()
        gc.freeze()
        self._thread = threading.Thread(target=self._server.run, name="web", daemon=True)
        self._thread.start()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """Gives the requests under way five seconds."""
        self._server.task_dispatcher.shutdown()
