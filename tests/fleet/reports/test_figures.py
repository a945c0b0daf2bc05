from datetime import timedelta

import pytest

from fleet.models import CostEntry, Instance, Sample
from fleet.reports.figures import Figures
from fleet.reports.status import status
from fleet.sandbox.faults import ApiFault
from tests.fixtures.fleet import Yard


def lately(yard):
    today = yard.clock.now().date()
    return Figures(today - timedelta(days=2), today)


def test_jobs_are_counted_on_time_or_late_on_the_day_that_they_start(yard):
    yard.wait(11 * 60, every=330)
    yard.worker()
    yard.world.add_jobs(20)
    yard.wait(55)
    punctual = yard.world.books.jobs_done
    yard.wait(10)
    yard.set(max_wait_minutes=20)
    yard.world.add_jobs(60)
    yard.wait(100)

    figures = lately(yard)
    yesterday, today = figures.days
    assert (punctual, yard.world.books.jobs_done) == (20, 80)
    assert (yesterday.jobs, yesterday.jobs_on_time, yesterday.jobs_late, yesterday.on_time_share) == (20, 20, 0, 1)
    assert today.jobs == today.jobs_on_time + today.jobs_late == 60
    assert today.jobs_on_time == pytest.approx(Instance.objects.get().jobs_per_hour * 20 / 60, abs=8)
    assert figures.total.on_time_share == pytest.approx((20 + today.jobs_on_time) / 80)
    assert figures.total.usd == pytest.approx(yesterday.usd + today.usd)
    assert figures.total.usd_per_job == pytest.approx(figures.total.usd / 80)


def test_a_day_without_readings_is_unknown_and_one_with_a_gap_says_so(yard):
    yard.wait(11 * 60 + 58, every=360)
    yard.wait(62, every=31)
    today = yard.clock.now().date()
    assert lately(yard).day(today).unread_minutes == 0

    yard.world.inject(ApiFault.DEMAND_DOWN)
    yard.wait(90, every=30)
    figures = lately(yard)
    unread = figures.day(today - timedelta(days=2))
    assert figures.day(today).unread_minutes == pytest.approx(90, abs=2)
    assert (unread.jobs_on_time, unread.jobs_late, unread.on_time_share) == (None, None, None)


def test_jobs_that_nobody_counts_are_unknown(yard):
    yard.worker()
    CostEntry.objects.update(working=2, jobs=0)
    assert (lately(yard).total.jobs, lately(yard).total.usd_per_job) == (None, None)


def test_gpus_and_machines_add_up_to_the_total_with_the_dearest_first(yard):
    rented = [yard.worker() for _ in range(3)]
    for instance, name in zip(rented, ("RTX 4090", "A100", "RTX 4090"), strict=True):
        Instance.objects.filter(id=instance.id).update(gpu_name=name)
        CostEntry.objects.filter(instance=instance).update(working=instance.id % 7 + 10, jobs=100)

    figures = lately(yard)
    assert [(gpu.gpu_name, gpu.jobs) for gpu in figures.gpus] == [("RTX 4090", 200), ("A100", 100)]
    assert {machine.machine_id: machine.gpu_name for machine in figures.machines()}[rented[1].machine_id] == "A100"
    for parts in (figures.gpus, figures.machines()):
        assert sum(part.usd for part in parts) == pytest.approx(figures.total.usd)
    assert figures.machines(1)[0].usd == max(machine.usd for machine in figures.machines())


@pytest.mark.parametrize("queue_is_down", [False, True])
def test_the_time_before_the_first_watch_is_no_gap(db, world, clock, queue_is_down):
    assert (status().today.unread_minutes, clock.now().hour) == (0, 12)
    if queue_is_down:
        world.inject(ApiFault.DEMAND_DOWN)
    Yard(world, clock).wait(30, every=15)
    Sample.objects.all().delete()  # as time will do
    assert (status().today.unread_minutes, status().yesterday.unread_minutes) == (30 * queue_is_down, 0)
