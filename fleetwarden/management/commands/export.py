from typing import Any

from django.core.management.base import BaseCommand

from fleetwarden.fleet_file import exporting


class Command(BaseCommand):
    help = "Prints Policy, pools, rules and wake-ups as the YAML that `apply` reads, without secrets or the mode."

    def handle(self, *args: Any, **options: Any) -> None:
        self.stdout.write(exporting.export(), ending="")
