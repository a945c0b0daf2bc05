"""Makes a sandbox installation with 500 live instances and two years of history, to measure or to look at."""

import argparse
import os
import sys
from datetime import timedelta
from pathlib import Path

import django
from django.core.management import call_command

INSTANCES = 500
# The fleet's last watch is this long ago, which leaves a benchmark simulated time to spend.
HEAD_START = timedelta(hours=1)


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
