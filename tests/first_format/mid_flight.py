"""Makes a database in mid-flight. It was run once, on release 1: `python -m tests.first_format.mid_flight`."""

import gzip
import threading
from pathlib import Path

from benchmarks.sandboxed import set_up
from tests.first_format.make import START

DATABASE = Path(__file__).with_name("mid-flight.sqlite3.gz")
WORLD = Path(__file__).with_name("mid-flight-world.json.gz")


def fly(world, time):
    """Leaves workers that work, boot and drain, a create in doubt, and most of the day's budget spent."""
    from fleet.actors import person
    from fleet.core.steps import StepKind

    from fleet import offers, operations, policy, rules
    from fleet.models import FleetState, Instance, Rule
    from fleet.sandbox.faults import ApiFault
    from fleet.watch import watch

    def rent():
        offers.refresh()
        return operations.rent(next(o.quote.id for o in offers.ranked() if not o.excluded), person("operator"))

    policy.change({"mode": "auto", "image": "example/prover:1", "max_usd_per_day": 400}, "admin")
    rules.add(Rule(kind="avoid", country="NO"), person("operator"))
    rules.add(Rule(kind="avoid", gpu_name="RTX 3090"), person("operator"))
    watch()
    for _ in range(3):
        rent()
    for _ in range(60):
        world.add_jobs(80)
        time.advance(minutes=10)
        watch()
    rent()
    time.advance(minutes=5)
    policy.change({"image": "example/prover:2"}, "admin")
    operations.start_rollout()
    watch()
    operations.act_on(Instance.objects.filter(phase="working").first(), StepKind.RELEASE, person("operator"))
    world.inject(ApiFault.CREATE_502, 1)
    rent()
    policy.change({"max_usd_per_day": round(float(FleetState.current().total_usd) / 0.8, 2)}, "admin")


def main():
    set_up()
    from django.db import connection
    from django.test import override_settings

    from fleet import clock
    from fleet.sandbox import store
    from fleet.sandbox.conditions import Conditions
    from fleet.sandbox.server import SandboxServer
    from fleet.sandbox.world import World
    from tests.story import live_settings

    world = World(1, START, conditions=Conditions(bad_share=0, surprises=False))
    with clock.use(clock.SimulatedClock(START)) as time, store.use(world), SandboxServer() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with override_settings(**live_settings(server)):
            fly(world, time)
        server.shutdown()
    connection.cursor().execute("PRAGMA journal_mode=DELETE").execute("VACUUM")
    store.save(world)
    DATABASE.write_bytes(gzip.compress(Path(connection.settings_dict["NAME"]).read_bytes(), mtime=0))
    WORLD.write_bytes(gzip.compress(store.path().read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
