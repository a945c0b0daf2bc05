from argparse import ArgumentParser
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError

from fleet import clock, store, watch
from fleet.account import adoption
from fleet.controls import policy
from fleet.core.values.policy import Mode
from fleet.errors import FleetError, StorageFailing
from fleet.ledger import billing, unrecorded
from fleet.management import terminal
from fleet.models import FleetState, Policy
from fleet.operations import read
from fleet.operations.whole_fleet import DrainAll
from fleet.reports import status_text

ROUND_SECONDS = 45  # long enough for a worker to notice that it is drained
# Beyond the longest drain: for the destroys, and for a launch in doubt to be settled.
GRACE = timedelta(minutes=20)
ONLY_THE_SANDBOX = (
    "No VAST_API_KEY is set, so this would drain the sandbox and leave your real instances billing. Nothing was done. "
    "Run it where the server's .env is. To drain the sandbox, pass --sandbox."
)


class Command(BaseCommand):
    help = "Pauses the agent, releases every instance, and waits until nothing bills. It needs no server."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--no-wait", action="store_true", help="leave the destroying to a running server")
        parser.add_argument("--sandbox", action="store_true", help="say that you mean the sandbox")
        parser.add_argument("--reason", default="", metavar="TEXT", help="for the log of changes")

    def handle(self, *args: Any, no_wait: bool, sandbox: bool, reason: str, **options: Any) -> None:
        if settings.SANDBOX and not sandbox:
            raise CommandError(ONLY_THE_SANDBOX)
        host = urlsplit(settings.VAST_URL).hostname or ""
        if not settings.SANDBOX and not f".{host}".endswith(".vast.ai"):  # a rehearsal's .env passes for a live one
            self._say(f"VAST_URL points at {host}, so this drains the account there. Check that it is your real one.")
        drain = read(DrainAll.name, {"reason": reason})
        try:
            outcome = terminal.perform(drain)
        except StorageFailing as error:
            self.stderr.write(str(error))
            self._drain_until_writable()
            outcome = terminal.perform(drain)
        self._say("Paused.", *billing.summaries(outcome.actions), *billing.left_earlier(outcome.actions))
        if no_wait:
            self._say(billing.still_billing(store.load_account()))
        else:
            self._see_through()

    def _see_through(self) -> None:
        """Runs the watch itself, since the server may be what has failed."""
        began_at = clock.now()
        give_up_at = began_at + Policy.longest_drain() + GRACE
        progress = ""
        while True:
            with suppress(StorageFailing):  # the watch has then done what it can without the database
                watch.watch()
            snapshot = store.load_account()
            if snapshot.policy.mode is not Mode.PAUSED:
                raise CommandError(f"Somebody has switched the fleet to {snapshot.policy.mode}, so it isn't drained.")
            if not snapshot.workers and _listed_since(began_at):
                break
            state = f"{billing.still_billing(snapshot)} {FleetState.current().vast_error}".strip()
            if clock.now() >= give_up_at:
                raise CommandError(f"The fleet isn't drained. Destroy the rest in vast.ai's console. {state}")
            if state != progress:
                progress = state
                self._say(f"{clock.now():%H:%M} UTC: {state}")
            clock.sleep(ROUND_SECONDS)
        if adoption.earlier_workers():
            raise CommandError(billing.still_billing(snapshot))
        self._say(billing.still_billing(snapshot))

    def _drain_until_writable(self) -> None:
        deadline = clock.now() + Policy.longest_drain()
        while clock.now() < deadline + GRACE:
            clock.sleep(ROUND_SECONDS)
            with suppress(*unrecorded.FAILURES):
                policy.change({"mode": Mode.PAUSED}, terminal.AT_TERMINAL, logged_as=DrainAll.name)
                return
            try:
                done = unrecorded.release_all(deadline)
            except FleetError as error:
                self.stderr.write(f"{error} Trying again.")
                continue
            self._say(str(done))
            if not done.draining:
                raise CommandError("Nothing is billing now. Run drain_all again once the disk works, to pause.")
        raise CommandError("The fleet isn't drained. Destroy the rest in vast.ai's console.")

    def _say(self, *lines: str) -> None:
        for line in lines:
            self.stdout.write(status_text.one_line(line))
        self.stdout.flush()


def _listed_since(at: datetime) -> bool:
    """Only a listing from after the drain began shows that nothing is left."""
    listed_at = FleetState.current().listed_at
    return listed_at is not None and listed_at >= at
