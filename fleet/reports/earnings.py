"""What the rented workers earned, beside what they cost. None is unknown, never zero.

Dollars go by Policy's present `usd_per_fil` and `usd_earned_per_job`, for past days too.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date
from typing import TypeVar

from fleet.core.values.words import dollars
from fleet.models import Earning, Policy
from fleet.store import costs
from fleet.store.costs import Totals

Number = TypeVar("Number", int, float)


@dataclass(frozen=True, kw_only=True)
class Earnings:
    cost_usd: float = 0.0
    jobs: int = 0  # of rented workers, unpaid ones included
    revenue_usd: float | None = None
    # The rented workers' share of the Snark Market's figures.
    revenue_fil: float | None = None
    paid_proofs: int | None = None
    challenge_proofs: int | None = None

    @property
    def profit_usd(self) -> float | None:
        if self.revenue_usd is None:
            return None
        return self.revenue_usd - self.cost_usd

    @property
    def margin_usd_per_job(self) -> float | None:
        if self.profit_usd is None or not self.jobs:
            return None
        return self.profit_usd / self.jobs

    @property
    def known(self) -> bool:
        """Whether there is any revenue to show."""
        return self.revenue_usd is not None or self.revenue_fil is not None

    def __str__(self) -> str:
        """A sentence, or "" when the revenue is unknown."""
        fil = ""
        if self.revenue_fil is not None:
            fil = f"{self.revenue_fil:,.3f} FIL"
        profit = self.profit_usd
        if self.revenue_usd is None or profit is None:
            return fil and f"Earned {fil} for {dollars(self.cost_usd)}. Set usd_per_fil to see the profit."
        if fil:
            earned = f"{dollars(self.revenue_usd)} ({fil})"
        else:
            earned = dollars(self.revenue_usd)
        if self.margin_usd_per_job is None:
            each = ""
        else:
            each = f", or {dollars(abs(self.margin_usd_per_job), 4)} a job"
        result = "profit" if profit >= 0 else "loss"
        return f"Earned {earned} for {dollars(self.cost_usd)}: a {result} of {dollars(abs(profit))}{each}."


def by_day(first: date, last: date, spent: dict[date, Totals] | None = None) -> dict[date, Earnings]:
    """The UTC days on which something was spent or sold, oldest first. Both ends count."""
    policy = Policy.current().values
    if spent is None:
        spent = costs.by_day(first, last)
    sold = {row.day: row for row in Earning.objects.filter(day__range=(first, last))}
    return {
        day: _earnings(spent.get(day, Totals()), sold.get(day), policy.usd_per_fil, policy.usd_earned_per_job)
        for day in sorted({*spent, *sold})
    }


def total(days: Collection[Earnings]) -> Earnings:
    """Of the days whose revenue is known, so that no cost is set against a revenue that is missing."""
    counted = [day for day in days if day.revenue_usd is not None] or [day for day in days if day.known] or days
    paid = _sum(day.paid_proofs for day in counted)
    challenges = _sum(day.challenge_proofs for day in counted)
    return Earnings(
        cost_usd=sum(day.cost_usd for day in counted),
        jobs=sum(day.jobs for day in counted),
        revenue_usd=_sum(day.revenue_usd for day in counted),
        revenue_fil=_sum(day.revenue_fil for day in counted),
        paid_proofs=paid,
        challenge_proofs=challenges,
    )


def _earnings(spent: Totals, sold: Earning | None, usd_per_fil: float | None, usd_per_job: float | None) -> Earnings:
    if sold is None:
        if usd_per_job is not None and spent.jobs_are_counted:
            usd = spent.jobs * usd_per_job
        else:
            usd = None
        return Earnings(cost_usd=float(spent.usd), jobs=spent.jobs, revenue_usd=usd)
    fil = float(sold.fil) * sold.rented_share
    paid = round(sold.paid_proofs * sold.rented_share)
    challenges = round(sold.challenge_proofs * sold.rented_share)
    other_jobs = max(spent.jobs - paid - challenges, 0)
    if usd_per_fil is not None:
        usd = fil * usd_per_fil + other_jobs * (usd_per_job or 0.0)
    elif usd_per_job is not None:
        usd = (paid + other_jobs) * usd_per_job
    else:
        usd = None
    return Earnings(
        cost_usd=float(spent.usd),
        jobs=paid + challenges + other_jobs,
        revenue_usd=usd,
        revenue_fil=fil,
        paid_proofs=paid,
        challenge_proofs=challenges,
    )


def _sum(figures: Iterable[Number | None]) -> Number | None:
    known = [figure for figure in figures if figure is not None]
    if known:
        return sum(known)
    return None
