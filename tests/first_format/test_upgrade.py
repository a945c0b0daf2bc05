"""Every migration is tried on a database that the first version wrote, and the product must then work on it."""

import gzip
import json
import sqlite3
from contextlib import closing
from datetime import date, timedelta

import pytest
from django.apps import apps
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.forms import model_to_dict

from agent.models import WakeUp
from agent.run import service
from agent.triggers import feedback, occasions
from conversation import search
from conversation.models import Message
from fleet import clock as fleet_clock
from fleet.core.values.demand import Demand
from fleet.core.values.market import Hardware, Quote
from fleet.core.values.records import LaunchHealth, Rollout, WatchNotes
from fleet.core.values.spend import Spend, spent_today
from fleet.core.values.trend import Trend
from fleet.core.values.worker import Tally
from fleet.errors import FleetError
from fleet.ledger.actors import person
from fleet.models import (
    Action,
    Approval,
    Change,
    FleetState,
    HardwareClass,
    Instance,
    Machine,
    Policy,
    Rule,
    columns,
    formats,
)
from fleet.models.history import CostDay
from fleet.operations import decisions
from fleet.sandbox import store
from fleet.store import costs, snapshots
from fleet.watch import watch
from fleetwarden.access import tokens
from fleetwarden.cli import OUR_APPS
from tests import site_map
from tests.first_format import mid_flight, second_release
from tests.first_format.make import DATABASE, WORLD
from tests.story import live_settings

MODELS = [model for app in OUR_APPS for model in apps.get_app_config(app).get_models()]


@pytest.fixture
def first(request, tmp_path):
    (tmp_path / "first.sqlite3").write_bytes(gzip.decompress(getattr(request, "param", DATABASE).read_bytes()))
    with closing(sqlite3.connect(tmp_path / "first.sqlite3")) as database:
        yield database


@pytest.fixture
def upgraded(first, transactional_db):
    connection.ensure_connection()
    if connection.vendor == "postgresql":
        copy_to_postgresql(first)
        call_command("migrate", verbosity=0)
        yield
        return
    with closing(sqlite3.connect(":memory:")) as before:
        connection.connection.backup(before)
        try:
            first.backup(connection.connection)
            call_command("migrate", verbosity=0)
            yield
        finally:
            before.backup(connection.connection)


def copy_to_postgresql(first):
    """Takes our tables back to the migrations that the file has had, and fills them from it."""
    applied = first.execute("SELECT app, name FROM django_migrations ORDER BY id").fetchall()
    latest = {app: name for app, name in applied if app in OUR_APPS}
    call_command("flush", interactive=False, inhibit_post_migrate=True)
    executor, targets = MigrationExecutor(connection), list(latest.items())
    executor.migrate(targets)
    state = executor.loader.project_state(targets)
    models = [model for app in latest for model in state.apps.get_app_config(app).get_models()]
    with transaction.atomic(), connection.cursor() as cursor:
        for table in (model._meta.db_table for model in models):
            rows = first.execute(f"SELECT * FROM {table}")
            names = [f'"{name}"' for name, *_ in rows.description]
            insert = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join(['%s'] * len(names))})"
            for row in rows:  # as text, which PostgreSQL reads as each column's type
                cursor.execute(insert, [None if cell is None else str(cell) for cell in row])
        for reset in connection.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(reset)


def test_it_opens_whole_and_goes_on_working(first, upgraded, settings, model, sandbox_server, client_as):
    tables = {name for (name,) in first.execute("SELECT name FROM sqlite_master")}
    for kind in MODELS:
        rows = [model_to_dict(row) for row in kind.objects.all()]
        if (table := kind._meta.db_table) in tables:
            assert len(rows) == first.execute(f"SELECT count(*) FROM {table}").fetchone()[0] > 0, table

    for name, value in live_settings(sandbox_server).items():
        setattr(settings, name, value)
    store.path().write_bytes(gzip.decompress(WORLD.read_bytes()))
    before, working = FleetState.current(), set(Instance.objects.live().values_list("label", "phase"))
    with fleet_clock.use(fleet_clock.SimulatedClock(before.watched_at)) as clock:
        admin = client_as("admin")
        admin.defaults["HTTP_AUTHORIZATION"] = f"Bearer {tokens.create('upgrade', 'viewer', 'admin')}"
        for url in site_map.addresses().values():
            assert admin.get(url).status_code < 500, url

        clock.advance(minutes=5)
        assert watch()
        after = FleetState.current()
        assert after.total_usd > before.total_usd and not (after.vast_error or after.demand_error)
        assert set(Instance.objects.live().values_list("label", "phase")) == working

        sent = feedback.send("Is Norway still avoided?", "operator")
        assert service.run_agent().ending in ("answered", "held", "overruled")
        assert "Do we need more?" in str(model.requests)
    # "avoiding" is found only by the full-text index, whose triggers a migration can lose.
    assert {sent} < set(search.search("avoiding Norway"))


JSON_COLUMNS = {
    "fleet_fleetstate": {
        "trend": Trend,
        "spend": Spend,
        "health": LaunchHealth,
        "notes": WatchNotes,
        "rollout": Rollout,
        "demand": Demand,
    },
    "fleet_instance": {"tally": Tally},
    "fleet_action": {"offered": Quote},
}


def lost(stored, read, path=""):
    """The places at which a value that was stored didn't come back."""
    if isinstance(stored, dict) and isinstance(read, dict):
        return [place for key in stored for place in lost(stored[key], read.get(key, ...), f"{path}.{key}")]
    if isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        return [place for one, other in zip(stored, read, strict=True) for place in lost(one, other, path)]
    return [] if stored == read else [path]


@pytest.mark.parametrize(
    "first", [DATABASE, mid_flight.DATABASE, second_release.DATABASE], indirect=True, ids=["quiet", "mid-flight", "2"]
)
def test_every_value_in_its_json_is_read(first):
    """Renaming a field fails here, until `formats.UPGRADES` carries its value over."""
    for table, kinds in JSON_COLUMNS.items():
        for column, kind in kinds.items():
            for (text,) in first.execute(f"SELECT {column} FROM {table} WHERE {column} <> 'null'"):
                stored = json.loads(text)
                read = columns.to_json(columns.from_stored(kind, stored))
                assert lost(formats.upgraded(kind, stored), read, column) == []
                assert read["format"] == formats.FORMAT


def test_an_upgrade_is_applied_to_older_formats_only(monkeypatch):
    monkeypatch.setitem(formats.UPGRADES, ("Spend", 1), lambda old: {"slots": old["quarters"]})
    upgraded = columns.from_stored(Spend, {"quarters": [1.5]})
    assert upgraded.slots == (1.5,) and columns.from_stored(Spend, columns.to_json(upgraded)) == upgraded
    with pytest.raises(FleetError, match="later release"):
        columns.from_stored(Spend, {"format": formats.FORMAT + 1})


@pytest.mark.parametrize("first", [mid_flight.DATABASE], indirect=True, ids=["mid-flight"])
def test_a_fleet_in_mid_flight_carries_on(upgraded, settings, sandbox_server):
    for name, value in live_settings(sandbox_server).items():
        setattr(settings, name, value)
    store.path().write_bytes(gzip.decompress(mid_flight.WORLD.read_bytes()))
    with fleet_clock.use(fleet_clock.SimulatedClock(FleetState.current().watched_at)) as clock:
        before = snapshots.load()
        assert [w.phase for w in before.workers] == ["working", "working", "draining", "warming", "requested"]
        assert spent_today(before.spend, clock.now()) == pytest.approx(6.71, abs=0.01)
        assert before.policy.max_usd_per_day == 8.39 and before.rollout and before.trend.arrivals_per_hour > 0
        assert [str(rule) for rule in Rule.objects.all()] == [
            "Rent nothing with RTX 3090",
            "Rent nothing in Norway (NO)",
        ]

        for _ in range(24):
            clock.advance(minutes=10)
            service.run_agent()

        with store.opened() as world:
            # The launch in doubt was found and not made twice, and the day's spend still counts against its limit.
            assert len(world.instances) + len(world.destroyed) == 5
            assert world.spent_usd <= 8.39
        assert not Action.objects.filter(status__in=Action.OPEN).exists()
        assert Instance.objects.filter(instance_id=None).count() == 0
        assert Instance.objects.get(instance_id=before.workers[2].instance_id).phase == "gone"


@pytest.mark.parametrize("first", [second_release.DATABASE], indirect=True, ids=["2"])
def test_the_fleet_of_release_2_opens_whole_and_carries_on(first, upgraded, settings, sandbox_server):
    tables = {name for (name,) in first.execute("SELECT name FROM sqlite_master")}
    for kind in MODELS:
        if (table := kind._meta.db_table) in tables:
            assert kind.objects.count() == first.execute(f"SELECT count(*) FROM {table}").fetchone()[0], table

    for name, value in live_settings(sandbox_server).items():
        setattr(settings, name, value)
    store.path().write_bytes(gzip.decompress(second_release.WORLD.read_bytes()))
    with fleet_clock.use(fleet_clock.SimulatedClock(FleetState.current().watched_at)) as clock:
        before = snapshots.load()
        assert [w.phase for w in before.workers] == ["working", "working", "draining", "warming", "requested"]
        assert {w.version for w in before.workers} == {before.policy.worker_version}
        assert Policy.current().variables["CONFIG"] == '{"a": 1}' and Policy.current().variables["PRICE"] == "$5"

        for _ in range(4):
            clock.advance(minutes=5)
            assert watch()

        after = snapshots.load()
        staying = {w.label for w in before.workers if w.phase != "draining"}
        assert {w.label for w in after.workers} == staying and after.rollout is None
        assert not any(w.in_doubt or w.fault for w in after.workers)


@pytest.mark.parametrize("first", [second_release.DATABASE], indirect=True, ids=["2"])
def test_what_waited_at_the_upgrade_can_still_be_accepted(upgraded, settings, sandbox_server, client_as):
    for name, value in live_settings(sandbox_server).items():
        setattr(settings, name, value)
    store.path().write_bytes(gzip.decompress(second_release.WORLD.read_bytes()))
    with fleet_clock.use(fleet_clock.SimulatedClock(FleetState.current().watched_at)):
        waiting = list(Approval.objects.waiting())
        assert sorted(each.kind for each in waiting) == [
            "note_change",
            "operation",
            "rule",
            "rule",
            "rule_ending",
            "step",
        ]
        assert Message.objects.filter(refs__has_key="approvals").exists()
        assert {"rent", "release", "set_policy", "add_rule"} <= set(Change.objects.values_list("operation", flat=True))

        for each in waiting:
            decisions.accept(each.id, person("ann"))

        assert Policy.current().max_usd_per_day == 450 and not Rule.objects.filter(status="draft").exists()
        assert not Approval.objects.exclude(status="accepted").exists()


def test_a_trend_that_cannot_be_read_stops_no_watch(yard):
    yard.worker()
    FleetState.change(trend={"history": "garbled"})
    yard.set(max_instances=0)
    yard.wait(10)
    assert not Instance.objects.live().exists()


@pytest.mark.parametrize("first", [second_release.DATABASE], indirect=True, ids=["2"])
def test_stored_hardware_names_become_values(upgraded):
    classes = HardwareClass.objects.all()
    assert classes and all(row.hardware.name == row.name for row in classes)
    machines = Machine.objects.exclude(hardware_class="")
    assert machines and all(row.hardware_class.startswith(f"{row.gpu_name} / ") for row in machines)
    assert all(row.country and row.location.endswith(row.country) for row in machines)


def test_the_renamed_fields_of_format_2_are_carried_over():
    at = "2026-03-01T12:00:00Z"
    suspect = {"machine_id": 1, "version": "", "fault": "exited", "reason": "", "at": at}
    stored = {
        "format": 2,
        "strains": [{"limit": "day", "usd": 30.0, "until": at, "size": 2}],
        "suspects": [{**suspect, "hardware_class": "RTX 4090 / 256+ GB"}, {**suspect, "hardware_class": "odd"}],
    }
    notes = columns.from_stored(WatchNotes, stored)
    assert notes.cutbacks[0].size == 2
    assert [each.hardware for each in notes.suspects] == [Hardware("RTX 4090", 256), Hardware("odd", 0)]
    assert columns.from_stored(Trend, {"format": 2, "level": {"poor_looks": 3}}).snark_market.poor_looks == 3


@pytest.mark.parametrize("first", [DATABASE, second_release.DATABASE], indirect=True, ids=["1", "2"])
def test_its_costs_are_the_same_once_their_days_are_closed(first, upgraded):
    days = [date.fromisoformat(day) for (day,) in first.execute("SELECT day FROM fleet_costentry ORDER BY day")]
    working, jobs = first.execute("SELECT sum(working), sum(jobs) FROM fleet_costentry").fetchone()
    before = costs.by_day(days[0], days[-1])
    costs.close_days(days[-1] + timedelta(days=2))

    assert set(CostDay.objects.values_list("day", "pool")) == {(day, "default") for day in days}
    assert costs.by_day(days[0], days[-1]) == before
    total = costs.totals(days[0], days[-1])
    assert (float(total.working), total.jobs) == (pytest.approx(working), jobs)


@pytest.fixture
def waits_for_a_figure(first):
    first.execute(
        """INSERT INTO agent_wakeup ("when", about, digest, author, created_at, status, cancelled_by, cron, zone,
        figure, comparison, value, armed, news)
        VALUES ('when pending < 100', 'Nearly done', 0, 'ann', '2026-03-01 12:00:00',
        'active', '', '', '', 'pending', '<', 100, 0, '')"""
    )
    first.commit()


@pytest.mark.parametrize("first", [second_release.DATABASE], indirect=True, ids=["2"])
def test_its_wake_ups_mean_what_they_meant(waits_for_a_figure, upgraded):
    figure = WakeUp.objects.active().get(about="Nearly done")
    digest = WakeUp.objects.active().get(when__startswith="daily", digest=True)
    for stored in WakeUp.objects.active():
        fresh = occasions.read(stored.when, "UTC", stored.created_at)
        for name in ("conditions", "waits", "days", "times", "next_at"):
            assert getattr(stored, name) == getattr(fresh, name)
    assert figure.waits and not figure.armed and digest.repeats
