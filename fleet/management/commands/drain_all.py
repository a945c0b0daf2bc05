from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from fleet import clock, store
from fleet.controls import operations, policy
from fleet.core.values.policy import Mode
from fleet.errors import FleetError, StorageFailing
from fleet.ledger import billing, unrecorded
from fleet.ledger.actors import COMMAND_LINE
from fleet.models import Policy
from fleet.reports import status_text

ROUND_SECONDS = 45  # long enough for a worker to notice that it is drained


class Command(BaseCommand):
    help = "Pauses the agent and releases every instance. The watch destroys each once it has drained."

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            with unrecorded.releasing_all_on_failure():
                released = operations.drain_all(COMMAND_LINE)
        except StorageFailing as error:
            self.stderr.write(str(error))
            self._drain_until_writable()
            released = operations.drain_all(COMMAND_LINE)
        for line in (*(action.summary for action in released), *billing.left_earlier(released)):
            self.stdout.write(status_text.one_line(line))
        self.stdout.write(f"Paused. {billing.still_billing(store.load())}")
        self.stdout.write("Instances bill until they are destroyed, so keep `serve` or `run_agent` going.")

    def _drain_until_writable(self) -> None:
        deadline = clock.now() + timedelta(minutes=Policy.current().max_drain_minutes)
        while True:
            clock.sleep(ROUND_SECONDS)
            with suppress(*unrecorded.FAILURES):
                policy.change({"mode": Mode.PAUSED}, COMMAND_LINE)
                return
            try:
                done = unrecorded.release_all(deadline)
            except FleetError as error:
                self.stderr.write(f"{error} Trying again.")
                continue
            self.stdout.write(str(done))
            if not done.draining:
                raise CommandError("Nothing is billing now. Run drain_all again once the disk works, to pause.")
