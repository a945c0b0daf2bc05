from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from agent.triggers import feedback
from fleet.ledger.actors import COMMAND_LINE
from fleet.text import redaction


class Command(BaseCommand):
    help = "Writes to the agent, as the box on the conversation page does."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("text", nargs="+", metavar="TEXT")

    def handle(self, *args: Any, text: list[str], **options: Any) -> None:
        typed = " ".join(text)
        message = feedback.send(typed, COMMAND_LINE)
        fate = feedback.why_unread() or "The next run reads it: at once under `serve`, or else with `run_agent`."
        self.stdout.write(f"Saved as message {message.id}. {fate} {redaction.notice(typed)}".strip())
