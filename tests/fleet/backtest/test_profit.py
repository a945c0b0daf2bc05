from io import StringIO

import pytest
from django.core.management import call_command

from fleet.errors import FleetError

MARKET = ("--shape=steady", "--jobs-per-hour=100", "--days=0.5")


def table(*arguments):
    output = StringIO()
    call_command("backtest", *MARKET, *arguments, stdout=output)
    return output.getvalue().splitlines()


@pytest.mark.parametrize(("fil", "pays"), [(0.02, True), (0.0001, False)])
def test_the_backtest_sets_our_profit_beside_the_best_fixed_fleets(db, fil, pays):
    _, ours, fixed = table(f"--snark-market={fil}", "--set=usd_per_fil=3")

    assert ours.startswith("Fleetwarden") and ("-$" not in ours) is pays
    assert fixed.endswith(" 0 GPUs") is not pays


def test_a_profit_needs_the_price_of_fil(db):
    with pytest.raises(FleetError, match="--set usd_per_fil=PRICE"):
        table("--snark-market=0.005")
