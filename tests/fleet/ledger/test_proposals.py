from datetime import timedelta

import pytest

from fleet.account import offers
from fleet.controls import rules
from fleet.errors import FleetError
from fleet.ledger import proposals
from fleet.models import Action, Rule
from tests.fixtures.fleet import ANN


def made_cheaper(action):
    """The same as the market's price having doubled since."""
    action.offered["price"]["gpu_per_hour"] /= 2
    action.save()


def test_a_proposal_rents_nothing_and_is_not_made_twice(yard):
    proposed = yard.proposals(jobs=100)

    yard.wait(1)
    yard.run_planner()

    assert proposed
    assert list(proposals.waiting()) == proposed
    assert not yard.world.rentals()
    assert "approval_waiting" in yard.alerts()


def test_a_double_click_rents_once(yard):
    proposal = yard.proposals()[0]

    approved = proposals.approve(proposal.id, "ann")
    with pytest.raises(FleetError, match="it is done"):
        proposals.approve(proposal.id, "ann")

    assert (approved.status, approved.decided_by) == ("done", "ann")
    assert len(yard.world.rentals()) == 1


def test_an_approval_is_guarded_by_the_limits_of_the_moment(yard):
    proposal = yard.proposals()[0]
    yard.set(max_instances=0)

    assert proposals.approve(proposal.id, "ann").status == "refused"
    assert not yard.world.rentals()


def test_an_approval_does_not_pay_more_than_the_card_said(yard):
    proposal = yard.proposals()[0]
    made_cheaper(proposal)

    action = proposals.approve(proposal.id, "ann")

    assert (action.status, "gone up" in action.outcome) == ("expired", True)
    assert not yard.world.rentals()


def test_a_late_click_rents_nothing_even_if_no_watch_has_run(yard):
    proposal = yard.proposals()[0]
    yard.clock.advance(minutes=31)

    assert proposals.approve(proposal.id, "ann").status == "expired"


@pytest.mark.parametrize(
    ("happening", "why"),
    [
        (lambda yard, action: yard.clock.advance(minutes=30), "within 30 minutes"),
        (lambda yard, action: offers.withdraw(action.offer_id), "offer is gone"),
        (lambda yard, action: made_cheaper(action), "gone up"),
        (lambda yard, action: yard.set(mode="paused"), "mode is paused"),
    ],
)
def test_a_proposal_expires(yard, happening, why):
    proposal = yard.proposals()[0]

    happening(yard, proposal)
    yard.wait(1)

    proposal.refresh_from_db()
    assert proposal.status == "expired"
    assert why in proposal.outcome


def floor_of(instances, **period):
    return rules.add(Rule(kind="floor", instances=instances, **period), ANN)


@pytest.mark.parametrize(
    "ending", [lambda yard, rule: rules.end(rule.id, ANN), lambda yard, rule: yard.wait(10)], ids=["ended", "over"]
)
def test_the_proposals_for_a_floor_end_with_it(yard, ending):
    floor = floor_of(2, ends_at=yard.clock.now() + timedelta(minutes=10))
    assert len(yard.proposals(jobs=0)) == 2

    ending(yard, floor)

    outcome = f"It was for floor rule {floor.id}, which has ended."
    assert list(Action.objects.values_list("status", "outcome")) == [("expired", outcome)] * 2


def test_the_end_of_a_floor_leaves_what_another_floor_needs(yard):
    floor_of(1)
    higher = floor_of(3)
    first, _, _ = yard.proposals(jobs=0)

    rules.end(higher.id, ANN)

    assert list(proposals.waiting()) == [first]


def test_the_end_of_a_floor_leaves_what_the_work_needs(yard):
    for_work = yard.proposals(jobs=100)
    floor = floor_of(len(for_work) + 2)
    assert yard.run_planner()

    rules.end(floor.id, ANN)

    assert list(proposals.waiting()) == for_work


def test_the_end_of_a_floor_leaves_the_works_proposals_while_demand_is_unknown(yard):
    floor = floor_of(1, starts_at=yard.clock.now() + timedelta(days=7))
    for_work = yard.proposals(jobs=300)
    yard.clock.advance(minutes=11)

    rules.end(floor.id, ANN)

    assert for_work and list(proposals.waiting()) == for_work


def test_a_rejection_keeps_its_reason_and_cannot_be_approved_afterwards(yard):
    proposal = yard.proposals()[0]

    proposals.reject(proposal.id, "ann", "Not on Sundays.")

    assert Action.objects.get(id=proposal.id).outcome == "Not on Sundays."
    with pytest.raises(FleetError, match="it is rejected"):
        proposals.approve(proposal.id, "bob")
