"""Who else wants the GPUs that the account bids for. Times are seconds since the world's start.

Everything here has dice of its own, so a world in which nobody bids is the same at any eviction rate.
"""

import math
from dataclasses import dataclass, field
from random import Random

from fleet.sandbox.conditions import Conditions
from fleet.sandbox.machines import DAY, HOUR, Machine
from fleet.sandbox.market import Share

ON_DEMAND_SHARE = 0.5  # of rivals
MEDIAN_RIVAL_BID = 2.3  # times the floor
HIGHEST_RIVAL_BID = 6.0
MEDIAN_STAY = HOUR


@dataclass(frozen=True, slots=True, kw_only=True)
class Rival:
    """Another renter, on GPUs that were ours."""

    machine_id: int
    positions: frozenset[int]
    bid_per_gpu: float | None  # None: on demand, which beats every bid
    until: float


@dataclass(slots=True, kw_only=True)
class Echo:
    """A bid of ours, while its machine's offers show it as their floor."""

    instance_id: int
    machine_id: int
    bid_per_gpu: float
    since: float
    until: float | None = None  # None while the bid runs


@dataclass(slots=True)
class Auction:
    rivals: list[Rival] = field(default_factory=list)
    echoes: list[Echo] = field(default_factory=list)

    def rivals_at(self, time: float) -> list[Rival]:
        return [rival for rival in self.rivals if time < rival.until]

    def floor(self, share: Share, time: float) -> float:
        """The lowest bid that would really run."""
        machine = share.machine
        bids = (
            rival.bid_per_gpu or 0.0
            for rival in self.rivals_at(time)
            if rival.machine_id == machine.id and rival.positions & share.positions
        )
        return max([machine.floor_in(machine.spell_at(time)), *bids]) * share.size

    def shown_floor(self, share: Share, time: float) -> float:
        """What an offer says, which may be only our own bid coming back."""
        ours = (
            round(echo.bid_per_gpu * share.size, 3)
            for echo in self.echoes
            if echo.machine_id == share.machine.id and echo.since <= time < (echo.until or math.inf)
        )
        return max([self.floor(share, time), *ours])

    def stirred_machines(self) -> set[int]:
        """Those whose offers may show another floor than their own."""
        return {rival.machine_id for rival in self.rivals} | {echo.machine_id for echo in self.echoes}

    def won(self, instance_id: int, share: Share, bid: float, time: float) -> None:
        machine = share.machine
        since = time + machine.echo_lag
        self.echoes.append(
            Echo(instance_id=instance_id, machine_id=machine.id, bid_per_gpu=bid / share.size, since=since)
        )

    def left(self, instance_id: int, machine: Machine, time: float) -> None:
        self.rivals = self.rivals_at(time)
        self.echoes = [echo for echo in self.echoes if time < (echo.until or math.inf)]
        for echo in self.echoes:
            if echo.instance_id == instance_id and echo.until is None:
                echo.until = time + machine.echo_lag


def next_rival_at(machine: Machine, time: float, conditions: Conditions, roll: Random) -> float | None:
    """Rivals come at random, at the machine's own multiple of the market's rate. None if none ever will."""
    patience = roll.expovariate(machine.contention) * HOUR  # at one eviction an hour
    if conditions.stormy_from_hour is None:
        storm = math.inf
    else:
        storm = conditions.stormy_from_hour * HOUR
    if time < storm and (calm := conditions.evictions_per_hour):
        if time + patience / calm < storm:
            return time + patience / calm
        patience -= (storm - time) * calm
    if storm == math.inf or not conditions.stormy_evictions_per_hour:
        return None
    return max(time, storm) + patience / conditions.stormy_evictions_per_hour


def new_rival(share: Share, time: float, roll: Random) -> Rival:
    machine = share.machine
    over_floor = min(1 + roll.lognormvariate(math.log(MEDIAN_RIVAL_BID - 1), 1.5), HIGHEST_RIVAL_BID)
    bid = round(machine.floor_in(machine.spell_at(time)) * over_floor, 4)
    return Rival(
        machine_id=machine.id,
        positions=share.positions,
        bid_per_gpu=None if roll.random() < ON_DEMAND_SHARE else bid,
        until=time + min(roll.lognormvariate(math.log(MEDIAN_STAY), 1.2), DAY),
    )
