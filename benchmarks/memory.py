"""Measures the memory of all of `serve`'s processes together, while its pages, watches and runs are in heavy use.

The figure is the sum of their proportional set sizes, which counts a page that they share once. It needs Linux.
"""

import argparse
import re
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import requests

from benchmarks import seed

TARGET_MB = 300
VISITORS = 8
SAMPLE_EVERY_SECONDS = 0.2
RESTING_SAMPLES = 25


class Gauge:
    """Samples a server's memory on a thread of its own."""

    def __init__(self, server: Any) -> None:
        self.samples: list[tuple[float, float, int]] = []  # megabytes of all and of the web server, and processes
        self._server = server
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _sample(self) -> None:
        while not self._stopped.wait(SAMPLE_EVERY_SECONDS):
            sizes = [_size(pid) for pid in _family(self._server.process.pid)]
            libraries = max(size.libraries for size in sizes)
            together = libraries + sum(size.own for size in sizes)
            self.samples.append((together, libraries + sizes[0].own, len(sizes)))


class Size(NamedTuple):
    """In megabytes."""

    own: float  # its share of the pages that no file backs
    libraries: float  # whole, since other programs on this machine would take a share of them


def _family(first: int) -> list[int]:
    family = [first]
    for pid in family:
        with suppress(OSError):  # it has ended meanwhile
            for thread in Path(f"/proc/{pid}/task").iterdir():
                family += map(int, (thread / "children").read_text().split())
    return family


def _size(pid: int) -> Size:
    try:
        text = Path(f"/proc/{pid}/smaps_rollup").read_text()
    except OSError:
        return Size(0.0, 0.0)
    megabytes = Counter({name: int(kb) * 1024 / 1e6 for name, kb in re.findall(r"(\w+):\s*(\d+) kB", text)})
    return Size(megabytes["Pss"] - megabytes["Pss_File"], megabytes["Rss"] - megabytes["Anonymous"])


def measure(folder: Path, database_url: str, rounds: int) -> None:
    seed.set_up(folder, database_url)
    from tests.fixtures.installation import eventually

    with seed.live_account() as account, _serving(folder, account.variables) as server:
        client, pages = seed.client_and_pages()
        gauge = Gauge(server)
        for _ in range(rounds):
            _use(server, account.model, client, list(pages.values()))
        busy = len(gauge.samples)
        eventually(lambda: len(gauge.samples) >= busy + RESTING_SAMPLES)
        gauge.stop()
        assert "Traceback" not in server.output, server.output
    resting = sorted(gauge.samples[busy:])[RESTING_SAMPLES // 2]
    print("| when | all, MB | web server, MB | processes | target |\n|---|---|---|---|---|")
    for when, (together, web, count) in (("at rest after use", resting), ("at the peak", max(gauge.samples))):
        verdict = "met" if together <= TARGET_MB else "MISSED"
        print(f"| {when} | {together:.0f} | {web:.0f} | {count} | {TARGET_MB}: {verdict} |")


def _use(server: Any, model: Any, client: Any, urls: list[str]) -> None:
    """A watch and every page, while a run and a diagnosis wait for a slow model."""
    from agent import diagnosis
    from agent.models import Run
    from agent.triggers import feedback
    from agent.triggers.queueing import queue_task
    from fleet.models import FleetState, Instance
    from tests.fixtures.installation import eventually
    from tests.fixtures.model import call

    may_answer = threading.Event()
    asked = []

    def slowly(body: dict[str, Any]) -> Any:
        asked.append(body)
        may_answer.wait()
        if "tools" in body and body["messages"][-1]["role"] == "user":
            return call("query", table="instances", group_by="gpu")
        return "All is well."

    model.script = slowly
    feedback.send("What does each kind of GPU cost us?", "ann")
    diagnosis.request(Instance.objects.managed().filter(phase="working").order_by("?").first(), "ann")
    eventually(lambda: len(asked) >= 2)
    watched_at = FleetState.current().watched_at
    queue_task("fleet.watch.watch")
    login = f"sessionid={client.cookies['sessionid'].value}"
    headers = {"Authorization": client.defaults["HTTP_AUTHORIZATION"], "Cookie": login}
    with ThreadPoolExecutor(VISITORS) as visitors:
        for response in visitors.map(lambda url: requests.get(server.url + url, headers=headers), urls):
            assert response.status_code == 200 and not response.history, response.url
    eventually(lambda: FleetState.current().watched_at > watched_at)
    may_answer.set()
    eventually(lambda: not Run.objects.filter(ending=Run.Ending.RUNNING).exists())
    time.sleep(1)


@contextmanager
def _serving(folder: Path, variables: dict[str, str]) -> Iterator[Any]:
    from django.db import connections

    from tests.fixtures.installation import Installation

    database = folder / "sandbox.sqlite3"
    if database.exists():
        connections.close_all()
        database.rename(folder / "live.sqlite3")
        connections["default"].settings_dict["NAME"] = folder / "live.sqlite3"
    server = Installation(folder).serve(DATA_DIR=str(folder), **variables)
    try:
        yield server.await_greeting()
    finally:
        server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=30, help="live ones (default: 30, as max_instances)")
    parser.add_argument("--share", type=float, default=0.1, help="of two years' history (default: 0.1)")
    parser.add_argument("--rounds", type=int, default=4, help="of every page, a watch and a run (default: 4)")
    parser.add_argument("--postgres", default="", metavar="URL", help="an empty database, instead of SQLite")
    parser.add_argument("--seeded", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.seeded or seed.apart(Path(scratch), options.share, options.instances, 1, options.postgres)
        measure(folder, options.postgres, options.rounds)


if __name__ == "__main__":
    main()
