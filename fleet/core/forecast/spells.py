"""When, in the remembered arrivals, a fleet of a given size would have needed one more worker.

A spell starts when that fleet's backlog has used up much of the allowed wait, and ends when it falls back. How long
spells last says how long a new worker will stay. How long the lulls between them last says whether to keep an idle one.
"""

import math
from dataclasses import dataclass

from fleet.core.estimates import time_scale
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import SLOTS_PER_HOUR
from fleet.core.values.tuning import TUNING, Tuning


@dataclass(frozen=True, slots=True)
class Spells:
    past: tuple[tuple[float, float], ...]  # the hours of each lull, and of the spell that followed it
    needed: bool  # now
    age: float  # hours since that last changed
    tuning: Tuning = TUNING
    scale: float = 1.0

    def hours_left(self) -> float:
        """Of the present spell, or of one that starts now. One that has lasted long tends to go on."""
        return self.hours_after(self.age if self.needed else 0.0)

    def hours_after(self, age: float) -> float:
        lefts = [
            max(age, self.tuning.usual_spell_hours * self.scale),
            *(hours - age for _, hours in self.past if hours > age),
        ]
        return min(sum(lefts) / len(lefts), self.tuning.longest_spell_hours)

    def pays_to_wait(self, idle_usd: float, start_usd: float, saved_usd: float) -> bool:
        """Whether, in the lulls that got as long as this one, waiting for some further time would have paid.

        Waiting costs `idle_usd` an hour. Lasting into a spell saves `start_usd`, and `saved_usd` an hour of it.
        """
        age = 0.0 if self.needed else self.age
        # Until there is a history: demand often returns within the hour, and otherwise perhaps never.
        usual = (0.5, self.tuning.usual_spell_hours), (1.0, self.tuning.usual_spell_hours), (math.inf, 0.0)
        lulls = sorted((lull - age, hours) for lull, hours in (*self.past, *usual) if lull > age)
        gain = 0.0
        for index, (left, hours) in enumerate(lulls[:-1], start=1):
            gain += start_usd + saved_usd * min(hours, self.tuning.longest_spell_hours) - idle_usd * left
            if gain > idle_usd * left * (len(lulls) - index):
                return True
        return False


def spells_above(snapshot: Snapshot, jobs_per_hour: float) -> Spells:
    per_slot = jobs_per_hour / SLOTS_PER_HOUR
    most = jobs_per_hour * snapshot.policy.max_wait_minutes / 60 * snapshot.tuning.spell_start_share
    history = snapshot.trend.history[:-1]
    changes = [0]
    needed = False
    waiting = 0.0
    for slot, arrived in enumerate(history):
        waiting += arrived - per_slot
        if needed != (waiting > most):
            needed = not needed
            changes.append(slot)
        if needed:
            waiting = most
        elif waiting < 0:
            waiting = 0.0
    hours = [(end - start) / SLOTS_PER_HOUR for start, end in zip(changes, [*changes[1:], len(history)], strict=True)]
    return Spells(
        tuple(zip(hours[:-1:2], hours[1:-1:2], strict=False)), needed, hours[-1], snapshot.tuning, time_scale(snapshot)
    )


def jobs_saved_per_hour(snapshot: Snapshot, others: float, rate: float) -> float:
    """The jobs that would have needed a launch beside a standing fleet of `others`, but not with `rate` more."""
    history = snapshot.trend.history[:-1]
    wait = snapshot.policy.max_wait_minutes / 60
    hours = len(history) / SLOTS_PER_HOUR
    if hours < snapshot.tuning.least_history_hours:
        return 0.0
    return (_overflow(history, others, wait) - _overflow(history, others + rate, wait)) / hours


def _overflow(history: tuple[float, ...], jobs_per_hour: float, wait: float) -> float:
    per_slot = jobs_per_hour / SLOTS_PER_HOUR
    most = jobs_per_hour * wait
    waiting = overflow = 0.0
    for arrived in history:
        waiting += arrived - per_slot
        if waiting > most:
            overflow += waiting - most
            waiting = most
        elif waiting < 0:
            waiting = 0.0
    return overflow
