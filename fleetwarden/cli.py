"""The entry point of `manage.py` and of the installed `fleetwarden` command."""

import os

from django.core.management import execute_from_command_line


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "fleetwarden.settings")
    execute_from_command_line()
