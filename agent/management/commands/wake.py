from argparse import ArgumentParser
from typing import Any

from agent.models import WakeUp
from agent.operations import AddWakeUp
from agent.triggers import occasions, wakeups
from fleet.management import terminal
from fleet.operations import read


class Command(terminal.PoolCommand):
    help = "Lists the wake-ups, sets one, or cancels one. `wake 'daily 08:00' --digest` sends a daily digest."

    def add_arguments(self, parser: ArgumentParser) -> None:
        what = parser.add_mutually_exclusive_group()
        what.add_argument("when", nargs="?", metavar="WHEN", help=f"like {occasions.EXAMPLES}")
        what.add_argument("--cancel", type=int, metavar="ID")
        parser.add_argument("--about", default="", metavar="TEXT", help="what to tell you then")
        parser.add_argument("--digest", action="store_true", help="add yesterday's cost, jobs and lateness")

    def handle(
        self, *args: Any, when: str | None, cancel: int | None, about: str, digest: bool, **options: Any
    ) -> None:
        if cancel is not None:
            terminal.report(self, terminal.perform(read("cancel_wake_up", {"wake_up_id": cancel})))
        elif when or about or digest:
            new = terminal.perform(AddWakeUp(when=when or "", about=about, digest=digest)).row
            self.stdout.write(f"{wakeups.line(new)} {wakeups.prospect(new)}".strip())
        else:
            self.stdout.write("\n".join(map(wakeups.line, WakeUp.objects.active())) or "No wake-up is set.")
