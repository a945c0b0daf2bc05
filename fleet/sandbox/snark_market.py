"""What the simulated Snark Market pays, by the rules that Curio documents. The world's arrivals are its depth."""

import math
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import cache

from fleet.core.values.curio import CHALLENGES_PER_SLOT, DEADLINE_MINUTES, FETCHED_JOBS, Sales, SalesDay
from fleet.sandbox.chance import draw

SWINGS = ((0.7, 53.0), (0.3, 17.0))  # each wave's share of the price's swing, and its period in hours


@dataclass(frozen=True, slots=True, kw_only=True)
class SnarkTerms:
    fil_per_proof: float = 0.005  # the mean
    price_swing: float = 0.0  # the price moves by up to this share of the mean, either way
    ask_fil: float = 0.0  # under this price the seller's asks get no job
    slots: int = 0  # that the wallet has already earned


@dataclass(slots=True, kw_only=True)
class SnarkMarket:
    """Times are seconds since the world's start."""

    terms: SnarkTerms
    seed: int
    start: datetime
    credit: int = 0  # challenge proofs gained and lost since the start
    held: list[tuple[float, float | None]] = field(default_factory=list)  # each job's time, and its pay if it has one
    days: dict[date, SalesDay] = field(default_factory=dict)
    last_payment: tuple[float, float] | None = None  # its time, and its FIL
    challenges: int = 0
    missed: int = 0
    # Of one day.
    counted_on: date | None = None
    challenges_today: int = 0
    by_worker: dict[str, int] = field(default_factory=dict)

    @property
    def fil(self) -> float:
        return sum(day.fil for day in self.days.values())

    @property
    def paid(self) -> int:
        return sum(day.paid for day in self.days.values())

    @property
    def free_slots(self) -> int:
        earned = self.terms.slots + self.credit // CHALLENGES_PER_SLOT
        return max(earned - sum(pay is not None for _, pay in self.held), 0)

    def price(self, at: float) -> float:
        waves = (share * math.sin(math.tau * (at / 3600 / hours + _phase(self.seed, hours))) for share, hours in SWINGS)
        return self.terms.fil_per_proof * (1 + self.terms.price_swing * sum(waves))

    def assign(self, at: float, *, paid: bool) -> None:
        self.held.append((at, self.price(at) if paid else None))

    def deliver(self, assigned_at: float, at: float, worker: str) -> None:
        index = next((index for index, (held_at, _) in enumerate(self.held) if held_at == assigned_at), None)
        if index is None:
            return  # it was queued by hand, or forfeited
        pay = self.held.pop(index)[1]
        day = self._day(at)
        if at - assigned_at > DEADLINE_MINUTES * 60:
            self._penalise(1)
            return
        if day != self.counted_on:
            self.counted_on = day
            self.challenges_today = 0
            self.by_worker = {}
        self.by_worker[worker] = self.by_worker.get(worker, 0) + 1
        if pay is None:
            self.credit += 1
            self.challenges += 1
            self.challenges_today += 1
        else:
            so_far = self.days.get(day, SalesDay(day=day))
            self.days[day] = SalesDay(day=day, paid=so_far.paid + 1, fil=so_far.fil + pay)
            self.last_payment = at, pay

    def abandon(self) -> None:
        """With no prover left, the jobs in hand miss their deadline, and so do those that the open asks bring."""
        self._penalise(max(len(self.held), FETCHED_JOBS))
        self.held.clear()

    def sales(self, at: float) -> Sales:
        today = self._day(at)
        payment = self.last_payment
        counted = today == self.counted_on
        return Sales(
            challenges=self.challenges_today if counted else 0,
            by_worker=tuple(self.by_worker.items()) if counted else (),
            ask_fil=self.terms.ask_fil,
            days=tuple(self.days.get(day, SalesDay(day=day)) for day in (today - timedelta(days=1), today)),
            fil_per_proof=payment[1] if payment else None,
            paid_seconds_ago=max(at - payment[0], 0.0) if payment else None,
        )

    def _penalise(self, jobs: int) -> None:
        self.missed += jobs
        self.credit = max(self.credit - jobs * CHALLENGES_PER_SLOT, -self.terms.slots * CHALLENGES_PER_SLOT)

    def _day(self, at: float) -> date:
        return (self.start + timedelta(seconds=at)).astimezone(UTC).date()


@cache
def _phase(seed: int, hours: float) -> float:
    return draw(seed, "price", round(hours))
