"""The start script of the presets whose queues can't drain a worker, against a live server."""

import os
import signal
from datetime import timedelta

import pytest

from fleet import checkin
from fleet.controls.presets import PRESETS
from fleet.core.values.worker import Phase
from fleet.models import Instance
from tests.fixtures.installation import eventually
from tests.fixtures.queue_servers import program

# Like most workers, it finishes its job at the first signal, and drops it at the second.
WORKER = """
trap 'trap - TERM; stop=true' TERM
stop=false
echo $$ >"$FLEET_PROCESS_NAME.pid"
echo "began $CUDA_VISIBLE_DEVICES" >>journal
while [ -e hold ] || ! $stop; do sleep 0.02; done
echo "ended $CUDA_VISIBLE_DEVICES" >>journal
"""


@pytest.fixture
def launch(live_server, warming_instance, settings, spawn, tmp_path, monkeypatch):
    program("curl")
    settings.PUBLIC_URL = live_server.url
    monkeypatch.setattr("fleet.checkin.reports.GAP", timedelta())
    (tmp_path / "worker").write_text(WORKER)
    (tmp_path / "journal").touch()
    variables = {"FLEET_WORKER_NAME": "fw-1", "GPU_COUNT": "2", "CHECKIN_SECONDS": "0.1"}
    variables |= checkin.environment(warming_instance().label)
    return lambda command: spawn("sh", "-c", PRESETS["redis"]["start_script"], WORKER_COMMAND=command, **variables)


def said():
    return Instance.objects.get().check_in or {}


def after_more_check_ins():
    for _ in range(3):
        last = said().get("at")
        eventually(lambda last=last: said().get("at") != last)
    return said()["phase"], said()["running"]


def test_each_gpus_process_is_kept_running_drained_by_one_signal_and_resumed(launch, tmp_path):
    def journal():
        return sorted((tmp_path / "journal").read_text().splitlines())

    (tmp_path / "hold").touch()
    launch("MODEL=large sh worker")
    eventually(lambda: journal() == ["began 0", "began 1"])
    os.kill(int((tmp_path / "fw-1.gpu1.pid").read_text()), signal.SIGKILL)
    eventually(lambda: journal() == ["began 0", "began 1", "began 1"])

    Instance.objects.update(phase=Phase.DRAINING)
    assert after_more_check_ins() == ("working", None)
    (tmp_path / "hold").unlink()
    eventually(lambda: said()["running"] == 0)
    assert journal()[3:] == ["ended 0", "ended 1"]

    Instance.objects.update(phase=Phase.WORKING)
    eventually(lambda: len(journal()) == 7)


def test_a_command_that_never_stays_up_is_never_reported_as_working(launch):
    launch("false")
    assert after_more_check_ins() == ("warming", 0)
