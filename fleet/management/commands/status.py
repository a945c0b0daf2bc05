import json
from argparse import ArgumentParser
from typing import Any

from fleet.management import terminal
from fleet.models import columns
from fleet.reports import status_text
from fleet.reports.figures import Day
from fleet.reports.status import Status, status


class Command(terminal.PoolCommand):
    help = "Shows fleet, demand, spend and open alerts, as the last watch left them."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="for programs")

    def handle(self, *args: Any, **options: Any) -> None:
        current = status()
        self.stdout.write(json.dumps(columns.to_json(current), indent=2) if options["json"] else _text(current))


def _text(current: Status) -> str:
    lines = [f"Mode: {current.mode}. {_last_watch(current)}", *status_text.lines(current)]
    days = {"Today": current.today, "Yesterday": current.yesterday}
    lines += (status_text.day_line(title, day) for title, day in days.items() if day and (day.usd or _ran(day)))
    waiting = current.approvals_waiting
    if waiting:
        lines.append(f"Waiting for a click: {waiting}.")
    alerts = [f"Alert ({alert.severity}): {alert.text} {alert.hosts_words}".strip() for alert in current.alerts]
    lines += alerts or ["No open alerts."]
    return "\n".join(map(status_text.one_line, lines))


def _ran(day: Day) -> bool:
    return bool(day.jobs_on_time or day.jobs_late or day.jobs_untimed)


def _last_watch(current: Status) -> str:
    if current.watched_at is None:
        return "Nothing has been observed yet: start `serve`, or run `run_agent`."
    return f"Last watch: {current.watched_at:%Y-%m-%d %H:%M} UTC{', so this is stale' if current.stale else ''}."
