"""Measures the memory of all of `serve`'s processes together, while its pages, watches and runs are in heavy use.

The figure is the sum of their proportional set sizes, which counts a page that they share once. It needs Linux.
"""

import argparse
import re
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import requests

from benchmarks import seed

TARGET_MB = 300
VISITORS = 8
SAMPLE_EVERY_SECONDS = 0.2
RESTING_SECONDS = 45
PATIENCE = {"LLM_CALL_SECONDS": "600", "LLM_RUN_SECONDS": "900"}  # the model answers only after the last page


class Sample(NamedTuple):
    megabytes: float
    of_web_server: float
    processes: int


class Gauge:
    def __init__(self, server: Any) -> None:
        self._pid = server.process.pid

    def during(self, function: Callable[..., None], *arguments: Any) -> list[Sample]:
        samples = []
        over = threading.Event()

        def keep_sampling() -> None:
            while not over.wait(SAMPLE_EVERY_SECONDS):
                samples.append(self._sample())

        sampler = threading.Thread(target=keep_sampling, daemon=True)
        sampler.start()
        function(*arguments)
        over.set()
        sampler.join()
        return samples

    def _sample(self) -> Sample:
        sizes = [_size(pid) for pid in _family(self._pid)]
        libraries = max(size.libraries for size in sizes)
        return Sample(libraries + sum(size.own for size in sizes), libraries + sizes[0].own, len(sizes))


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
    with seed.live_account() as account, _serving(folder, account.variables | PATIENCE) as server:
        user = User(server, account.model)
        gauge = Gauge(server)
        rows = {
            "one visitor, a watch and a run, at the peak": max(gauge.during(user.use, 1)),
            "eight visitors, a watch, a run and a diagnosis, at the peak": max(gauge.during(user.use_heavily, rounds)),
            "after all that, the median of 45 s": median_low(gauge.during(time.sleep, RESTING_SECONDS)),
            "a backtest from its page, at the peak": max(gauge.during(user.backtest)),
        }
        assert "Traceback" not in server.output, server.output
    print("| in use | all, MB | web server, MB | processes | target |\n|---|---|---|---|---|")
    for use, (together, web, count) in rows.items():
        verdict = "met" if together <= TARGET_MB else "MISSED"
        print(f"| {use} | {together:.0f} | {web:.0f} | {count} | {TARGET_MB}: {verdict} |")


class User:
    def __init__(self, server: Any, model: Any) -> None:
        client, pages = seed.client_and_pages()
        self._site = server.url
        self._model = model
        self._urls = [server.url + url for url in pages.values()]
        self._headers = {"Authorization": client.defaults["HTTP_AUTHORIZATION"], "Connection": "close"}
        self._cookies = {"sessionid": client.cookies["sessionid"].value}

    def use(self, visitors: int, *, diagnoses: int = 0) -> None:
        """Every page and a watch, while the model keeps a run and any diagnosis waiting."""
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

        self._model.script = slowly
        feedback.send("What does each kind of GPU cost us?", "ann")
        for instance in Instance.objects.managed().filter(phase="working").order_by("?")[:diagnoses]:
            diagnosis.request(instance, "ann")
        eventually(lambda: len(asked) > diagnoses)
        watched_at = FleetState.current().watched_at
        queue_task("fleet.watch.watch")
        with ThreadPoolExecutor(visitors) as threads:
            list(threads.map(self._get, self._urls))
        eventually(lambda: FleetState.current().watched_at > watched_at)
        may_answer.set()
        eventually(lambda: not Run.objects.filter(ending=Run.Ending.RUNNING).exists())

    def use_heavily(self, rounds: int) -> None:
        for _ in range(rounds):
            self.use(VISITORS, diagnoses=1)

    def backtest(self) -> None:
        from fleetwarden.models import Backtest
        from tests.fixtures.installation import eventually

        page = f"{self._site}/admin/backtest/"
        token = self._get(page).cookies["csrftoken"]
        jobs = "\n".join(["time,jobs", *(f"2026-03-02 {hour:02}:00,{40 + hour % 2 * 30}" for hour in range(24))])
        form = {"csrfmiddlewaretoken": token, "source": "file", "days": 1}
        requests.post(page, form, files={"file": ("jobs.csv", jobs)}, cookies=self._cookies | {"csrftoken": token})
        eventually(lambda: not Backtest.objects.running().exists())
        assert Backtest.objects.get().state == Backtest.State.DONE, Backtest.objects.get().outcome

    def _get(self, url: str) -> requests.Response:
        response = requests.get(url, headers=self._headers, cookies=self._cookies)
        assert response.status_code == 200 and not response.history, url
        return response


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
    parser.add_argument("--rounds", type=int, default=2, help="of heavy use (default: 2)")
    parser.add_argument("--postgres", default="", metavar="URL", help="an empty database, instead of SQLite")
    parser.add_argument("--seeded", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.seeded or seed.apart(Path(scratch), options.share, options.instances, 1, options.postgres)
        measure(folder, options.postgres, options.rounds)


if __name__ == "__main__":
    main()
