"""Of workers that don't all fit a limit, chooses those that do the most work."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import NamedTuple

from fleet.core.money.accrual import reserved_usd
from fleet.core.values.worker import Worker

# In a large fleet the best value surely stays and the worst surely goes. All sets of those between are compared.
MOST_COMPARED = 12
SAME_WORK = 0.1  # of the slowest worker's. A set that gains less than this is not worth a higher price.


class _Choice(NamedTuple):
    usd: float
    work: float
    workers: list[Worker]


def most_work(workers: list[Worker], rates: Mapping[str, float], fits: Callable[[list[Worker]], bool]) -> list[Worker]:
    """`fits` says whether the limit has room for these. Where it has for some, it has for any that cost less."""
    if not workers or fits(workers):
        return workers
    ranked = sorted(workers, key=lambda worker: reserved_usd(worker) / rates[worker.label])
    too_many = bisect_left(range(len(ranked)), True, key=lambda count: not fits(ranked[:count]))
    first = max(min(too_many - MOST_COMPARED // 2, len(ranked) - MOST_COMPARED), 0)
    sure = ranked[:first]
    choices = _worthwhile(ranked[first : first + MOST_COMPARED], rates)
    too_dear = bisect_left(choices, True, key=lambda choice: not fits(sure + choice.workers))
    kept = sure + choices[max(too_dear - 1, 0)].workers
    for worker in sorted(ranked[first + MOST_COMPARED :], key=reserved_usd):
        if not fits([*kept, worker]):
            break
        kept.append(worker)
    return kept


def _worthwhile(workers: list[Worker], rates: Mapping[str, float]) -> list[_Choice]:
    """The sets that do more than every cheaper one, from the empty set up."""
    choices = [_Choice(0.0, 0.0, [])]
    for worker in workers:
        usd = reserved_usd(worker)
        larger = [_Choice(each.usd + usd, each.work + rates[worker.label], [*each.workers, worker]) for each in choices]
        choices = _rising(choices + larger, 0.0)
    return _rising(choices, SAME_WORK * min(rates[worker.label] for worker in workers))


def _rising(choices: list[_Choice], least_gain: float) -> list[_Choice]:
    kept: list[_Choice] = []
    for choice in sorted(choices, key=lambda each: (each.usd, -each.work)):
        if not kept or choice.work > kept[-1].work + least_gain:
            kept.append(choice)
    return kept
