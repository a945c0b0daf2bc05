"""A fleet whose listing and queue a test writes by hand, watched by the real rules."""

from dataclasses import replace
from datetime import timedelta

from fleet.core import guard, planner
from fleet.core.guard import transitions
from fleet.core.values.demand import Demand, QueueWorker
from fleet.core.values.market import Host, Price, Quote, Rental, RentalStatus
from fleet.core.values.policy import PolicyValues, RuleTerms
from fleet.core.values.snapshot import Reading, Snapshot
from fleet.core.values.steps import ActorKind, Step, StepKind
from fleet.core.values.worker import Purpose
from fleet.core.watch.concerns import concerns
from fleet.core.watch.enforce import enforce
from fleet.core.watch.observe import observe
from tests.conftest import START

GOOD_HOST = {
    "gpu_name": "RTX 4090",
    "gpu_ram_gb": 24,
    "cpu_ram_gb": 256,
    "cpu_cores": 32,
    "cuda": 13.0,
    "verified": True,
    "reliability": 0.99,
    "country": "US",
    "download_mbps": 1000,
}


def offer(number=900, usd=1.0, *, disk=0.0, per_gb=0.0, ends_at=None, min_bid=None, bid=None, **host):
    """`usd` is the on-demand price. With `bid`, the offer is taken at that bid."""
    host = Host(**{"machine_id": number, "host_id": number, **GOOD_HOST, **host})
    price = Price(gpu_per_hour=usd, disk_per_hour=disk, download_per_gb=per_gb)
    quote = Quote(id=number, host=host, price=price, ends_at=ends_at, min_bid=min_bid or bid)
    return quote if bid is None else quote.at_bid(bid)


def launch_of(quote, purpose=Purpose.WORK):
    return Step(kind=StepKind.LAUNCH, reason="test", quote=quote, purpose=purpose)


def released_as_surplus(worker, now):
    return transitions.with_tally(transitions.released(worker, now), may_finish=True)


def step_on(kind, label):
    return Step(kind=kind, reason="test", label=label)


class Scene:
    def __init__(self, **policy):
        self.now = START
        self.snapshot = Snapshot(policy=PolicyValues(**policy))
        self.rentals = {}  # by label
        self.queue = {}  # by name
        self.rates = {}  # jobs finished and failed in an hour, by name
        self.pending, self.credit = 50, 1000.0
        self.vast_up = self.queue_up = self.lists_workers = True
        self.says = {}  # whatever else the queue reports
        self.gone, self.costs = {}, []
        self._counts, self._rented = {}, 0
        self.watch(0)

    def __getitem__(self, label):
        return self.snapshot.worker(label)

    def change(self, **fields):
        self.snapshot = replace(self.snapshot, **fields)

    def set_policy(self, **fields):
        self.change(policy=replace(self.snapshot.policy, **fields))

    def add_rule(self, kind, **terms):
        rule = RuleTerms(**{"id": len(self.snapshot.rules) + 1, "kind": kind, "starts_at": self.now, **terms})
        self.change(rules=(*self.snapshot.rules, rule))

    def show_offers(self, *quotes):
        self.change(quotes=quotes, quoted_at=self.now)

    def put(self, worker):
        others = self.snapshot.workers
        known = self[worker.label]
        self.change(workers=tuple(worker if w is known else w for w in others) if known else (*others, worker))

    def apply(self, transition, label):
        self.put(transition(self[label], self.now))

    def request(self, usd=1.0, *, purpose=Purpose.WORK, **terms):
        """A launch whose create is in doubt."""
        self._rented += 1
        label, step = f"fw-{self._rented}", launch_of(offer(self._rented, usd, **terms), purpose)
        self.put(transitions.requested(step, label, self.snapshot.policy, self.now))
        return label

    def list_rental(self, label, status=RentalStatus.LOADING):
        worker = self[label]
        price = replace(worker.price, on_demand_per_hour=None)
        rental = Rental(id=worker.offer_id + 100, label=label, status=status, host=worker.host, price=price)
        self.rentals[label] = replace(rental, is_bid=worker.price.is_bid)
        return rental.id

    def rent(self, usd=1.0, **terms):
        label = self.request(usd, **terms)
        self.put(transitions.created(self[label], self.list_rental(label), self.now))
        return label

    def bring_up(self, label, rate=60.0, failures=0.0):
        self.show(label, status=RentalStatus.RUNNING)
        self.queue[label] = QueueWorker(name=label, running=1, completed=0, failed=0)
        self.rates[label], self._counts[label] = (rate, failures), (0.0, 0.0)

    def working(self, *prices, rate=60.0, **terms):
        """Workers that have come up, one for each price, and have finished a job if their rate allows."""
        labels = [self.rent(usd, **terms) for usd in prices]
        for label in labels:
            self.bring_up(label, rate)
        self.watch(2, every=1)
        return labels

    def adopt(self, name, usd=1.0):
        self._rented += 1
        quote = offer(self._rented, usd)
        rental = Rental(id=self._rented + 100, status=RentalStatus.RUNNING, host=quote.host, price=quote.price)
        worker = transitions.adopted(rental, name, self.now)
        self.rentals[worker.label] = rental
        self.put(worker)
        return worker.label

    def show(self, label, **fields):
        self.rentals[label] = replace(self.rentals[label], **fields)

    def report(self, name, **fields):
        self.queue[name] = replace(self.queue[name], **fields)

    def idle(self, name):
        self.rates.pop(name)
        self.report(name, running=0)

    def halt(self, label, *, outbid=True):
        """A stop and an eviction look the same, unless there is evidence of the eviction."""
        self.show(label, status=RentalStatus.STOPPED, outbid=outbid)
        self.queue.pop(label, None)
        self.rates.pop(label, None)

    def watch(self, minutes=5, *, every=5, vanished=(), started_ago=0):
        for step in [every] * int(minutes // every) or [minutes]:
            self.now += timedelta(minutes=step)
            self._work(max(step, 0) / 60)
            workers = tuple(self.queue.values()) if self.lists_workers else None
            reading = Reading(
                started_at=self.now - timedelta(minutes=started_ago),
                rentals=tuple(self.rentals.values()) if self.vast_up else None,
                demand=Demand(pending=self.pending, workers=workers, **self.says) if self.queue_up else None,
                credit=self.credit,
                vanished=frozenset(vanished),
            )
            self._take(observe(self.snapshot, reading, self.now))

    def jump(self, **span):
        minutes = timedelta(**span).total_seconds() / 60
        self.watch(minutes, every=minutes)

    def destroy(self, label):
        for table in (self.rentals, self.queue, self.rates):
            table.pop(label, None)
        self._take(transitions.retired(self.snapshot, label, self.now))

    def steps(self):
        return {step.label: step.kind for step in enforce(self.snapshot, self.now)}

    def obey(self):
        for label, kind in self.steps().items():
            self.destroy(label) if kind is StepKind.DESTROY else self.apply(transitions.released, label)

    def judge(self, step, actor=ActorKind.PLANNER, **options):
        if actor is ActorKind.MODEL:
            options.setdefault("planned", planner.plan(self.snapshot, self.now).steps)
        return guard.judge(self.snapshot, step, actor, self.now, **options)

    def alerts(self):
        return {concern.kind: concern for concern in concerns(self.snapshot, self.now)}

    def _work(self, hours):
        for name, (rate, failures) in self.rates.items():
            done, failed = self._counts[name]
            done, failed = self._counts[name] = done + rate * hours, failed + failures * hours
            self.report(name, completed=int(done + 1e-6), failed=int(failed + 1e-6))

    def _take(self, update):
        self.snapshot = update.snapshot
        self.gone.update((worker.label, worker) for worker in update.gone)
        self.costs += update.costs


def warming(scene, **terms):
    label = scene.rent(**terms)
    scene.show(label, status=RentalStatus.RUNNING)
    scene.watch(1)
    return label
