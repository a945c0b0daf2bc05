from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from fleet.management import terminal
from fleet.workers import tunnel


class Command(terminal.PoolCommand):
    help = "Prints a new key for the workers' SSH tunnel, with its line for authorized_keys. It changes nothing."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("target", metavar="USER@HOST[:PORT]", help="your SSH server, as a rented host reaches it")
        purpose = parser.add_mutually_exclusive_group()
        purpose.add_argument(
            "--forward",
            nargs="+",
            action="extend",
            metavar="HOST:PORT",
            help="what workers may reach, as the SSH server names it; by default the broker of DEMAND_URL",
        )
        purpose.add_argument("--relay", action="store_true", help="the key starts Curio's relay, for the cuzk preset")
        parser.add_argument(
            "--host-key", type=Path, metavar="FILE", help="the server's public key; by default the server is asked"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        target = tunnel.Target.read(options["target"])
        forwards = []
        if not options["relay"]:
            forwards = [tunnel.Forward.read(text) for text in options["forward"] or [_broker()]]
        file = options["host_key"]
        made = tunnel.create(target, forwards, tunnel.host_key_in(file) if file else tunnel.host_key_of(target))
        self.stdout.write(f"On {target.host}, add this line to ~{target.user}/.ssh/authorized_keys:\n\n")
        self.stdout.write(f"{made.authorized_key}\n\nAdd these lines to Policy's environment:\n\n")
        self.stdout.write("".join(f"{name}={value}\n" for name, value in made.variables.items()) + "\n")
        for forward in forwards:
            self.stdout.write(f"Workers reach {forward.destination} at 127.0.0.1:{forward.local_port}.")
        if target.user == "root":
            self.stderr.write("Every rented host gets this key. Give the tunnel a user of its own, not root.")


def _broker() -> str:
    address = tunnel.broker_address()
    if not address:
        raise CommandError("DEMAND_URL names no Redis and no RabbitMQ. Say what workers must reach, with --forward.")
    return address
