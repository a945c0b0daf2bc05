"""The entry point of `manage.py` and of the installed `fleetwarden` command, and what all commands share.

A command gets the sandbox notice, the database checks and one-line errors from here, with no code of its own.
One that can work on an unmigrated database says `needs_database = False`.
"""

import os
import sys
from importlib import import_module
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import BaseCommand, CommandError, ManagementUtility, get_commands
from django.db import InterfaceError, InternalError, OperationalError

from fleet.errors import FleetError
from fleet.text.redaction import redact
from fleetwarden.management import command_list

OUR_APPS = ("fleetwarden", "agent", "fleet", "conversation")
BORROWED_COMMANDS = ("qcluster", "createsuperuser", "changepassword", "axes_reset")
# These enforce the limits or stop the bill, so they never wait for somebody to migrate.
UPGRADING_COMMANDS = ("run_agent", "qcluster", "drain_all")
INTERRUPTED = 130


def main() -> None:
    settings_module = os.environ.setdefault("DJANGO_SETTINGS_MODULE", "fleetwarden.settings")
    try:
        # Django would put this error off, and then report it as an unknown command or a traceback.
        import_module(settings_module)
        Utility().execute()
        sys.stdout.flush()
    except ImproperlyConfigured as error:
        sys.exit(f"Bad setting: {error}")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


class Utility(ManagementUtility):
    def main_help_text(self, commands_only: bool = False) -> str:
        if commands_only or "--all" in self.argv:
            return str(super().main_help_text(commands_only))
        return command_list.text()

    def fetch_command(self, subcommand: str) -> BaseCommand:
        from fleetwarden import database
        from fleetwarden.access import commands as access_commands

        command = super().fetch_command(subcommand)
        ours = get_commands()[subcommand].partition(".")[0] in OUR_APPS or subcommand in BORROWED_COMMANDS
        if ours:
            command.requires_system_checks = []  # they judge the code, not the installation, and load the whole site
        execute = command.execute

        def execute_checked(*args: Any, **options: Any) -> str | None:
            try:
                if ours:
                    _prepare(subcommand, command)
                if subcommand in access_commands.NAMES:
                    with access_commands.logged(subcommand):
                        return execute(*args, **options)
                return execute(*args, **options)
            except FleetError as error:
                raise CommandError(redact(str(error))) from error
            except PermissionError as error:
                raise CommandError(f"{error}. Run every command as the user who owns DATA_DIR.") from error
            except BrokenPipeError:
                raise
            except OSError as error:
                raise CommandError(f"{error}. Check that the disk has room and can be written to.") from error
            except (OperationalError, InterfaceError, InternalError) as error:
                raise CommandError(database.describe_failure(error)) from error

        command.execute = execute_checked  # type: ignore[method-assign]
        return command


def _prepare(name: str, command: BaseCommand) -> None:
    from fleetwarden import backups, database

    if settings.SANDBOX:
        print(sandbox_notice(), file=sys.stderr)
    if name in UPGRADING_COMMANDS:
        backups.upgrade()
    if getattr(command, "needs_database", True):
        database.make_ready()


def sandbox_notice() -> str:
    simulated = "the market is" if settings.DEMAND_URL else "the market and the queue are"
    return f"Sandbox: {simulated} simulated, and no GPU is really rented."
