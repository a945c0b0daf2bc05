"""What vast.ai charges beyond our own count is seen by the limits and by the ranking."""

from dataclasses import replace
from datetime import timedelta

import pytest

from fleet import store
from fleet.account import adoption, charges, offers
from fleet.controls import operations, policy
from fleet.core import estimates
from fleet.core.planner import resizing
from fleet.core.values.spend import spent_today
from fleet.core.values.steps import StepKind
from fleet.models import Action, FleetState, Instance
from fleet.sandbox import store as sandbox
from fleet.sandbox.instance import Transfer
from fleet.store import costs
from fleet.vast import rows
from fleet.vast.client import VastClient
from fleet.vast.errors import VastError
from tests.fixtures.fleet import ANN, Yard


@pytest.fixture
def make_yard(db, make_world, clock):
    def make(**conditions):
        yard = Yard(make_world(**{"download_gb": 0, **conditions}), clock)
        yard.set(download_gb=0)
        yard.world.add_jobs(5000)
        return yard

    return make


def counted(yard):
    return spent_today(store.load().spend, yard.clock.now())


def booked(yard):
    today = yard.clock.now().date()
    return costs.totals(today - timedelta(days=9), today)


def learned():
    traffic = estimates.job_traffic(store.load())
    return traffic.down.gb_per_job, traffic.up.gb_per_job


def test_the_jobs_traffic_is_booked_and_learned_in_both_directions(make_yard):
    yard = make_yard(job_download_gb=2, job_upload_gb=5)
    yard.worker()
    yard.wait(90, every=10)
    charges.compare()

    assert float(booked(yard).traffic) == pytest.approx(yard.world.books.by_category()["traffic"], abs=0.006)
    assert counted(yard) == pytest.approx(yard.world.books.spent(), rel=0.02)
    assert learned() == pytest.approx((2, 5), rel=0.05)

    yard.set(image="sandbox/prover:2")
    assert learned() == (0, 0)


def test_it_is_learned_from_a_queue_that_counts_nobodys_jobs(make_yard):
    yard = make_yard(job_upload_gb=20, lists_workers=False)
    instance = yard.worker()
    yard.wait(150, every=10)
    true = yard.world.true_rate(instance.host) * 20 * instance.price.upload_per_gb
    assert store.load().workers[0].tally.traffic_per_hour == pytest.approx(true, rel=0.2)


def test_a_download_larger_than_policy_says_counts_once_and_is_not_laid_to_the_jobs(make_yard):
    yard = make_yard(download_gb=140)
    yard.set(download_gb=10, warmup_minutes=90)
    instance = yard.rent().instance
    yard.wait(180, every=10)
    assert Instance.objects.get().jobs
    assert float(booked(yard).traffic) == pytest.approx(140 * instance.price.download_per_gb, abs=0.006)
    assert learned() == (0, 0)


def test_heavy_uploads_move_the_ranking_to_hosts_where_they_are_cheap(make_yard):
    yard = make_yard(job_upload_gb=20)
    before = yard.best_offer()
    worker = yard.worker()
    yard.wait(40, every=10)
    operations.act_on(worker, StepKind.DESTROY, ANN)

    offers.refresh(force=True)
    best = offers.ranked()[0]

    assert best.quote.price.upload_per_gb < before.price.upload_per_gb / 2
    assert best.usd_per_job > 18 * best.quote.price.upload_per_gb


def test_traffic_alone_does_not_take_the_account_past_the_daily_limit(make_yard):
    yard = make_yard(job_upload_gb=10, job_download_gb=10)
    yard.set(max_usd_per_day=40, warmup_minutes=30)
    for _ in range(30):
        yard.run_planner()
        yard.wait(15, every=15)
    spent = yard.world.books.by_category()
    assert spent["traffic"] > spent["working"] and 15 < yard.world.books.spent() <= 40


def test_traffic_counts_against_the_hourly_limit(make_yard):
    yard = make_yard(job_upload_gb=200)
    instance = yard.worker()
    yard.set(max_usd_per_hour=round(3 * instance.price.per_hour, 2))
    yard.wait(40, every=10)
    assert "the limit is" in Action.objects.get(kind="release").reason
    assert "of it for traffic" in yard.rent().outcome


def test_a_charge_that_nothing_explains_counts_once_even_after_the_instance_has_gone(make_yard):
    yard = make_yard()
    instance = yard.worker()
    yard.wait(30)
    operations.act_on(instance, StepKind.DESTROY, ANN)
    before = counted(yard)

    def with_a_fee(self, start, end, listed=VastClient.charges):
        return tuple(replace(charge, usd=charge.usd + 7) for charge in listed(self, start, end))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(VastClient, "charges", with_a_fee)
        yard.wait(40, every=10)

    assert counted(yard) == pytest.approx(before + 7, abs=0.01)
    assert "The limits count that too" in yard.alerts()["charges_differ"].text


def test_what_an_instance_cost_before_it_was_adopted_does_not_count(make_yard):
    yard = make_yard(job_upload_gb=50)
    yard.world.rent_by_hand("by hand", name="by-hand")
    yard.wait(300, every=300)
    before = yard.world.books.spent()
    adoption.adopt(adoption.foreign().get(), "by-hand")
    charges.compare()
    yard.wait(60, every=10)
    charges.compare()
    assert counted(yard) == pytest.approx(yard.world.books.spent() - before, rel=0.02)


def test_old_traffic_that_release_2_missed_does_not_land_on_today(make_yard):
    yard = make_yard()
    instance = yard.worker()
    Instance.objects.update(requested_at=instance.requested_at - timedelta(days=9), charged_usd=None)
    store.change_worker(instance.label, lambda worker: replace(worker, tally=replace(worker.tally, billed=None)))
    yard.world.instances[instance.instance_id].transfers.append(Transfer(yard.world.time, 0, 900))
    charges.compare()
    assert counted(yard) == pytest.approx(100, rel=0.02)


def test_a_restore_counts_the_missed_traffic_once(make_yard):
    yard = make_yard(job_upload_gb=20)
    yard.worker()
    yard.wait(20)
    FleetState.change(restored_at=yard.clock.now())
    yard.wait(90, every=90)
    assert counted(yard) == pytest.approx(yard.world.books.spent(), rel=0.03)


def test_charges_that_cannot_be_read_become_an_alert(make_yard):
    def refused(self, start, end):
        raise VastError("Couldn't read charges.")

    yard = make_yard()
    yard.worker()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(VastClient, "charges", refused)
        yard.wait(90, every=15)
        assert "billing_read" in yard.alerts()["charges_differ"].text
    yard.wait(20, every=10)
    assert "charges_differ" not in yard.alerts()


@pytest.mark.parametrize("items", [None, "bwd", [None, {"type": "bwu"}, {"type": "bwd", "amount": "NaN"}]])
def test_a_charge_with_odd_items_is_still_a_charge(items):
    charge = rows.charge({"source": "instance-7", "amount": 2, "start": 1e9, "items": items})
    assert (charge.usd, charge.download_usd, charge.upload_usd) == (2, 0, 0)


def test_the_installations_sandbox_downloads_what_policy_says(transactional_db, clock):
    policy.change({"download_gb": 0}, "ann")
    with sandbox.opened() as world:
        instance = world.instances[world.create(world.search()[0].id, "")]
        world.advance(clock.now() + timedelta(hours=2))
    assert instance.bill(0, world.time).gpu > 0 == instance.bill(0, world.time).traffic


def test_no_worker_is_replaced_by_one_whose_traffic_eats_the_saving(make_yard):
    yard = make_yard(job_upload_gb=20)
    yard.set(max_usd_per_hour=200, max_usd_per_day=5000)
    yard.worker()
    yard.wait(40, every=10)
    offers.refresh(force=True)
    snapshot = store.load()
    worker = snapshot.workers[0]
    dear_traffic = replace(worker.price, gpu_per_hour=0.001, upload_per_gb=0.039)
    bargain = replace(snapshot.quotes[-1], price=dear_traffic, ends_at=None)
    stack = resizing.Stack([(estimates.usd_per_job(snapshot, worker), 60)], [60], [24])
    assert resizing._saving(snapshot, stack, bargain, dear_traffic.per_hour, 60) <= 0
    free_traffic = replace(bargain, price=replace(dear_traffic, upload_per_gb=0))
    assert resizing._saving(snapshot, stack, free_traffic, dear_traffic.per_hour, 60) > 0


def test_a_rehearsals_market_follows_policy_too_and_a_live_account_gets_no_sandbox(transactional_db, clock, settings):
    settings.SANDBOX = False
    policy.change({"download_gb": 1}, ANN)
    assert not sandbox.path().exists()

    sandbox.save(sandbox.new_world(clock.now()))
    policy.change({"download_gb": 0}, ANN)

    with sandbox.opened() as world:
        assert world.conditions.download_gb == 0
