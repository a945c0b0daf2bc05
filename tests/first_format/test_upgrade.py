"""Every migration is tried on a database that the first version wrote, and the product must then work on it."""

import gzip
import sqlite3
from contextlib import closing

import pytest
from django.apps import apps
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.forms import model_to_dict

from agent.run import service
from agent.triggers import feedback
from conversation import search
from fleet import clock as fleet_clock
from fleet.models import FleetState, Instance
from fleet.sandbox import store
from fleet.watch import watch
from fleetwarden.access import tokens
from fleetwarden.cli import OUR_APPS
from tests import site_map
from tests.first_format.make import DATABASE, WORLD
from tests.story import live_settings

MODELS = [model for app in OUR_APPS for model in apps.get_app_config(app).get_models()]


@pytest.fixture
def first(tmp_path):
    (tmp_path / "first.sqlite3").write_bytes(gzip.decompress(DATABASE.read_bytes()))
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
        assert "Do we need more?" in str(model.requests[-1])
    # "avoiding" is found only by the full-text index, whose triggers a migration can lose.
    assert {sent} < set(search.search("avoiding Norway"))
