"""The installation's one world, which every process shares through a locked file in DATA_DIR."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

from django.conf import settings
from pydantic import TypeAdapter, ValidationError

from fleet import clock
from fleet.errors import FleetError
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.world import World

FILE_NAME = "sandbox-world.json"
CHARGES_KEPT = timedelta(days=32)  # a restore reads the calendar month's

_in_memory: World | None = None
_in_memory_lock = threading.RLock()


def new_world(start: datetime) -> World:
    """What a new installation gets: a daily cycle that takes from two to about ten workers."""
    world = World(
        1,
        start,
        conditions=Conditions(patience_hours=6),  # or a week away would leave a week's backlog
        arrivals=Shape("daily", 300),
        new_pools_arrivals=Shape("bursty", 200),
        first_instance_id=int(start.timestamp()) // 10,  # a database may remember an earlier world's ids
    )
    world.add_jobs(150)
    return world


@contextmanager
def opened() -> Iterator[World]:
    """The world at the clock's time. Other callers wait meanwhile, so make no call to the sandbox inside the block."""
    world = _in_memory
    if world is not None:
        with _in_memory_lock:
            world.advance(clock.now())
            yield world
        return
    with _locked():
        world = _read()
        world.advance(clock.now())
        yield world
        _write(world)


@contextmanager
def use(world: World) -> Iterator[World]:
    """Puts a world in the file's place, for this whole process."""
    global _in_memory
    previous = _in_memory
    _in_memory = world
    try:
        yield world
    finally:
        _in_memory = previous


def save(world: World) -> None:
    """Makes this the installation's world."""
    with _locked():
        _write(world)


def set_download(gb: float) -> None:
    """The workers of the installation's world, or of its rehearsal's, download what its Policy says.

    A world put in the file's place keeps its own conditions, and a damaged file must not hold up a change of Policy.
    """
    if _in_memory is None and (settings.SANDBOX or path().exists()):
        with suppress(FleetError), opened() as world:
            world.conditions = replace(world.conditions, download_gb=gb)


def path() -> Path:
    return Path(settings.DATA_DIR) / FILE_NAME


@contextmanager
def _locked() -> Iterator[None]:
    # The kernel frees the lock when its holder dies, however it dies.
    with open(path().with_suffix(".lock"), "ab", opener=_private) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _read() -> World:
    try:
        return _format().validate_json(path().read_bytes())
    except FileNotFoundError:
        return new_world(clock.now())
    except ValidationError:
        raise FleetError(f"The sandbox's world in {path()} is damaged. Delete the file to start a new one.") from None


def _write(world: World) -> None:
    world.forget_instances(older_than=CHARGES_KEPT)
    draft = path().with_suffix(".new")
    with open(draft, "wb", opener=_private) as file:
        file.write(_format().dump_json(world))
    draft.replace(path())


def _private(name: str, flags: int) -> int:
    """The world holds the environment of the workers that were rented in it."""
    return os.open(name, flags, 0o600)


@cache
def _format() -> TypeAdapter[World]:
    return TypeAdapter(World)
