from datetime import timedelta

import pytest

from fleet.core import estimates
from fleet.core.planner import ranking
from fleet.core.values.market import Hardware
from fleet.core.values.records import Ban, TrackRecord
from tests.fleet.core.desk import Desk
from tests.fleet.core.scene import offer


def measured(rate, hours=20, launches=10):
    return TrackRecord(launches=launches, busy_gpu_hours=hours, busy_jobs=round(rate * hours))


def order(*offers, pending=300, desk=None, **records):
    desk = desk or Desk()
    desk.offers(*offers)
    desk.read(pending=pending)
    desk.change(**records)
    return desk.ranked()


def test_a_rate_comes_from_the_machine_then_its_class_then_the_policy():
    desk, host = Desk(expected_jobs_per_hour=50), offer(1).host
    assert estimates.host_rate(desk.snapshot, host) == 50
    desk.change(classes={host.hardware: measured(80)})
    assert estimates.host_rate(desk.snapshot, host) == pytest.approx(80, abs=2)
    desk.change(machines={1: measured(30)})
    assert estimates.host_rate(desk.snapshot, host) == pytest.approx(30, abs=1)


def test_one_slow_machine_does_not_condemn_its_class():
    desk = Desk()
    desk.change(classes={offer().host.hardware: measured(20, hours=100, launches=1)})
    assert estimates.host_rate(desk.snapshot, offer().host) >= 30


def test_an_expected_rate_that_is_far_off_gives_way_to_what_was_measured():
    desk = Desk(expected_jobs_per_hour=60)
    desk.change(classes={Hardware("Another GPU", 0): measured(6)})
    desk.flow(0, 0.25)
    assert estimates.host_rate(desk.snapshot, offer().host) < 15


def test_new_hardware_starts_from_what_its_gpu_model_did_elsewhere():
    desk = Desk()
    desk.change(classes={offer(cpu_ram_gb=512).host.hardware: measured(100)})
    desk.flow(0, 0.25)
    assert estimates.host_rate(desk.snapshot, offer().host) == pytest.approx(100, abs=5)
    assert estimates.host_rate(desk.snapshot, offer(gpu_name="L40S").host) < 70


@pytest.mark.parametrize("ram_gb", [32, 224])
def test_a_gpu_model_is_not_judged_by_machines_short_of_ram(ram_gb):
    desk = Desk()
    desk.change(classes={offer(cpu_ram_gb=ram_gb).host.hardware: measured(40)})
    desk.flow(0, 0.25)
    assert estimates.host_rate(desk.snapshot, offer().host) == pytest.approx(66)


def test_gpus_that_share_the_ram_of_one_are_no_bargain_until_they_prove_it():
    offers = offer(1, 0.45, num_gpus=2, cpu_ram_gb=256), offer(2, 0.30)
    assert order(*offers) == [2, 1]
    assert order(*offers, classes={offers[0].host.hardware: measured(60)}) == [1, 2]
    assert order(*offers, desk=Desk(min_ram_gb=16)) == [1, 2]


def test_an_idle_worker_is_not_a_slow_one():
    desk = Desk()
    desk.put(desk.working(), jobs=3, busy_hours=0.0, busy_jobs=0, spent_usd=30.0)
    assert estimates.worker_rate(desk.snapshot, desk.snapshot.workers[0]) == 60


def test_a_fast_machine_beats_a_cheaper_one():
    assert order(offer(1, 0.30), offer(2, 0.40), machines={2: measured(100)}) == [2, 1]


@pytest.mark.parametrize("drawback", [{"disk": 0.05}, {"per_gb": 0.01}, {"download_mbps": 500}, {"reliability": 0.9}])
def test_each_hidden_cost_counts_against_an_offer(drawback):
    assert order(offer(1, 0.30, **drawback), offer(2, 0.305)) == [2, 1]


def test_a_machine_that_failed_or_booted_slowly_ranks_lower():
    for record in (TrackRecord(launches=2, failures=2), TrackRecord(launches=2, boots=2, boot_minutes=160)):
        assert order(offer(1, 0.30), offer(2, 0.31), machines={1: record}) == [2, 1]


def test_a_long_stay_makes_up_for_a_dear_download():
    offers = offer(1, 0.25, per_gb=0.005), offer(2, 0.33)
    assert order(*offers) == [2, 1]
    desk = Desk()
    desk.flow(900, 20)
    assert order(*offers, desk=desk) == [1, 2]


def test_a_contract_that_ends_soon_shortens_the_stay():
    desk = Desk()
    desk.flow(900, 20)
    assert order(offer(1, 0.30, ends_at=desk.now + timedelta(hours=4)), offer(2, 0.32), desk=desk) == [2, 1]


def test_every_gpu_of_an_offer_counts_but_only_where_there_is_work_for_it():
    offers = offer(1, 1.0, num_gpus=4, cpu_ram_gb=1024), offer(2, 0.30)
    assert order(*offers, pending=500) == [1, 2]
    assert order(*offers, pending=20) == [2, 1]


@pytest.mark.parametrize(("jobs_per_hour", "best"), [(30, 2), (300, 1)])
def test_a_large_offer_is_for_demand_that_has_been_large(jobs_per_hour, best):
    desk = Desk()
    desk.flow(jobs_per_hour, 6)
    desk.flow(0, 3)
    assert order(offer(1, 0.6, num_gpus=4, cpu_ram_gb=1024), offer(2, 0.30), pending=20, desk=desk)[0] == best


def test_with_few_instances_allowed_the_large_offer_comes_first():
    offers = offer(1, 0.30), offer(2, 1.8, num_gpus=4, cpu_ram_gb=1024)
    assert order(*offers, pending=500) == [1, 2]
    assert order(*offers, pending=500, desk=Desk(max_instances=2)) == [2, 1]


def test_an_offer_that_cannot_be_ready_in_time_ranks_last_however_cheap():
    assert order(offer(1, 0.01, download_mbps=100), offer(2, 1.5)) == [2, 1]


def test_excluded_offers_come_after_all_others_with_the_reason():
    desk = Desk()
    assert order(offer(1, 0.1), offer(2, 0.3, download_mbps=100), desk=desk, bans={1: Ban(reason="dud")}) == [2, 1]
    assert "banned" in ranking.ranked(desk.snapshot, desk.now)[-1].excluded.phrase
