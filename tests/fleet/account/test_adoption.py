import pytest

from fleet.account import adoption
from fleet.controls import operations
from fleet.core.values.steps import StepKind
from fleet.errors import FleetError
from fleet.models import Instance
from tests.fixtures.fleet import ANN


def hand_rented(yard, label, **options):
    instance_id = yard.world.rent_by_hand(label, **options)
    yard.wait(90, every=90)
    return operations.find_instance(instance_id)


def test_other_peoples_instances_are_shown_and_left_alone(yard):
    instance = hand_rented(yard, "training run")
    yard.set(max_instances=0)

    yard.wait(10)

    assert (instance.owner, instance.vast_label) == ("foreign", "training run")
    assert operations.act_on(instance, StepKind.DESTROY, ANN).status == "refused"
    assert len(yard.world.rentals()) == 1


def test_a_strangers_instance_leaves_the_list_when_it_goes(yard):
    yard.world.destroy(hand_rented(yard, "training run").instance_id)

    yard.wait(1)

    assert not adoption.foreign()


def test_an_adopted_worker_is_matched_by_its_label_and_then_managed(yard):
    instance = adoption.adopt(hand_rented(yard, "prover-1", name="prover-1"))
    yard.world.add_jobs(20)
    yard.wait(30)
    instance.refresh_from_db()
    assert (instance.owner, instance.name, instance.jobs > 0) == ("adopted", "prover-1", True)

    yard.set(max_instances=0)
    yard.wait(20)

    assert not yard.world.rentals()
    assert Instance.objects.get().owner == "adopted"


def test_an_unmatched_one_alerts_and_stays_until_it_is_mapped(yard):
    instance = adoption.adopt(hand_rented(yard, "mystery", name="prover-1"))
    yard.set(max_instances=0)
    yard.wait(60)
    assert yard.world.rentals()
    assert "worker_unmatched" in yard.alerts()

    adoption.adopt(instance, "prover-1")
    yard.wait(20)

    assert not yard.world.rentals()


def test_one_worker_name_maps_to_one_instance(yard):
    adoption.adopt(hand_rented(yard, "a", name="prover-1"), "prover-1")

    with pytest.raises(FleetError, match="already mapped"):
        adoption.adopt(hand_rented(yard, "b"), "prover-1")
