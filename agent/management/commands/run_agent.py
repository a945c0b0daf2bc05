import logging
import threading
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import close_old_connections, connection
from django.db.models import Q

from agent import apps, tasks
from agent.models import Run
from agent.run import service
from agent.triggers import news, queueing
from conversation.models import Kind, Message
from fleet import clock, watch
from fleet.models import FleetState
from fleet.reports.status_text import one_line

logger = logging.getLogger(__name__)


class Command(BaseCommand):
    help = "Checks the fleet and runs the agent once, printing what happens. From cron, it needs no server."
    overlapping: Q | None = None

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--force", action="store_true", help="ask the model even if there is nothing to do")
        how = parser.add_mutually_exclusive_group()
        how.add_argument("--dry-run", action="store_true", help="print the plan; send nothing and ask no model")
        how.add_argument("--loop", action="store_true", help="keep going: watch each minute, run every five")

    def run_from_argv(self, argv: list[str]) -> None:
        # Processes that start together act as one, also if one is so slow to load that another's run has ended.
        began = apps.LOADED_AT
        self.overlapping = Q(
            started_at__gt=began - queueing.RUN_LEASE_DURATION, ended_at__range=(began, began + tasks.RUN_EVERY)
        )
        super().run_from_argv(argv)

    def handle(self, *args: Any, force: bool, dry_run: bool, loop: bool, **options: Any) -> None:
        if loop:
            self._loop(force)
        elif dry_run:
            self._print(f"{service.rehearse()}\nThis was a dry run: nothing was sent, and no model was asked.")
        else:
            self._run(force, self.overlapping)
        trouble = _unobserved()
        if trouble:
            raise CommandError(trouble)

    def _run(self, force: bool, unless: Q | None = None) -> None:
        run = service.run_agent(force=force, unless=unless, listener=self._show)
        if run:
            self._print(_ending(run))
        else:
            self._print(queueing.why_no_run() or "Another process has just made this run.")

    def _loop(self, force: bool) -> None:
        ran_at = None
        known = None
        while True:
            began = clock.now()
            try:
                due = ran_at is None or abs(began - ran_at) >= tasks.RUN_EVERY
                if due or (known is not None and news.unread().trigger_since(known)):
                    ran_at = began
                    known = news.unread()
                    with _watching_meanwhile():
                        self._run(force)
                else:
                    watch.watch()
                    tasks.between_runs()
                trouble = _unobserved()
                if trouble:
                    self.stderr.write(trouble)
            except Exception:
                logger.exception("This round failed. The next one follows in a minute.")
                close_old_connections()
            clock.sleep(max((tasks.WATCH_EVERY - abs(clock.now() - began)).total_seconds(), 0))

    def _show(self, message: Message) -> None:
        if message.kind == Kind.TOOL_CALL:
            self._print(f"> {message.tool_name} {message.text}")
        elif message.kind == Kind.TOOL_RESULT:
            self._print(message.text, indent="  ")
        elif message.text:
            self._print(message.text if message.kind == Kind.OBSERVATION else f"{message.speaker}: {message.text}")

    def _print(self, text: str, indent: str = "") -> None:
        self.stdout.write("\n".join(indent + one_line(line) for line in text.splitlines()))
        self.stdout.flush()


@contextmanager
def _watching_meanwhile() -> Iterator[None]:
    """A run may wait minutes for the model, and the watch must not wait with it."""
    ended = threading.Event()

    def keep_watch() -> None:
        while not ended.wait(tasks.WATCH_EVERY.total_seconds()):
            try:
                watch.watch()
            except Exception:
                logger.exception("The watch failed.")
            finally:
                connection.close()

    watcher = threading.Thread(target=keep_watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _ending(run: Run) -> str:
    reason = f" {run.plan_reason}" if run.ending in Run.SILENT else ""
    if run.prompt_tokens:
        tokens = f" Tokens: {run.prompt_tokens:,} in, {run.completion_tokens:,} out."
    else:
        tokens = ""
    return f"{run}: {run.get_ending_display()}.{reason}{tokens}"


def _unobserved() -> str:
    state = FleetState.current()
    errors = {"vast.ai can't be read": state.vast_error, "Demand can't be read": state.demand_error}
    return one_line(" ".join(f"{what}: {error}" for what, error in errors.items() if error))
