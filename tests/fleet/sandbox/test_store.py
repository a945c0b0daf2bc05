import io
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.core.management import call_command

from fleet.errors import FleetError
from fleet.sandbox import store
from fleet.sandbox.faults import ApiFault
from fleet.vast.errors import VastError


def in_a_process(task):
    process = multiprocessing.get_context("fork").Process(target=task)
    process.start()
    return process


def count_calls():
    for _ in range(15):
        with store.opened() as world:
            world.count_call("test")


def test_a_world_read_from_its_file_goes_on_as_in_memory(clock):
    remembered = store.new_world(clock.now())
    for hour in range(12):
        with store.opened() as stored:
            remembered.advance(clock.now())
            for world in (stored, remembered):
                world.create(world.search()[0].id, f"w{hour}", environment={"A": "1"})
                if hour % 3 == 2:
                    world.destroy(min(world.instances))
        clock.advance(minutes=41, seconds=0.3)
    assert stored == remembered and stored.books.jobs_done > 500


def test_processes_and_threads_lose_no_change(clock):
    processes = [in_a_process(count_calls) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        for _ in range(2):
            pool.submit(count_calls)
    for process in processes:
        process.join()
    with store.opened() as world:
        assert world.calls == {"test": 75}


def test_a_process_killed_while_saving_leaves_the_last_world_and_no_lock(clock):
    def die_while_saving():
        Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        count_calls()

    count_calls()
    (process := in_a_process(die_while_saving)).join()
    with store.opened() as world:
        assert (process.exitcode, world.calls) == (-signal.SIGKILL, {"test": 15})


def test_the_file_stays_small_and_private_over_months(clock):
    sizes = []
    for _ in range(25):
        with store.opened() as world:
            for instance_id in list(world.instances):
                world.destroy(instance_id)
            world.create(world.search()[0].id, "w", start_script="x" * 10_000)
        clock.advance(days=3)
        sizes.append(store.path().stat().st_size)
    assert max(sizes) < 120_000
    assert len(world.destroyed) <= 11 and world.books.spent() > sum(world.books.by_category().values())
    assert store.path().stat().st_mode & 0o777 == 0o600


def test_a_damaged_file_is_named_and_left_alone(clock):
    store.path().write_text("{")
    with pytest.raises(FleetError, match="Delete the file"), store.opened():
        pass
    assert store.path().read_text() == "{"


def test_a_world_in_use_leaves_no_file(world, vast):
    vast.rentals()
    assert not store.path().exists()


def test_the_command_stages_faults_and_bursts_for_other_processes(clock, vast, source):
    before, out = source.read().pending, io.StringIO()
    call_command("sandbox", "--add-jobs", "500", "--inject", ApiFault.LIST_410.value, stdout=out)
    assert source.read().pending == before + 500
    assert "Faults: list_410." in out.getvalue()
    with pytest.raises(VastError, match="410"):
        vast.rentals()
    call_command("sandbox", "--clear", stdout=out)
    assert vast.rentals() == ()


def test_the_command_names_a_port_in_use(sandbox_server):
    with pytest.raises(FleetError, match="Choose another with --port"):
        call_command("sandbox", "--port", str(sandbox_server.server_port))
