"""Whether vast.ai's daily search quota lasts when every pool searches all day, as often as it may."""

import argparse
from datetime import UTC, datetime

from benchmarks import sandboxed

MIDNIGHT = datetime(2026, 3, 2, tzinfo=UTC)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", type=int, default=10, help="(default: 10)")
    options = parser.parse_args()
    sandboxed.set_up()
    from fleet import clock, pools
    from fleet.account import offers
    from fleet.controls import pools as pool_controls
    from fleet.core.values.market import QUOTE_LIFETIME
    from fleet.errors import FleetError
    from fleet.models import Offer, Pool
    from fleet.sandbox import store
    from fleet.sandbox.world import World

    found = []
    refused = 0
    with clock.use(clock.SimulatedClock(MIDNIGHT)) as simulated, store.use(World(1, MIDNIGHT)) as world:
        for number in range(2, options.pools + 1):
            pool_controls.add(f"pool{number}", {}, "ann")
        while simulated.now().date() == MIDNIGHT.date():
            next_round = simulated.now() + QUOTE_LIFETIME
            for name in Pool.names():
                with pools.use(name):
                    try:
                        if offers.refresh():
                            found.append(Offer.objects.current().count())
                    except FleetError:
                        refused += 1
            rows = world.rows_searched[1]
            simulated.sleep((next_round - simulated.now()).total_seconds() + 1)
    print(f"{len(found):,} searches found {min(found)} to {max(found)} offers each, and {refused:,} were refused.")
    print(f"They used {rows:,} of the day's rows.")


if __name__ == "__main__":
    main()
