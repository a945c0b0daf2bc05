"""Measures a quiet run, a watch, each page, operation, command and tool, with the full history and with a tenth of it.

The product runs as on a live account, against the sandbox and a scripted model on loopback.
"""

import argparse
import gc
import json
import math
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

from benchmarks import seed

Figures = dict[str, tuple[float, float]]  # by name: milliseconds on the clock, and of CPU

VISITS = ("page", "query", "tool", "operation", "command")
TARGETS = {"quiet run": 500, "watch": 2000, "reading": 2000, "run with": 2000, **dict.fromkeys(VISITS, 200)}
ROUNDS = 10


class Stopwatch:
    """Leaves out the time that the sandbox takes to answer. Pacing sleeps on simulated time, so it takes none."""

    def __init__(self) -> None:
        self.waited = 0.0

    def excluding(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            began = time.perf_counter()
            try:
                return function(*arguments)
            finally:
                self.waited += time.perf_counter() - began

        return timed

    def time(self, function: Callable[[], object]) -> tuple[float, float]:
        """Milliseconds on the clock, and of this thread's CPU."""
        self.waited, began, cpu = 0.0, time.perf_counter(), time.thread_time()
        function()
        return 1000 * (time.perf_counter() - began - self.waited), 1000 * (time.thread_time() - cpu)


def measure(folder: Path, database_url: str, requests: int) -> Figures:
    seed.set_up(folder, database_url)
    from fleet import clock

    with seed.live_account() as account, clock.use(clock.SimulatedClock(account.world.now)) as simulated:
        figures = _background(account.world, simulated)
        client, pages = seed.client_and_pages()
        gc.freeze()  # as `serve` does
        return figures | _visits(client, pages, folder, requests) | _five_launches()


def _background(world: Any, simulated: Any) -> Figures:
    from agent import tasks
    from agent.diagnosis import error_lines
    from agent.models import Run
    from agent.run import service
    from fleet import watch
    from fleet.models import FleetState
    from fleet.sandbox import wire

    stopwatch, watches, runs, readings = Stopwatch(), [], [], []

    def quiet_run() -> None:
        run = service.run_agent(trigger=Run.Trigger.SCHEDULE, watch_lasts=tasks.WATCH_LASTS)
        assert run.ending == "quiet", f"{run.ending}: {run.plan_reason}"

    with mock.patch.object(wire, "answer", stopwatch.excluding(wire.answer)):
        service.run_agent(force=True)  # loads the code, and lets the model read any alert
        for number in range(ROUNDS):
            simulated.advance(minutes=1)
            world.advance(simulated.now())
            FleetState.change(housekept_at=simulated.now() if number else None)
            watches.append(stopwatch.time(watch.watch))
            assert not FleetState.current().vast_error
            runs.append(stopwatch.time(quiet_run))
            readings.append(stopwatch.time(error_lines.read_logs))
    return {
        "quiet run (ms)": _each(median, runs),
        "watch (ms)": _each(median, watches[1:]),
        "watch (ms), with the hourly thinning and comparison of charges": watches[0],
        "reading of workers' logs (ms), a task that follows the watch": _each(median, readings),
    }


def _visits(client: Any, pages: dict[str, str], folder: Path, requests: int) -> Figures:
    """They take turns, so that a slow spell of the machine falls on all alike, and none finds its data still warm."""
    from django.db import transaction

    from fleet.sandbox import wire
    from tests.scale.uses import Uses

    def get(url: str) -> None:
        assert client.get(url).status_code == 200, url

    def timed(set_scene: Callable[[], Callable[[], object]]) -> tuple[float, float]:
        with transaction.atomic():
            times = stopwatch.time(set_scene())
            transaction.set_rollback(True)  # so that each round finds the same fleet
        return times

    stopwatch = Stopwatch()
    visits = {f"page {route}": partial(partial, get, url) for route, url in pages.items()}
    visits |= Uses(client, folder).by_title()
    with mock.patch.object(wire, "answer", stopwatch.excluding(wire.answer)):
        rounds = [{title: timed(visit) for title, visit in visits.items()} for _ in range(requests + 1)]
    return {title: _each(_p95, [times[title] for times in rounds[1:]]) for title in visits}  # the first loads the code


def _five_launches() -> Figures:
    """With no model, so the planner applies its own plan."""
    from django.test import override_settings

    from agent import tasks
    from agent.run import service
    from fleet.controls import policy
    from fleet.models import Action, Policy
    from fleet.sandbox import wire

    before = Policy.current()
    policy.change({"min_instances": before.min_instances + 5, "max_instances": before.max_instances + 5}, "ann")
    stopwatch = Stopwatch()
    with override_settings(LLM_MODEL=""), mock.patch.object(wire, "answer", stopwatch.excluding(wire.answer)):
        times = stopwatch.time(partial(service.run_agent, watch_lasts=10 * tasks.WATCH_LASTS))
    assert [(action.kind, action.status) for action in Action.objects.all()[:5]] == [("launch", "done")] * 5
    return {"run with five launches (ms)": times}


def _p95(values: list[float]) -> float:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]


def _each(summary: Callable[[Any], float], times: list[tuple[float, float]]) -> tuple[float, float]:
    wall, cpu = zip(*times, strict=True)
    return summary(wall), summary(cpu)


def report(tenth: Figures, full: Figures, *, by_cpu: bool) -> None:
    print("| figure | a tenth | full | ratio | CPU, a tenth | CPU, full | target |\n|---|---|---|---|---|---|---|")
    missed = 0
    for name in sorted(full, key=lambda name: -full[name][by_cpu] if name.startswith(VISITS) else -math.inf):
        small = tenth[name][by_cpu]
        large = full[name][by_cpu]
        target = next(limit for start, limit in TARGETS.items() if name.startswith(start))
        is_met = large < target and large <= 2 * small
        missed += not is_met
        title = re.sub(r"%\((\w+)\)s", r"{\1}", name)
        print(
            f"| {title} | {tenth[name][0]:.0f} | {full[name][0]:.0f} | {large / small:.1f} | "
            f"{tenth[name][1]:.0f} | {full[name][1]:.0f} | {target}: {'met' if is_met else 'MISSED'} |"
        )
    print(f"\nOf {len(full)} figures, {len(full) - missed} meet their targets.")


def _seed_and_measure(share: float, database_url: str, requests: int, pools: int) -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        print(f"Seeding and measuring {share:.0%} of the history.", file=sys.stderr)
        folder = seed.apart(Path(scratch), share, seed.INSTANCES, pools, database_url)
        arguments = [f"--seeded={folder}", f"--requests={requests}", f"--database-url={database_url}"]
        return json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.scale", *arguments]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20, help="for each page and use (default: 20)")
    parser.add_argument("--pools", type=int, default=1, help="that share the instances (default: 1)")
    parser.add_argument("--postgres", nargs=2, default=["", ""], metavar="URL", help="two empty databases")
    parser.add_argument("--cpu", action="store_true", help="judge by CPU time, for a machine that is busy")
    parser.add_argument("--seeded", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--database-url", default="", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.seeded:
        print(json.dumps(measure(options.seeded, options.database_url, options.requests)))
    else:
        sizes = zip((0.1, 1), options.postgres, strict=True)
        report(
            *(_seed_and_measure(share, url, options.requests, options.pools) for share, url in sizes),
            by_cpu=options.cpu,
        )


if __name__ == "__main__":
    main()
