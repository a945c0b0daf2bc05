"""Starting a backtest's process, and keeping its row true for as long as that lives."""

import json
import logging
import os
import subprocess
import sys
import threading
from contextlib import closing, suppress
from datetime import timedelta

from django.core.files.uploadedfile import UploadedFile
from django.db import DatabaseError, IntegrityError, connection, transaction

from fleet import clock, pools
from fleet.errors import FleetError
from fleetwarden.backtests import orders, replay
from fleetwarden.models import Backtest

logger = logging.getLogger(__name__)

KEPT = 10
LONGEST = timedelta(hours=2)
TOO_LONG = "It was stopped after two hours. Replay fewer days, or leave out the other autoscalers."
DIED = "Its process ended early. The server's log may say why. If memory ran out, replay fewer days or jobs."
ONE_AT_A_TIME = "Another backtest is running, and only one runs at a time. Wait for it, or stop it."


def start(order: orders.Order, upload: "UploadedFile[bytes] | None", author: str) -> Backtest:
    """In the current pool. Raises FleetError."""
    Backtest.objects.silent().update(state=Backtest.State.INTERRUPTED)
    if Backtest.objects.running().exists():
        raise FleetError(ONE_AT_A_TIME)
    if upload:
        order = {**order, "file": orders.keep(upload)}
    now = clock.now()
    try:
        with transaction.atomic():
            backtest = Backtest.objects.create(
                pool=pools.current(), author=author, order=order, started_at=now, seen_at=now
            )
    except IntegrityError:
        raise FleetError(ONE_AT_A_TIME) from None
    _forget_old()
    threading.Thread(target=_attend, args=[backtest], name="backtest", daemon=True).start()
    return backtest


def stop(number: int, author: str) -> None:
    """Whichever server runs it sees this within a second."""
    _end(number, Backtest.State.STOPPED, f"{author} stopped it.")


def _end(number: int, state: Backtest.State, outcome: str) -> None:
    Backtest.objects.running().filter(pk=number).update(state=state, outcome=outcome, seen_at=clock.now())


def _forget_old() -> None:
    newest = dict(Backtest.objects.values_list("id", "order")[:KEPT])
    Backtest.objects.exclude(id__in=newest).delete()
    orders.remove_uploads(but_those_of=newest.values())


def _attend(backtest: Backtest) -> None:
    with closing(connection):
        try:
            with _process(backtest) as process:
                try:
                    _follow(backtest, process)
                finally:
                    process.kill()
        except (OSError, ValueError, DatabaseError):
            logger.exception("Backtest %s could not be followed.", backtest.pk)
        with suppress(DatabaseError):  # its silence then tells
            _end(backtest.pk, Backtest.State.FAILED, DIED)


def _process(backtest: Backtest) -> "subprocess.Popen[bytes]":
    # It has our settings already. A .env that was edited since our start could lead it to another database.
    environment = os.environ | {"ENV_FILE": os.devnull, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-m", replay.__name__, str(backtest.pk)]
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment, start_new_session=True
    )


def _follow(backtest: Backtest, process: "subprocess.Popen[bytes]") -> None:
    for line in process.stdout or ():
        if clock.now() - backtest.started_at > LONGEST:
            _end(backtest.pk, Backtest.State.FAILED, TOO_LONG)
        if not Backtest.objects.running().filter(pk=backtest.pk).update(seen_at=clock.now(), **json.loads(line)):
            return
