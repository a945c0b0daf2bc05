"""Makes a database in mid-flight. It was run once, on release 2: `python -m tests.first_format.second_release`."""

import gzip
import threading
from pathlib import Path

from benchmarks.sandboxed import set_up
from tests.first_format.make import START

DATABASE = Path(__file__).with_name("release-2.sqlite3.gz")
WORLD = Path(__file__).with_name("release-2-world.json.gz")


def fly(world, time, model):
    """Leaves RQ workers that work, boot and drain, a bid, a create in doubt, and each kind of waiting click."""
    from agent.triggers import feedback, wakeups
    from fleet.account import offers
    from fleet.controls import operations, policy, rule_input, rules
    from fleet.core.values.steps import ActorKind, StepKind
    from fleet.ledger.actors import Actor, person
    from fleet.models import Instance, Rule
    from fleet.sandbox.faults import ApiFault
    from tests.story import Story

    def rent(as_bid=False):
        offers.refresh(force=True)
        best = next(o.quote for o in offers.ranked() if not o.excluded and o.quote.price.is_bid == as_bid)
        return operations.rent(best.id, person("operator"), may_bid=as_bid)

    environment = (
        'RQ_REDIS_URL=redis://:hunter2hunter2@redis.example.com/0\nCONFIG="{\\"a\\": 1}"\nPRICE=$5 # a comment'
    )
    story = Story(world, time, model, **policy.PRESETS["rq"], environment=environment).tell()
    policy.change({"mode": "auto", "max_instances": 9}, "admin")
    rent()
    rent()
    story.wait(90)
    policy.change({"use_bids": True}, "admin")
    rent(as_bid=True)
    policy.change({"use_bids": False}, "admin")
    story.wait(10)
    operations.act_on(Instance.objects.filter(phase="working").first(), StepKind.RELEASE, person("operator"))
    world.inject(ApiFault.CREATE_502, 1)
    rent()

    nightly = {"instances": "8", "days": "weekdays", "hours": "22:00-06:00", "zone": "Europe/Oslo"}
    rules.add(rule_input.unsaved("cap", nightly), person("operator"))
    rules.add(Rule(kind="cap", usd_per_day=380, reason="A draft."), Actor(kind=ActorKind.MODEL))
    rules.end(Rule.objects.get(usd_per_hour=19).id, Actor(kind=ActorKind.MODEL), "It is stale.")
    wakeups.add("daily 08:00", "", "operator", with_digest=True)
    policy.change({"mode": "approve"}, "admin")
    operations.act_on(Instance.objects.filter(phase="working").first(), StepKind.RELEASE, Actor(kind=ActorKind.PLANNER))
    feedback.send("Is all well?", "operator")


def main():
    set_up()
    from django.db import connection
    from django.test import override_settings

    from fleet import clock
    from fleet.sandbox import store
    from fleet.sandbox.conditions import Conditions
    from fleet.sandbox.server import SandboxServer
    from fleet.sandbox.world import World
    from tests.fixtures.model import FakeModel
    from tests.story import live_settings

    world = World(1, START, conditions=Conditions(bad_share=0, surprises=False))
    with (
        clock.use(clock.SimulatedClock(START)) as time,
        store.use(world),
        SandboxServer() as server,
        FakeModel() as model,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with override_settings(**live_settings(server), LLM_MODEL="scripted", OPENAI_BASE_URL=model.url):
            fly(world, time, model)
        server.shutdown()
    connection.cursor().execute("PRAGMA journal_mode=DELETE").execute("VACUUM")
    store.save(world)
    DATABASE.write_bytes(gzip.compress(Path(connection.settings_dict["NAME"]).read_bytes(), mtime=0))
    WORLD.write_bytes(gzip.compress(store.path().read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
