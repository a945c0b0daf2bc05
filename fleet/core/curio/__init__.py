"""What Curio and its Snark Market change about the general forecast and watch, which ask only through these names.

Each answers for any queue: where it isn't Curio's, the answer changes nothing. `planner.selling` does the renting for
the market, and is the only module that reaches past them.
"""

from fleet.core.curio.cluster import concerns, endangers, goes_in_every_mode, usable_own_rate, with_bars, with_work
from fleet.core.curio.snark_market import (
    allowed_wait_minutes,
    hides_its_backlog,
    market_deadline,
    next_market_record,
    reason_for_one_worker,
    without_market_jobs,
)

__all__ = [
    "allowed_wait_minutes",
    "concerns",
    "endangers",
    "goes_in_every_mode",
    "hides_its_backlog",
    "market_deadline",
    "next_market_record",
    "reason_for_one_worker",
    "usable_own_rate",
    "with_bars",
    "with_work",
    "without_market_jobs",
]
