"""What the model is told of bids, and that it rents what it was shown."""

import re

from conversation.models import Kind
from fleet.models import Instance
from tests.agent.records import texts


def test_the_model_rents_the_bid_that_it_was_shown(yard, use_tool):
    yard.set(use_bids=True)
    offer, price = re.search(r"^(\d+)\|.*\|bid\|([\d.]+)\|", use_tool("get_offers").text, re.MULTILINE).groups()
    use_tool("launch_instance", offer_id=int(offer), reason="To try it.")
    assert Instance.objects.get().price.is_bid
    fleet = use_tool("get_fleet").text
    assert "|bid|" in fleet and f"|{price}|" in fleet and "Bids: on, 1 held" in fleet


def test_the_observation_names_an_outbid_instance(yard, use_tool):
    vast_id = yard.worker(bid=True).instance_id
    yard.set(mode="observe")
    yard.world.evict(vast_id, minutes=30)
    yard.wait(6, every=2)
    use_tool("get_fleet")
    assert f"Instances outbid since the last observation: {vast_id}." in texts(Kind.OBSERVATION)[-1]


def test_a_simulation_with_bids_says_what_it_assumes_of_evictions(yard, use_tool):
    yard.world.add_jobs(300)
    with_bids = use_tool("what_if", policy="use_bids=true", hours=2).text
    assert "\nevictions|0|" in with_bids and "evictions an hour" in with_bids
    assert "evictions" not in use_tool("what_if", policy="max_instances=2", hours=2).text
