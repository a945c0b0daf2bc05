from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from fleet.errors import FleetError
from fleet.text.redaction import redact
from fleetwarden import doctor
from fleetwarden.doctor.finding import Grade

NAME_WIDTH = 12


class Command(BaseCommand):
    help = "Checks the settings, the database, vast.ai, the queue, the model and the alerts. It rents nothing."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--send-alert", action="store_true", help="send a test to ALERT_URLS and HEARTBEAT_URL")

    def handle(self, send_alert: bool, **options: Any) -> None:
        colours = {Grade.OK: self.style.SUCCESS, Grade.WARNING: self.style.WARNING, Grade.FAILURE: self.style.ERROR}
        failed = []
        for name, finding in doctor.examine(send_alert=send_alert):
            grade = colours.get(finding.grade, str)(f"{finding.grade:4}")
            self.stdout.write(f"{grade}  {name:{NAME_WIDTH}} {redact(finding.text)}")
            if finding.fix:
                self.stdout.write(f"      {'':{NAME_WIDTH}} Fix: {finding.fix}")
            for line in finding.lines:
                self.stdout.write(f"      {'':{NAME_WIDTH}} In .env: {line}")
            self.stdout.flush()
            if finding.grade == Grade.FAILURE:
                failed.append(name)
        if failed:
            raise FleetError(f"These checks failed: {', '.join(failed)}.")
