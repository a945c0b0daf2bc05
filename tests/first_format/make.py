"""Makes the database of the first format by running the product: `python -m tests.first_format.make`.

It stands for what the first release left on people's disks, so it is never made again after that release.
"""

import gzip
import threading
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.sandboxed import set_up

DATABASE = Path(__file__).with_name("live.sqlite3.gz")
WORLD = Path(__file__).with_name("sandbox-world.json.gz")  # the account and the queue that go with it
START = datetime(2026, 3, 1, 9, tzinfo=UTC)


def main():
    set_up()
    from django.apps import apps
    from django.db import connection
    from django.test import override_settings

    from fleet import clock
    from fleet.sandbox import store
    from fleet.sandbox.conditions import Conditions
    from fleet.sandbox.server import SandboxServer
    from fleet.sandbox.world import World
    from fleetwarden.cli import OUR_APPS
    from tests.fixtures.model import FakeModel
    from tests.story import Story, live_settings

    world = World(1, START, conditions=Conditions(bad_share=0, surprises=False))
    with (
        clock.use(clock.SimulatedClock(START)) as time,
        store.use(world),
        SandboxServer() as server,
        FakeModel() as model,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with override_settings(**live_settings(server), LLM_MODEL="scripted", OPENAI_BASE_URL=model.url):
            Story(world, time, model, environment="PROVER_THREADS=8").tell()
        server.shutdown()
    empty = [each for app in OUR_APPS for each in apps.get_app_config(app).get_models() if not each.objects.exists()]
    assert not empty, f"The story leaves no rows of {empty}."
    connection.cursor().execute("PRAGMA journal_mode=DELETE").execute("VACUUM")
    store.save(world)
    DATABASE.write_bytes(gzip.compress(Path(connection.settings_dict["NAME"]).read_bytes(), mtime=0))
    WORLD.write_bytes(gzip.compress(store.path().read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
