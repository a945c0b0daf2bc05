import logging
import signal
import socket
import time
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand
from django.db import InterfaceError, OperationalError, close_old_connections

from fleet import clock, watch
from fleet.errors import FleetError
from fleet.models import FleetState
from fleetwarden import database, monitoring
from fleetwarden.serving import setup, web
from fleetwarden.serving.supervisor import Supervisor

logger = logging.getLogger(__name__)

CHECK_EVERY_SECONDS = 5

AFTER_THE_STOP = "Rented instances go on billing. Those that have a timer end within max_unattended_hours."


class Command(BaseCommand):
    help = "Sets up what is missing, then serves the site and runs the watch and the agent until it is stopped."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
        parser.add_argument("--port", type=int, default=8000, help="0 takes any free one (default: %(default)s)")
        parser.add_argument(
            "--proxy", default="127.0.0.1", help="the address whose X-Forwarded headers count (default: %(default)s)"
        )
        parser.add_argument("--two-pools", action="store_true", help="give the sandbox a second pool")
        parts = parser.add_mutually_exclusive_group()
        parts.add_argument("--web-only", action="store_true", help="serve the site, and run no watch and no agent")
        parts.add_argument("--cluster-only", action="store_true", help="run the watch and the agent, and serve no site")
        parser.add_argument(
            "--new-secret-key", action="store_true", help="accept a key other than the one that this database knows"
        )

    def handle(self, **options: Any) -> None:
        _interrupt_on_signals()
        try:
            with ExitStack() as running:
                self._serve(running, options)
        except KeyboardInterrupt:
            self.stdout.write("Stopped." + ("" if settings.SANDBOX else f" {AFTER_THE_STOP}"))

    def _serve(self, running: ExitStack, options: dict[str, Any]) -> None:
        # The port comes first, so that a busy one is found before any work is done.
        if options["cluster_only"]:
            listener = None
        else:
            listener = web.listen(options["host"], options["port"])
        if listener and not settings.PUBLIC_URL and options["host"] not in ("127.0.0.1", "localhost", "::1"):
            self.stderr.write("Without PUBLIC_URL, the site answers only to the names localhost and 127.0.0.1.")
        with watch.enforcing_without_storage():
            self._set_up(with_site=listener is not None, options=options)
            if listener:
                FleetState.change(site_url=web.local_url(listener))
        checks: list[Callable[[], None]] = [database.recover_if_restored, setup.keep_schedules]
        if not options["web_only"]:
            supervisor = Supervisor()
            running.callback(supervisor.stop)
            checks.insert(0, supervisor.check)
        server = web.WebServer(listener, options["proxy"]) if listener else None
        if server:
            running.callback(server.stop)
        started_at = clock.now()
        checks.append(lambda: monitoring.keep_alert(started_at))
        running.callback(self.stderr.write, "Stopping.", str)
        self._greet(listener)
        while server is None or server.is_alive():
            time.sleep(CHECK_EVERY_SECONDS)
            for check in checks:
                _survive(check)
        raise FleetError("The web server has failed, for the reason above.")

    def _set_up(self, *, with_site: bool, options: dict[str, Any]) -> None:
        with database.setup_lock():
            setup.prepare(new_secret_key=options["new_secret_key"])
            if options["two_pools"]:
                setup.add_second_pool()
            setup.simulate_first_day()
            if with_site and (password := setup.create_first_admin()):
                self.stdout.write(
                    f"\n  User:     {setup.FIRST_ADMIN}\n  Password: {password}\n\n"
                    f"It is shown only now. `{settings.PROGRAM} changepassword {setup.FIRST_ADMIN}` sets another."
                )
                self.stdout.flush()

    def _greet(self, listener: socket.socket | None) -> None:
        if listener:
            public = f" for {settings.PUBLIC_URL}" if settings.PUBLIC_URL else ""
            self.stdout.write(f"Fleetwarden is serving at {web.local_url(listener)}/{public} (Ctrl-C stops it)")
        else:
            self.stdout.write("Fleetwarden's task runner has started (Ctrl-C stops it)")
        self.stdout.flush()


def _interrupt_on_signals() -> None:
    """A second signal interrupts the stopping, which then kills the cluster at once."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _survive(check: Callable[[], None]) -> None:
    """A database that is down for a while must not end the one process that restarts the cluster."""
    try:
        check()
    except (OperationalError, InterfaceError) as error:
        logger.error("%s", database.describe_failure(error))
    except FleetError as error:
        logger.error("%s", error)
    except Exception:
        logger.exception("A routine check failed.")
    close_old_connections()
