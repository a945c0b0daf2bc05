"""An episode that begins with an upgrade: release 1 left a fleet in mid-flight, with most of its day's budget spent."""

import gzip
import sqlite3
from contextlib import closing
from dataclasses import fields
from functools import cache

from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.db import connection
from pydantic import TypeAdapter

from fleet.models import FleetState
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.world import World
from tests.first_format import mid_flight
from tests.safety.auditor import Auditor
from tests.safety.in_service import InService


@cache
def _migrated():
    """It overwrites the database in use. Migrating takes seconds and always gives the same, so it is done once."""
    copy = sqlite3.connect(":memory:")
    copy.deserialize(gzip.decompress(mid_flight.DATABASE.read_bytes()))
    copy.backup(connection.connection)
    call_command("migrate", verbosity=0)
    FleetState.change(kind="sandbox")  # so that it needs no server
    connection.connection.backup(copy)
    return copy


class Upgraded(InService):
    """Only on SQLite, and outside any transaction."""

    def open(self):
        connection.ensure_connection()
        before = self.stack.enter_context(closing(sqlite3.connect(":memory:")))
        connection.connection.backup(before)
        self.stack.callback(ContentType.objects.clear_cache)
        self.stack.callback(before.backup, connection.connection)
        _migrated().backup(connection.connection)

        left = TypeAdapter(World).validate_json(gzip.decompress(mid_flight.WORLD.read_bytes()))
        world = Auditor(**{each.name: getattr(left, each.name) for each in fields(World)})
        world.arrivals = Shape("steady", self.pick([100, 300]))
        world.next_step = int(world.time // world.arrivals.step_seconds) + 1
        world.creates = {instance.label: 0 for instance in world.instances.values()}
        world.landmarks.add("began with an upgrade from release 1")
        self.enter(world)
        self.learn()
        world.excused, world.tied_at = [], -1e9
        self.step(self.a_watch, self.pick([1, 5, 20]))
