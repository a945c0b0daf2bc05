from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError
from django.db import transaction

from fleet import store
from fleet.account import adoption
from fleet.controls import operations
from fleet.core.values.words import dollars
from fleet.management import terminal
from fleet.models import Instance
from fleet.operations.instances import Adopt
from fleet.reports import status_text


class Command(terminal.PoolCommand):
    help = "Lists the instances on the account that aren't ours, or takes them over. Adopted ones may be released."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "instances", nargs="*", metavar="ID[=WORKER]", help="vast.ai's id, and its name in the queue"
        )
        parser.add_argument("--all", action="store_true", help="every instance that isn't ours")
        parser.add_argument("--earlier", action="store_true", help="those that an earlier installation rented")

    def handle(self, *args: Any, instances: list[str], **options: Any) -> None:
        names = dict.fromkeys(adoption.foreign() if options["all"] else (), "")
        if options["earlier"]:
            earlier = adoption.earlier_workers()
            if not earlier:
                raise CommandError("The last watch saw no instance that an earlier installation rented.")
            names |= dict.fromkeys(earlier, "")
        names |= dict(map(_parsed, instances))
        with transaction.atomic():
            lines = [_adopted(instance, name) for instance, name in names.items()] or _candidates()
        self.stdout.write("\n".join(map(status_text.one_line, lines)) or "The last watch saw nothing to adopt.")


def _parsed(argument: str) -> tuple[Instance, str]:
    instance_id, _, name = argument.partition("=")
    if not instance_id.strip().isdecimal():
        raise CommandError(f"{argument!r} is not ID or ID=WORKER.")
    return operations.find_instance(int(instance_id)), name


def _adopted(instance: Instance, worker: str) -> str:
    return terminal.perform(Adopt(instance=instance.label, worker=worker)).text


def _candidates() -> list[str]:
    snapshot = store.load()
    return [
        f"{row.instance_id}: {row.num_gpus}x {row.gpu_name}, {dollars(row.price.per_hour)}/h, "
        f"label {row.vast_label!r}, worker {adoption.suggested_name(row, snapshot) or 'unknown'}"
        for row in adoption.foreign()
    ]
