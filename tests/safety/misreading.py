"""A world whose answers can be well formed and wrong."""

from dataclasses import dataclass, field, replace

from fleet.core.values.policy import DEFAULT_POOL
from fleet.sandbox.world import World


def _each_worker(demand, **changes):
    return replace(demand, workers=demand.workers and tuple(replace(each, **changes) for each in demand.workers))


WRONG_DEMANDS = {
    "an empty queue": lambda true: replace(true, pending=0, oldest_pending_seconds=0),
    "a huge queue": lambda true: replace(true, pending=10**8),
    "an ancient job": lambda true: replace(true, pending=true.pending + 1, oldest_pending_seconds=1.7e9),
    "a huge promise": lambda true: replace(true, upcoming=10**6),
    "counters at zero": lambda true: _each_worker(replace(true, completed=0), completed=0, failed=0),
    "huge counters": lambda true: _each_worker(replace(true, completed=10**12), completed=10**11),
    "no workers": lambda true: replace(true, workers=(), running=0),
    "idle workers": lambda true: _each_worker(replace(true, running=0), running=0),
}
FROZEN = "a frozen queue"


@dataclass(kw_only=True)
class Misreading(World):
    wrong_demand: str = ""
    price_factor: float = 1.0  # in listings
    misread_at: float | None = None  # when it last gave a wrong reading of the queue
    last_demands: dict = field(default_factory=dict, repr=False)  # by pool

    def demand(self, pool=DEFAULT_POOL):
        if self.wrong_demand:
            self.misread_at = self.time
        if self.wrong_demand != FROZEN or pool not in self.last_demands:
            self.last_demands[pool] = WRONG_DEMANDS.get(self.wrong_demand, lambda true: true)(super().demand(pool))
        return self.last_demands[pool]

    def rentals(self):
        return tuple(map(self.rental_of, self.instances.values())) if self.price_factor != 1 else super().rentals()

    def rental_of(self, instance):
        rental = super().rental_of(instance)
        if self.price_factor == 1:
            return rental
        return replace(rental, price=replace(rental.price, gpu_per_hour=rental.price.gpu_per_hour * self.price_factor))
