"""Questions about offers that Policy wouldn't rent."""

from fleet.account import offers
from fleet.controls import operations
from fleet.models import Instance
from tests.fixtures.fleet import ANN


def test_a_gpu_above_the_price_limit_is_priced_and_still_not_rented(yard, use_tool):
    yard.set(max_offer_usd_per_hour=0.2)
    answer = use_tool("query", table="offers", where="gpu=5090", limit=1).text
    assert "RTX 5090" in answer and "max_offer_usd_per_hour" in answer

    dear = next(each.quote for each in offers.ranked() if each.quote.price.per_hour > 0.2)
    assert "max_offer_usd_per_hour" in operations.rent(dear.id, ANN).outcome and not Instance.objects.exists()
