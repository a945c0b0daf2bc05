"""The search for the number of workers on a GPU, in closed loop with the simulated world."""

import json
from dataclasses import replace
from functools import partial
from io import StringIO

import pytest
from django.core.management import call_command

from fleet.backtest import engine
from fleet.backtest.scenario import Scenario
from fleet.core.values.policy import PolicyValues
from fleet.sandbox.arrivals import Series, Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.instance import State
from fleet.sandbox.jobs import JobShape
from fleet.sandbox.world import World
from fleetwarden.backtests import orders, running
from fleetwarden.models import Backtest
from tests.conftest import START
from tests.fixtures.forms import send

PLAIN = PolicyValues(min_ram_gb=16, min_vram_gb=8, min_cpu_cores=4, min_cuda=12)
SEARCHING = replace(PLAIN, vram_per_worker_gb=5)
LIGHT = JobShape(gpu_share=0.4, vram_gb=5)
DAILY = Shape("daily", 500)


def replayed(job, policy, arrivals=DAILY, hours=36, **conditions):
    conditions = Conditions(job=job, ram_sets_speed=False, bad_share=0, **conditions)
    days = Scenario(partial(World, 1, START, conditions=conditions, arrivals=arrivals), hours, policy)
    world = days.new_world()
    fleet = engine.Engine(world, policy)
    for _ in days.ticks(world):
        fleet.tick()
    return world, fleet.snapshot


@pytest.fixture(scope="module")
def usd_per_job_alone():
    world, _ = replayed(LIGHT, PLAIN)
    assert {instance.workers_per_gpu for instance in world.books.instances} == {1}
    return world.books.usd_per_job


@pytest.mark.parametrize(("share", "most"), [(0.4, 0.6), (1.0, 1.08)])
def test_the_search_saves_where_jobs_leave_the_gpu_idle_and_costs_little_elsewhere(usd_per_job_alone, share, most):
    world, _ = replayed(replace(LIGHT, gpu_share=share), SEARCHING)
    assert world.books.usd_per_job <= most * usd_per_job_alone
    assert world.books.on_time_share(120) >= 0.95 and not world.queue.failed


def test_a_memory_figure_that_is_too_low_costs_few_jobs_and_no_machine():
    world, snapshot = replayed(replace(LIGHT, vram_gb=9), replace(SEARCHING, min_vram_gb=15))
    assert 0 < world.queue.failed < 0.01 * world.queue.completed
    assert not snapshot.bans and not any(record.failures for record in snapshot.machines.values())
    assert max(worker.workers_per_gpu for worker in snapshot.workers) > 1


def test_long_jobs_get_a_slot_each_and_not_a_gpu():
    policy = replace(PLAIN, workers_per_gpu=3, min_vram_gb=15, expected_jobs_per_hour=0.25, max_gpus_per_instance=1)
    world, _ = replayed(LIGHT, policy, Series((0, 6)), 3, gpu_jobs_per_hour=0.25, surprises=False)
    assert len(world.books.instances) == 2 and world.demand().running + world.queue.completed == 6


@pytest.mark.parametrize(("workers", "share", "gain"), [(2, 0.4, 1.92), (3, 0.4, 2.31), (3, 1.0, 0.93)])
def test_simulated_workers_gain_what_the_gpus_time_allows_less_the_loss(workers, share, gain):
    world = World(1, START, conditions=Conditions(job=replace(LIGHT, gpu_share=share), bad_share=0))
    quote = next(quote for quote in world.search(PLAIN) if quote.host.gpu_ram_gb > 15)
    world.force(world.create(quote.id, "one", environment={"FLEET_WORKERS_PER_GPU": str(workers)}), State.WORKING)
    world.add_jobs(5000)
    world.advance(world.at(3 * 3600))
    assert world.queue.completed / 3 / world.true_rate(quote.host) == pytest.approx(gain, rel=0.03)


def test_the_backtest_takes_the_jobs_shape_and_says_that_it_is_assumed(db, tmp_path):
    said = StringIO()
    options = ["--days", "0.25", "--set", "workers_per_gpu=2", "--gpu-share", "0.4", "--job-vram-gb", "5"]
    call_command("backtest", *options, "--out", str(tmp_path), stdout=said, verbosity=0)
    assert "assumed to hold the GPU for 40% of its time" in " ".join(said.getvalue().split())
    assert json.loads(next(tmp_path.glob("*.json")).read_text())["market"]["job_vram_gb"] == 5


def test_the_sandbox_takes_the_jobs_shape(world):
    said = StringIO()
    call_command("sandbox", "--gpu-share", "0.4", "--job-vram-gb", "5", stdout=said)
    assert world.conditions.job == LIGHT and "40%" in said.getvalue()


def test_the_backtests_page_takes_the_jobs_shape(as_operator, clock, monkeypatch):
    monkeypatch.setattr(running, "_attend", lambda backtest: None)
    send(
        as_operator,
        as_operator.get("/admin/backtest/"),
        source="shape",
        gpu_share="0.4",
        changes="vram_per_worker_gb=5",
    )
    assert orders.request_of(Backtest.objects.get().order).setup().job == LIGHT
