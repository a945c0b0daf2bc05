"""What the property tests of the readers share."""

import time
from contextlib import suppress

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from fleet.errors import FleetError

SLOWEST_SECONDS = 0.5  # of processor time, so that a busy machine fails nothing

seeded = settings(
    max_examples=150, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)


def jumbles(*pieces):
    """A grammar's pieces in any order, and a run of them repeated, which is what makes a pattern backtrack."""
    run = st.lists(st.sampled_from(pieces), max_size=6).map("".join)
    return st.builds(lambda a, b, count, c: a + b * count + c, run, run, st.sampled_from([0, 1, 8, 30, 2000]), run)


def answers_in_time(read, *arguments):
    """With a value or a FleetError. Any other exception would be a crash for the user."""
    began = time.process_time()
    with suppress(FleetError):
        read(*arguments)
    return time.process_time() - began < SLOWEST_SECONDS
