from typing import Any

from django.core.management.base import BaseCommand

from fleet.controls import operations
from fleet.ledger.actors import COMMAND_LINE
from fleet.reports import status_text


class Command(BaseCommand):
    help = "Pauses the agent and releases every instance. The watch destroys each once it has drained."

    def handle(self, *args: Any, **options: Any) -> None:
        released = operations.drain_all(COMMAND_LINE)
        for action in released:
            self.stdout.write(status_text.one_line(action.summary))
        self.stdout.write("Paused. Instances bill until the watch destroys them: keep `serve` or `run_agent` going.")
