import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from fleet.core.forecast import periods
from fleet.core.rules import schedule
from fleet.core.values.policy import PolicyValues, RuleKind, RuleTerms
from fleet.core.values.timeouts import plan_period
from fleet.core.values.tuning import TUNING, Tuning
from fleet.sandbox.queue import Deadline
from fleet.sandbox.world import World

TICK = timedelta(minutes=5)  # the longest

Progress = Callable[[float], None]  # is told the share that is done


@dataclass(frozen=True)
class Scenario:
    """What every contender faces."""

    new_world: Callable[[], World]  # a fresh one each time, at its start
    hours: float
    policy: PolicyValues
    rules: tuple[RuleTerms, ...] = ()
    tuning: Tuning = TUNING  # of our planner

    @property
    def tick(self) -> timedelta:
        """Every contender gets to react as often as we plan."""
        return plan_period(self.policy)

    @property
    def tick_hours(self) -> float:
        return self.tick / timedelta(hours=1)

    @property
    def tick_count(self) -> int:
        return round(self.hours / self.tick_hours) + 1

    def deadlines(self, world: World) -> list[Deadline]:
        """Every contender is judged by them, though only our planner knows of them."""
        rules = (rule for rule in self.rules if rule.kind is RuleKind.DEADLINE)
        edge = periods.EDGE.total_seconds()
        found = []
        for rule in schedule.expanded(rules, world.start, world.start + timedelta(hours=self.hours)):
            due = world.seconds(rule.ends_at or rule.starts_at)
            since = -math.inf if rule.takes_backlog else world.seconds(rule.starts_at) - edge
            found.append(Deadline(since=since, until=due - edge, due=due))
        return sorted(found, key=lambda deadline: deadline.due)

    def ticks(self, world: World) -> Iterator[datetime]:
        """Advances the world to each tick, the first at its start and the last at the scenario's end."""
        start = world.now
        tick = self.tick
        for index in range(self.tick_count):
            now = start + index * tick
            world.advance(now)
            yield now


def unreported(share: float) -> None:
    """For a caller that shows no progress."""
