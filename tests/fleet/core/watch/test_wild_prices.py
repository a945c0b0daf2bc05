import pytest

from fleet.core.money import limits
from fleet.core.values.market import Price
from fleet.core.values.spend import spent_today
from tests.fleet.core.scene import Scene


@pytest.mark.parametrize("confirmed", [False, True])
def test_a_price_that_is_far_off_counts_only_once_a_second_listing_shows_it(confirmed):
    scene = Scene()
    label, *_ = scene.working(0.2, 0.2, 0.2)
    scene.show(label, price=Price(gpu_per_hour=2000))
    scene.watch(1)
    assert not scene.steps() and spent_today(scene.snapshot.spend, scene.now) < 1
    assert "$2,000.00/h" in scene.alerts()["odd_reading"].text

    scene.show(label, price=Price(gpu_per_hour=2000 if confirmed else 0.2))
    scene.watch(1)
    assert (label in scene.steps()) == confirmed and "odd_reading" not in scene.alerts()


def test_one_listing_with_a_low_price_makes_no_room_under_the_limits():
    scene = Scene()
    (label,) = scene.working(0.3)
    scene.show(label, price=Price(gpu_per_hour=0.002, disk_per_hour=0.08))
    scene.watch(1)
    assert limits.usd_per_hour(scene.snapshot) == pytest.approx(0.3)
    scene.watch(1)
    assert limits.usd_per_hour(scene.snapshot) == pytest.approx(0.082)
