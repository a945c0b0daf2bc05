"""A sandbox week with 20% bad hosts, then a day with a broken image, through the real service.

With --reader, a scripted model reads the workers' logs. Otherwise no model is set.
"""

import argparse
import sys
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime

from tqdm import tqdm

from benchmarks import sandboxed

START = datetime(2026, 3, 2, tzinfo=UTC)


@contextmanager
def new_ward(seed, shape, bad_share):
    """On a database that is rolled back afterwards."""
    from django.db import transaction

    from agent.run.service import run_agent
    from fleet import clock, store
    from fleet.sandbox import store as sandbox
    from fleet.sandbox.arrivals import Shape
    from fleet.sandbox.conditions import Conditions
    from fleet.sandbox.world import World
    from tests.safety.ward import Ward

    world = World(seed, START, conditions=Conditions(bad_share=bad_share), arrivals=Shape(shape, 600))
    with transaction.atomic(), clock.use(clock.SimulatedClock(START)) as simulated, sandbox.use(world):

        def tick(now):
            simulated.sleep((now - simulated.now()).total_seconds())
            run_agent()
            return store.load()

        yield Ward(world, tick)
        transaction.set_rollback(True)


@contextmanager
def scripted_reader():
    from django.test import override_settings

    from tests.agent.log_reader import log_reader
    from tests.fixtures.model import FakeModel

    with (
        FakeModel(log_reader, keep_requests=False) as model,
        override_settings(LLM_MODEL="reader", OPENAI_BASE_URL=model.url),
    ):
        yield


def follow(ward, hours):
    for _ in tqdm(range(hours), unit="hour", leave=False, disable=None):
        ward.run(hours=1)


def sick_week(seed, days, bad_share=0.2):
    from agent.models import RequestedDiagnosis

    with new_ward(seed, "daily", bad_share) as ward:
        follow(ward, days * 24)
        uses = list(RequestedDiagnosis.objects.values_list("prompt_tokens", "completion_tokens"))
    books = ward.world.books
    bad = sum(instance.nature.is_bad for instance in books.instances)
    print(f"{days} days, seed {seed}: {len(books.instances)} launches, {bad} on bad hosts, ${books.spent():.0f} spent")
    bills = [books.categories_of(instance) for instance in books.instances if instance.nature.is_bad]
    billed, wasted = sum(sum(bill.values()) for bill in bills), sum(bill["failed"] for bill in bills)
    print(f"  billed on bad hosts: ${billed:.2f}, of which ${wasted:.2f} for GPUs that couldn't work")
    print(f"  jobs on time: {books.on_time_share(120):.1%}; cut off by a destroy: {books.jobs_lost}")
    print(f"  diagnoses woken by error lines: {len(uses)}, for {sum(map(sum, uses)):,} tokens")
    for trouble, minutes in sorted(ward.lasted.items()):
        print(f"  {trouble}: {len(minutes)}, for {max(minutes.values()):.0f} minutes at most")
    misses = {
        "billed past their deadline": ward.overdue,
        "rented on a banned machine": ward.rented_while_banned,
        "sound machines banned, other than for their price": ward.wrongly_banned,
        f"destroyed before they were up, of {len(ward.slow_starters)} slow starters": ward.slow_starters_destroyed,
    }
    for name, ids in misses.items():
        print(f"  {name}: {len(ids)}")
    return not any(misses.values())


def broken_image(seed):
    from fleet.core.guard.breaker import FAILURES_TO_HALT
    from fleet.models import Action, Policy

    with new_ward(seed, "steady", bad_share=0) as ward:
        ward.world.bad_images.add(Policy.current().image)
        follow(ward, 24)
        probes = Action.objects.filter(purpose="probe", status=Action.Status.DONE).count()
    instances = ward.world.books.instances
    first_failure = min(instance.destroyed_at or ward.world.time for instance in instances)
    first_round = max(sum(instance.rented_at < first_failure for instance in instances), FAILURES_TO_HALT)
    others = len(instances) - first_round - probes
    print(f"A day with a broken image: {first_round} launches in the first round, {probes} probes, {others} others")
    print(f"  spent: ${ward.world.books.spent():.2f}")
    return not others


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=21)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--bad-share", type=float, default=0.2)
    parser.add_argument("--reader", action="store_true", help="have a scripted model read the logs")
    options = parser.parse_args()
    sandboxed.set_up()
    with scripted_reader() if options.reader else nullcontext():
        passed = [sick_week(options.seed, options.days, options.bad_share), broken_image(options.seed)]
    sys.exit(0 if all(passed) else "A target was missed.")


if __name__ == "__main__":
    main()
