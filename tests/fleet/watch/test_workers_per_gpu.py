"""Several workers on a GPU, through the real watch, ledger and database."""

from dataclasses import replace

import pytest

from fleet import pools, store
from fleet.controls import policy
from fleet.controls import pools as pool_controls
from fleet.errors import FleetError
from fleet.models import Instance, Machine, Policy
from fleet.reports import query
from fleet.reports.tables import TABLES
from fleet.sandbox.jobs import JobShape
from fleet.vast import rows

SMALL_JOBS = {"min_ram_gb": 16, "min_vram_gb": 15, "min_cpu_cores": 4, "max_gpus_per_instance": 1}
LIGHT = JobShape(gpu_share=0.4, vram_gb=5)


@pytest.fixture
def yard(yard):
    yard.set(**SMALL_JOBS)
    yard.world.reshape_jobs(LIGHT)
    yard.world.add_jobs(2000)
    return yard


def sent(yard, instance):
    return yard.world.instances[instance.instance_id].environment["FLEET_WORKERS_PER_GPU"]


def test_an_instance_keeps_the_number_that_it_was_launched_with(yard, client_as, api):
    yard.set(workers_per_gpu=3)
    three = yard.worker()
    yard.set(workers_per_gpu=2)
    two = yard.worker()
    yard.wait(15)

    assert (sent(yard, three), sent(yard, two)) == ("3", "2")
    assert three.version == two.version and Instance.objects.get(id=three.id).running == 3
    found = query.run(TABLES["instances"], columns="instance workers_per_gpu slots").rows
    assert sorted((row["workers_per_gpu"], row["slots"]) for row in found) == [(2, 2), (3, 3)]
    assert {row["workers_per_gpu"] for row in query.run(TABLES["offers"], columns="workers_per_gpu").rows} == {2}
    assert dict(Machine.objects.get(id=three.machine_id).record.shared_hours).keys() == {3}
    viewer = client_as("viewer")
    assert api.get(f"/instances/{three.id}")["workers_per_gpu"] == 3
    assert "3 in hand, with room for 3" in viewer.get(f"/admin/fleet/instance/{three.id}/change/").text
    assert "2 workers per GPU" in viewer.get("/admin/fleet/offer/").text
    assert 'fleetwarden_slots{phase="working"} 5.0' in api.client.get("/metrics").text


def test_each_pool_has_its_own_number(yard):
    pool_controls.add("render", {**SMALL_JOBS, "image": "render:1", "workers_per_gpu": 2}, "ann")
    yard.wait(1)
    with pools.use("render"):
        assert sent(yard, yard.rent().instance) == "2"
    assert sent(yard, yard.rent().instance) == "1"


@pytest.mark.parametrize("preset", ["curio", "cuzk"])
def test_curio_ignores_both_fields(preset):
    values = Policy(preset=preset, workers_per_gpu=3, vram_per_worker_gb=5).values
    assert (values.workers_per_gpu, values.vram_per_worker_gb, values.shares_gpus) == (1, None, False)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"workers_per_gpu": 0}, "1"),
        ({"workers_per_gpu": 17}, "16"),
        ({"vram_per_worker_gb": 0}, "0.1"),
        ({"environment": "FLEET_WORKERS_PER_GPU=3"}, "set workers_per_gpu"),
        ({"environment": "FLEET_SLOTS=1", "vram_per_worker_gb": 5}, "FLEET_SLOTS already fixes"),
    ],
)
def test_a_number_that_could_not_be_kept_is_refused(db, values, cause):
    with pytest.raises(FleetError, match=cause):
        policy.change(values, "ann")


def test_idle_gpus_bring_the_suggestion_and_following_it_finds_a_faster_number(yard, client_as):
    yard.set(gpu_names="RTX 4090")
    yard.worker()
    yard.worker()
    yard.wait(45)
    assert "40%" in yard.alerts()["workers_per_gpu"].text

    yard.set(vram_per_worker_gb=5)
    yard.wait(1)
    trial = yard.worker()
    yard.wait(30)
    assert "workers_per_gpu" not in yard.alerts()
    assert int(sent(yard, trial)) == trial.workers_per_gpu == store.load().trend.slots.proven["RTX 4090"] > 1
    assert "Best workers per GPU" in client_as("viewer").get("/admin/fleet/hardwareclass/").text


def test_jobs_that_need_more_memory_than_policy_says_lower_the_number(yard):
    yard.set(vram_per_worker_gb=5, gpu_names="RTX 4090")
    yard.world.reshape_jobs(replace(LIGHT, vram_gb=11))
    yard.worker()
    yard.wait(5)
    trial = yard.worker()
    yard.wait(8, every=1)

    trial.refresh_from_db()
    assert (trial.phase, trial.fault) == ("gone", "crowded") and yard.world.queue.failed <= 10
    assert not Machine.objects.exclude(ban_reason="", failures=0).exists()
    assert "vram_per_worker_gb" in yard.alerts()["workers_per_gpu"].text
    assert yard.rent().instance.workers_per_gpu < trial.workers_per_gpu


@pytest.mark.parametrize(("listed", "use"), [(40.0, 0.4), (0.4, 0.4), (1, 1), (None, None), (-3, None), ("x", None)])
def test_gpu_use_is_read_as_percent_or_as_a_fraction(listed, use):
    assert rows.rental({"id": 1, "gpu_util": listed}).gpu_use == use
