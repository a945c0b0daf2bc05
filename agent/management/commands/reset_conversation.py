from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from agent.operations import ResetConversation
from conversation import threads
from fleet.management import terminal

QUESTION = "Archive the conversation and start a new one? Notes, rules and unanswered feedback are kept. [y/N] "


class Command(BaseCommand):
    help = "Archives the conversation and starts a new one, carrying over only unanswered feedback."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--noinput", "--no-input", action="store_false", dest="interactive", help="don't ask first")

    def handle(self, *args: Any, interactive: bool, **options: Any) -> None:
        if interactive and not _confirmed():
            raise CommandError("Nothing was reset.")
        thread = terminal.perform(ResetConversation()).row
        carried = threads.unread_feedback(thread).count()
        self.stdout.write(f"{thread} has begun.{f' Unread feedback carried over: {carried}.' if carried else ''}")


def _confirmed() -> bool:
    try:
        return input(QUESTION).strip().lower() in ("y", "yes")
    except EOFError:
        raise CommandError("There is nobody to ask, so nothing was reset. Pass --noinput.") from None
