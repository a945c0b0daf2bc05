"""What has been learned about Curio's Snark Market. `forecast.saturation` keeps it up to date."""

from dataclasses import dataclass, field
from datetime import datetime

from fleet.core.values.average import Average

# The market's rules.
DEADLINE_MINUTES = 45
CHALLENGES_PER_SLOT = 50  # unpaid proofs that earn the right to hold one more job or ask
FETCHED_JOBS = 8  # that Curio asks for beyond those in hand, each taking a slot

SATURATED_SHARE = 0.9
MEASURE_HOURS = 0.1
BACKLOG_HOURS = 0.3  # of its depth, that the market may have saved up while we had too few provers


@dataclass(frozen=True, slots=True, kw_only=True)
class Level:
    """Rates are proofs an hour, of the whole cluster. It is stored as JSON, so every field has a default."""

    # Since a prover that sells last came up, the latest minutes counting most.
    watched_hours: float = 0.0
    paid: Average = field(default_factory=Average)
    unpaid: Average = field(default_factory=Average)
    waiting: Average = field(default_factory=Average)  # the share of the time in which jobs waited

    depth: Average = field(default_factory=Average)  # what was sold while provers had time for more
    depth_at: datetime | None = None  # when they last had
    known_depth: float = 0.0  # as it stood then
    excess: float = 0.0  # proofs sold beyond that since
    price: Average = field(default_factory=Average)  # dollars a proof, over many hours
    seen_at: datetime | None = None  # when a prover that sells was last up
    seen_usd: float | None = None  # what a proof then paid
    cushion_usd: float = 0.0  # the last worker stays until its losses have used this up
    poor_looks: int = 0  # probes in a row that found nothing worth staying for

    @property
    def measured(self) -> bool:
        return self.waiting.weight >= MEASURE_HOURS

    @property
    def saturated(self) -> bool:
        return self.waiting.amount >= SATURATED_SHARE * self.waiting.weight

    @property
    def has_deepened(self) -> bool:
        return self.excess > BACKLOG_HOURS * self.known_depth

    @property
    def usual_usd(self) -> float:
        return _rate(self.price)

    @property
    def paid_per_hour(self) -> float:
        return _rate(self.paid)

    @property
    def jobs_per_hour(self) -> float:
        return self.paid_per_hour + _rate(self.unpaid)

    @property
    def unpaid_share(self) -> float:
        if self.jobs_per_hour:
            return 1 - self.paid_per_hour / self.jobs_per_hour
        return 0.0

    @property
    def depth_per_hour(self) -> float:
        return _rate(self.depth)


def _rate(average: Average) -> float:
    if average.weight:
        return max(average.amount / average.weight, 0.0)
    return 0.0
