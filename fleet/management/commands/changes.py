from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from fleet import clock
from fleet.models import Action, Change, Policy
from fleet.reports import status_text
from fleet.text import times


class Command(BaseCommand):
    help = "Prints the log of changes: who did what, when, why, and through which interface."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--since", default="24h", metavar="TIME", help="like 2h, yesterday or monday (default: 24h)"
        )
        parser.add_argument("--all", action="store_true", help="also what the planner and the watch did")

    def handle(self, *args: Any, since: str, **options: Any) -> None:
        zone = Policy.current().time_zone
        start = times.past_moment(since, zone, clock.now())
        logged = Change.objects.filter(at__gte=start).select_related("action").order_by("id")
        if not options["all"]:
            logged = logged.filter(actor__in=["person", "model"])
        lines = [status_text.one_line(_line(change, zone)) for change in logged]
        self.stdout.write("\n".join(lines) or f"The log has nothing since {times.written(start, zone)}.")


def _line(change: Change, zone: str) -> str:
    line = f"{times.written(change.at, zone)}  {change.author} ({change.get_via_display()}): {change.text}"
    if change.status != Action.Status.DONE:
        line += f" It is {change.status}."
    if change.reason:
        line += f" Reason: {change.reason}"
    return line
