"""Makes a sandbox installation with 500 live instances and two years of history, to measure or to look at."""

import argparse
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import django
from django.core.management import call_command

INSTANCES = 500
# The fleet's last watch is this long ago, which leaves a benchmark simulated time to spend.
HEAD_START = timedelta(hours=1)
KEY = "a-key-for-the-sandbox"


@dataclass(frozen=True)
class Account:
    world: Any
    model: Any
    settings: dict[str, str]
    queues: dict[str, str]  # of the pools other than `default`

    @property
    def variables(self) -> dict[str, str]:
        return self.settings | self.queues


def set_up(folder: Path, database_url: str = "", **variables: str) -> None:
    """Cut off from any account that the environment names."""
    from fleetwarden.config.variables import NAMES

    for name in NAMES:
        os.environ.pop(name, None)
    os.environ.update(DATA_DIR=str(folder), DATABASE_URL=database_url, ENV_FILE=os.devnull, **variables)
    os.environ["DJANGO_SETTINGS_MODULE"] = "fleetwarden.settings"
    django.setup()


def seed(share: float, instances: int, pool_count: int) -> None:
    from agent.run import service
    from fleet import clock, pools
    from fleet.controls import pools as pool_controls
    from fleet.sandbox import store
    from fleet.sandbox.arrivals import Series
    from fleet.sandbox.conditions import Conditions
    from fleet.sandbox.world import World
    from tests.scale.fleet import add_workers
    from tests.scale.history import FULL_DAYS, History

    call_command("migrate", verbosity=0)
    start = clock.now() - 2 * HEAD_START
    conditions = Conditions(machines=8 * instances + 300, bad_share=0, surprises=False)
    each = instances // pool_count
    arrivals = Series((4 * each,) * 288)
    world = World(1, start, conditions=conditions, arrivals=arrivals, new_pools_arrivals=arrivals)
    with clock.use(clock.SimulatedClock(start)) as simulated, store.use(world):
        History(FULL_DAYS * share, start, world.search()).write()
        add_workers(world, instances - each * (pool_count - 1))
        for number in range(2, pool_count + 1):
            with pools.use(pool_controls.add(f"pool{number}", {}, "ann").name):
                add_workers(world, each)
        while simulated.now() < start + HEAD_START:
            simulated.advance(minutes=10)
            service.run_agent()
    store.save(world)


def apart(scratch: Path, share: float, instances: int, pool_count: int, database_url: str) -> Path:
    """Seeds in a process of its own, since Django takes one database, and memory isn't given back."""
    folder = scratch / "data"
    sizes = [f"--share={share}", f"--instances={instances}", f"--pools={pool_count}"]
    subprocess.check_output([sys.executable, "-m", "benchmarks.seed", folder, *sizes, f"--database-url={database_url}"])
    return folder


@contextmanager
def live_account() -> Iterator[Account]:
    """The seeded data as a live account's, with the sandbox and a scripted model on loopback."""
    from django.test import override_settings

    from fleet import clock, pools
    from fleet.models import FleetState
    from fleet.sandbox import store, wire
    from fleet.sandbox.server import SandboxServer
    from tests.fixtures.model import FakeModel

    logging.disable(logging.WARNING)
    with clock.use(clock.SimulatedClock(FleetState.current().watched_at)), store.opened() as world:
        FleetState.change(kind="live")
    with store.use(world), SandboxServer() as server, FakeModel() as model:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        live = {"VAST_API_KEY": KEY, "VAST_URL": server.url, "DEMAND_URL": server.queue_url}
        live |= {"LLM_MODEL": "scripted", "OPENAI_BASE_URL": model.url}
        queues = {pools.variable("DEMAND_URL", name): server.url + wire.queue_path(name) for name in world.other_queues}
        with override_settings(SANDBOX=False, POOL_QUEUES=queues, **live):
            yield Account(world, model, live, queues)
        server.shutdown()


def client_and_pages() -> tuple[Any, dict[str, str]]:
    """An admin's browser, which has an API token too, and an address for each route that shows a page."""
    from django.contrib.auth.models import User
    from django.test import Client

    from fleetwarden.access import tokens
    from tests.scale.fleet import pages

    client = Client(headers={"Host": "localhost", "Authorization": f"Bearer {tokens.create('scale', 'admin', 'ann')}"})
    client.force_login(User.objects.create_superuser("ann"), "django.contrib.auth.backends.ModelBackend")
    answers = {route: (url, client.get(url).status_code) for route, url in pages().items()}
    missing = [f"{url} ({status})" for url, status in answers.values() if status not in (200, 301, 302, 403, 405)]
    if missing:
        print("Left out, because a GET shows no page:", ", ".join(missing), file=sys.stderr)
    return client, {route: url for route, (url, status) in answers.items() if status == 200}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new DATA_DIR")
    parser.add_argument("--share", type=float, default=1, help="of the full history (default: 1)")
    parser.add_argument("--instances", type=int, default=INSTANCES, help=f"live ones (default: {INSTANCES})")
    parser.add_argument("--pools", type=int, default=1, help="that share the instances (default: 1)")
    parser.add_argument("--database-url", default="", help="an empty PostgreSQL database, instead of SQLite")
    options = parser.parse_args()
    if options.folder.exists():
        sys.exit(f"{options.folder} exists. Name a new folder.")
    set_up(options.folder, options.database_url)
    from django.db import connection

    if connection.introspection.table_names():
        sys.exit("The database isn't empty.")
    seed(options.share, options.instances, options.pools)
    if connection.vendor == "postgresql":
        connection.cursor().execute("ANALYZE")  # as autovacuum would have, over the years
    print(f"Seeded. To look at it: DATA_DIR={options.folder} ./run serve")


if __name__ == "__main__":
    main()
