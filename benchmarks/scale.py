"""Measures a quiet run, a watch, each page, query and process, with the full history and with a tenth of it.

The product runs as on a live account, against the sandbox and a scripted model on loopback. It needs Linux.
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

Figures = dict[str, tuple[float, float | None]]  # by name: the figure, and for a time its CPU time

TARGETS = {"quiet run (ms)": 500, "watch (ms)": 2000, "reading": 2000, "page": 200, "query": 200, "memory": 200}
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
        return figures | _pages(client, pages, requests)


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


def _pages(client: Any, pages: dict[str, str], requests: int) -> Figures:
    """They take turns, so that a slow spell of the machine falls on all alike, and none finds its data still warm."""
    from fleet.sandbox import wire
    from fleetwarden.access import tokens
    from tests.scale.fleet import queries

    assistant = {"Authorization": f"Bearer {tokens.create('assistant', 'operator', 'ann', for_assistant=True)}"}

    def get(url: str) -> None:
        assert client.get(url).status_code == 200, url

    def ask(body: dict[str, Any]) -> None:
        result = client.post("/mcp", body, "application/json", headers=assistant).json()["result"]
        assert not result.get("isError"), result

    stopwatch = Stopwatch()
    visits = {f"page {route}": partial(get, url) for route, url in pages.items()}
    visits |= {title: partial(ask, body) for title, body in queries().items()}
    with mock.patch.object(wire, "answer", stopwatch.excluding(wire.answer)):
        rounds = [{title: stopwatch.time(visit) for title, visit in visits.items()} for _ in range(requests)]
    return {title: _each(_p95, [times[title] for times in rounds]) for title in visits}


def _p95(values: list[float]) -> float:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]


def _each(summary: Callable[[Any], float], times: list[tuple[float, float]]) -> tuple[float, float]:
    wall, cpu = zip(*times, strict=True)
    return summary(wall), summary(cpu)


def report(tenth: Figures, full: Figures) -> None:
    print("| figure | a tenth | full | ratio | CPU, a tenth | CPU, full | target |\n|---|---|---|---|---|---|---|")
    for name in sorted(full, key=lambda name: -full[name][0] if name.startswith(("page", "query")) else -math.inf):
        (small, small_cpu), (large, large_cpu) = tenth[name], full[name]
        target = next(limit for start, limit in TARGETS.items() if name.startswith(start))
        cpu = f"{small_cpu:.0f} | {large_cpu:.0f}" if large_cpu else " | "
        verdict = "met" if large < target and large <= 2 * small else "MISSED"
        title = re.sub(r"%\((\w+)\)s", r"{\1}", re.sub("^page |^(?=query)", "p95 (ms) ", name))
        print(f"| {title} | {small:.0f} | {large:.0f} | {large / small:.1f} | {cpu} | {target}: {verdict} |")


def _seed_and_measure(share: float, database_url: str, requests: int, pools: int) -> Figures:
    """In processes of their own, since Django takes one database, and memory isn't given back."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, database = f"{scratch}/data", f"--database-url={database_url}"
        print(f"Seeding and measuring {share:.0%} of the history.", file=sys.stderr)
        subprocess.check_output(
            [sys.executable, "-m", "benchmarks.seed", folder, f"--share={share}", f"--pools={pools}", database]
        )
        command = [sys.executable, "-m", "benchmarks.scale", f"--seeded={folder}", f"--requests={requests}", database]
        return json.loads(subprocess.check_output(command))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20, help="for each page and query (default: 20)")
    parser.add_argument("--pools", type=int, default=1, help="that share the instances (default: 1)")
    parser.add_argument("--postgres", nargs=2, default=["", ""], metavar="URL", help="two empty databases")
    parser.add_argument("--seeded", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--database-url", default="", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.seeded:
        print(json.dumps(measure(options.seeded, options.database_url, options.requests)))
    else:
        sizes = zip((0.1, 1), options.postgres, strict=True)
        report(*(_seed_and_measure(share, url, options.requests, options.pools) for share, url in sizes))


if __name__ == "__main__":
    main()
