"""The process that runs one backtest. It writes nothing to the database, so the watch never waits for it.

Each second it prints a line of JSON with the changes to the backtest's row. It ends when nobody reads those any more.
"""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import django

NICENESS = 15
TELL_EVERY_SECONDS = 1

_printing = threading.Lock()


def _tell(**changes: Any) -> None:
    try:
        with _printing:
            print(json.dumps(changes), flush=True)
    except OSError:
        os._exit(1)  # the server has gone


def _keep_telling(progress: dict[str, float]) -> None:
    while True:
        _tell(**progress)
        time.sleep(TELL_EVERY_SECONDS)


def _give_way() -> None:
    """Short of memory, Linux then ends this process, and not the one that enforces the limits."""
    os.nice(NICENESS)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000", "ascii")


def _replay(number: int, progress: dict[str, float]) -> None:
    from django.db import connections
    from django.urls import reverse

    from fleet import pools
    from fleet.backtest import report, study
    from fleet.errors import FleetError
    from fleetwarden.backtests import orders
    from fleetwarden.models import Backtest

    backtest = Backtest.objects.get(pk=number)
    try:
        with pools.use(backtest.pool):
            setup = orders.request_of(backtest.order).setup()
    except FleetError as error:
        _tell(state=Backtest.State.FAILED, outcome=str(error))
        return
    connections.close_all()
    _tell(demand=report.describe(setup), warning=setup.trace.too_coarse_for(setup.policy.max_wait_minutes))
    done = study.run(setup, lambda share: progress.update(progress=share))
    _tell(
        state=Backtest.State.DONE,
        outcome=f"{report.verdict(done)} {report.on_bids(done)}".strip(),
        report=report.as_html(done, script_url=reverse("admin:backtest_charts")),
        data=report.as_json(done),
    )


def _run() -> None:
    progress = {"progress": 0.0}
    _give_way()
    threading.Thread(target=_keep_telling, args=[progress], daemon=True).start()
    django.setup()
    _replay(int(sys.argv[1]), progress)
    os._exit(0)  # an ordinary exit aborts if the other thread is printing


if __name__ == "__main__":
    _run()
