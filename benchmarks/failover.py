"""How long a second cluster takes to carry on after the lease's holder is killed, in real time: about seven minutes.

It runs under pytest, whose fixtures start PostgreSQL, the sandbox and the clusters.
"""

import sys
import time

import pytest

TARGET_SECONDS = 600  # two run periods

pytest_plugins = [f"tests.fixtures.{name}" for name in ("postgres", "sandbox", "installation", "two_clusters")]


def test_failover_in_real_time(failover):
    failover.start()
    [(last_watch,)] = failover.sql("SELECT watched_at FROM fleet_fleetstate")
    print("\nKilled the holder in the middle of its second create.")
    milestones = {
        "watched": lambda: failover.sql("SELECT watched_at FROM fleet_fleetstate") != [(last_watch,)],
        "finished a run": failover.has_taken_over,
    }
    for what, reached in milestones.items():
        while not reached():
            assert time.monotonic() - failover.killed_at < TARGET_SECONDS, f"The other cluster hasn't {what}."
            time.sleep(1)
        print(f"The other cluster {what} after {time.monotonic() - failover.killed_at:.0f} s.")
    failover.check_nothing_is_doubled_or_lost()
    print(f"{len(failover.world.instances)} instances are rented and tracked, as planned.")


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-qs"]))
