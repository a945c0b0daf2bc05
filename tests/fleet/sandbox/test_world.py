from datetime import timedelta

import pytest

from fleet.core.values.market import RentalStatus
from fleet.sandbox.account import OutOfCredit
from fleet.sandbox.arrivals import Series, Shape
from fleet.sandbox.instance import State
from fleet.sandbox.machines import Nature


def wait(world, **span):
    world.advance(world.now + timedelta(**span))


def rent(world, label="w", nature=None, **options):
    world.next_natures += [nature] if nature else []
    offer = next(q for q in world.search() if q.host.num_gpus == 1 and q.ends_at > world.now + timedelta(days=3))
    return world.instances[world.create(offer.id, label, **options)]


def working(world, label="w", nature=None):
    instance = rent(world, label, nature)
    world.force(instance.id, State.WORKING)
    return instance


def status(world, instance):
    return world.rental_of(instance).status


@pytest.mark.parametrize("conditions", [{}, {"snark_market": True}, {"patience_hours": 1, "own_gpus": 2}])
def test_the_outcome_depends_neither_on_how_often_it_is_read_nor_on_labels(make_world, conditions):
    def outcome(prefix, reads_per_hour):
        world = make_world(Shape("bursty", 400), bad_share=0.5, surprises=True, **conditions)
        world.set_credit(25)
        for hour in range(20):
            if hour < 12:
                rent(world, f"{prefix}{hour}")
                world.drain(f"{prefix}{hour - 3}")
                world.resume(f"{prefix}{hour - 4}")
            if hour % 5 == 4:
                world.destroy(min(world.instances))
            for _ in range(reads_per_hour):
                wait(world, seconds=3600 / reads_per_hour)
                world.demand(), world.rentals(), world.credit()
        lives = [(instance.stretches, instance.jobs) for instance in world.books.instances]
        return lives, world.queue.waits, list(world.queue.jobs), world.books.by_category(), world.search()

    assert outcome("a", 1) == outcome("z", 80)


def test_time_never_runs_backwards(world):
    wait(world, hours=1)
    world.advance(world.start)
    assert world.now == world.start + timedelta(hours=1)


def test_loading_bills_the_disk_and_running_adds_the_gpu_and_the_download(world):
    instance = rent(world)
    price = world.rental_of(instance).price
    wait(world, minutes=1)
    assert world.books.spent() == pytest.approx(price.disk_per_hour / 60)
    wait(world, minutes=299)
    running_since = next(stretch.since for stretch in instance.stretches if stretch.state is State.DOWNLOADING)
    expected = 5 * price.disk_per_hour + (5 - running_since / 3600) * price.gpu_per_hour + 80 * price.download_per_gb
    assert world.books.spent() == pytest.approx(expected)
    assert world.books.spent(world.now - timedelta(hours=1)) == pytest.approx(price.per_hour)


def test_a_stopped_instance_bills_its_disk_for_months_and_only_a_destroy_ends_that(world):
    instance = rent(world)
    world.stop(instance.id)
    wait(world, days=90)
    world.destroy(instance.id)
    wait(world, days=1)
    per_gb_month = world.market.machines[instance.machine_id].usd_per_gb_month
    assert world.books.spent() == pytest.approx(3 * 150 * per_gb_month)


def test_an_outage_bills_nothing_and_ends(world):
    instance = working(world)
    world.force(instance.id, State.OFFLINE, minutes=30)
    wait(world, minutes=29)
    assert (status(world, instance), world.demand().workers, world.books.spent()) == (RentalStatus.OFFLINE, (), 0)
    wait(world, minutes=1)
    assert [worker.name for worker in world.demand().workers] == ["w"]


def test_a_price_rise_bills_from_then_on(world):
    instance = working(world)
    before = instance.gpu_per_hour
    wait(world, hours=1)
    world.raise_price(instance.id, 2)
    wait(world, hours=1)
    assert world.rentals()[0].price.gpu_per_hour == pytest.approx(2 * before)
    assert instance.bill(0, world.time).gpu == pytest.approx(3 * before)


def test_without_credit_instances_stop_and_their_disks_bill_on(world):
    instance = working(world)
    world.set_credit(0.1)
    wait(world, hours=10)
    assert status(world, instance) is RentalStatus.STOPPED
    assert -10 * instance.disk_per_hour < world.credit() < -5 * instance.disk_per_hour
    with pytest.raises(OutOfCredit):
        rent(world)


def test_a_saved_card_keeps_the_credit_up(world):
    instance = working(world)
    world.raise_price(instance.id, 1000)
    wait(world, days=2)
    assert world.books.spent() > 2000 and world.credit() >= 1000


def test_an_instance_stops_for_good_when_its_contract_ends(world):
    offer = min(world.search(), key=lambda quote: quote.ends_at)
    instance_id = world.create(offer.id, "w")
    world.advance(offer.ends_at)
    assert world.rentals()[0].status is RentalStatus.STOPPED
    assert not world.restart(instance_id)


@pytest.mark.parametrize(
    ("nature", "ends_as", "listed", "said"),
    [
        (Nature.HEALTHY, RentalStatus.RUNNING, True, "joined the queue"),
        (Nature.SLOW_BOOT, RentalStatus.RUNNING, True, "joined the queue"),
        (Nature.DUD, RentalStatus.LOADING, False, "OCI runtime create failed"),
        (Nature.NEVER_JOINS, RentalStatus.RUNNING, False, "no CUDA-capable device"),
        (Nature.SLOW, RentalStatus.RUNNING, True, "throttled"),
        (Nature.STALLS, RentalStatus.RUNNING, True, "fallen off the bus"),
        (Nature.FAILS_JOBS, RentalStatus.RUNNING, True, "failed verification"),
        (Nature.EXITS, RentalStatus.EXITED, False, "out of memory"),
        (Nature.GOES_OFFLINE, RentalStatus.OFFLINE, False, "joined the queue"),
    ],
)
def test_each_nature_shows(world, nature, ends_as, listed, said):
    instance = rent(world, nature=nature)
    wait(world, hours=9)
    assert (status(world, instance), bool(world.demand().workers)) == (ends_as, listed)
    assert said in "\n".join([world.rental_of(instance).status_message, *world.logs(instance.id)])


@pytest.mark.parametrize(("nature", "share"), [(Nature.HEALTHY, 1), (Nature.SLOW, 1 / 3), (Nature.FAILS_JOBS, 0.2)])
def test_a_worker_finishes_jobs_at_its_true_rate(world, nature, share):
    instance = working(world, nature=nature)
    world.add_jobs(2000)
    wait(world, hours=10)
    [worker], healthy = world.demand().workers, world.market.machines[instance.machine_id].jobs_per_gpu_hour
    assert worker.completed == pytest.approx(10 * healthy * share, rel=0.03)
    assert bool(worker.failed) == (nature is Nature.FAILS_JOBS)


def test_a_stalled_worker_bills_and_takes_nothing(world):
    instance = rent(world, nature=Nature.STALLS)
    wait(world, hours=9)
    world.add_jobs(5)
    wait(world, hours=1)
    assert world.demand().pending == 5
    assert world.books.by_category()["failed"] > instance.gpu_per_hour


def test_a_bad_image_starts_nowhere(world):
    world.bad_images.add("prover:typo")
    bad, good = rent(world, image="prover:typo"), rent(world, image="prover:1")
    wait(world, hours=5)
    assert (status(world, bad), status(world, good)) == (RentalStatus.LOADING, RentalStatus.RUNNING)
    assert "manifest for prover:typo not found" in world.rental_of(bad).status_message


def test_an_instance_rented_by_hand_works_for_the_queue_only_under_a_name(world):
    world.rent_by_hand("training")
    world.rent_by_hand(name="old-1")
    assert [rental.status for rental in world.rentals()] == [RentalStatus.RUNNING] * 2
    assert [worker.name for worker in world.demand().workers] == ["old-1"]


def test_a_drain_loses_no_job_and_a_bare_destroy_does(world):
    drained, cut = working(world, "drained"), working(world, "cut")
    world.add_jobs(100)
    world.drain("drained")
    wait(world, minutes=5)
    assert [(worker.completed > 1, worker.running) for worker in world.demand().workers] == [(False, 0), (True, 1)]
    world.destroy(drained.id)
    world.destroy(cut.id)
    assert (drained.jobs_lost, cut.jobs_lost, world.books.jobs_lost) == (0, 1, 1)
    assert world.demand().pending + world.books.jobs_done == 100


def test_a_resumed_worker_starts_from_now(world):
    working(world)
    world.drain("w")
    world.add_jobs(3)
    wait(world, hours=1)
    world.resume("w")
    wait(world, minutes=10)
    assert min(world.queue.waits) == 60


def test_no_job_is_made_or_dropped_and_the_categories_add_up(make_world):
    world = make_world(Series((50,) * 200), bad_share=0.7, surprises=True)
    for hour in range(18):
        rent(world, f"w{hour}")
        wait(world, hours=1)
        if hour % 3 == 2:
            world.destroy(min(world.instances))
    demand, categories = world.demand(), world.books.by_category()
    assert demand.pending + demand.completed <= 10_000 <= demand.pending + demand.completed + demand.running
    assert sum(categories.values()) == pytest.approx(world.books.spent())
    assert min(categories["working"], categories["booting"], categories["failed"], categories["traffic"]) > 0


def test_jobs_still_waiting_count_as_late_once_overdue(make_world):
    world = make_world(own_gpus=1)
    world.add_jobs(100)
    wait(world, minutes=40)
    assert world.demand().oldest_pending_seconds == 2400
    assert world.books.on_time_share(30) == pytest.approx(0.31, abs=0.01)
    assert world.books.on_time_share(60) == 1
    assert world.books.wait_minutes(0.5) == pytest.approx(20, abs=1)


def test_the_look_ahead_sees_75_minutes(make_world):
    world = make_world(Series((0,) * 20 + (40,)), look_ahead=True)
    seen = []
    for _ in range(3):
        seen.append(world.demand().upcoming)
        wait(world, minutes=55)
    assert seen == [0, 40, 0]


def test_the_snark_market_shows_five_to_eight_jobs_and_none_without_a_worker(make_world):
    world = make_world(Shape("steady", 2000), snark_market=True)
    wait(world, hours=1)
    assert world.demand().pending == 0
    instance, depths = working(world), set()
    for _ in range(100):
        wait(world, seconds=47)
        depths.add(world.demand().pending)
    assert depths == {5, 6, 7, 8}
    assert world.demand().self_limited and world.books.on_time_share(120) == 1
    world.drain("w")
    wait(world, minutes=46)
    assert world.books.on_time_share(120) < 1
    world.destroy(instance.id)
    assert world.demand().pending == 0
