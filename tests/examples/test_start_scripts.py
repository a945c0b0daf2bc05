"""The scripts run as vast.ai's `args` launch would run them, against a live server."""

import os
import shutil
from base64 import b64encode
from datetime import timedelta

import pytest

from fleet import checkin
from fleet.core.values.worker import Phase
from fleet.models import Instance, LogLine, Policy
from tests.fixtures.installation import eventually

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")

TAKE_A_JOB = """
for job in jobs/*; do
    [ -e "$job" ] || exit 75
    mv "$job" taken && exec sh taken
done
"""
# Fewer lines than one report may hold, so that none is dropped however slow the server is.
NUMBERS = [str(number) for number in range(1, 191)]
COUNT_SLOWLY = f"for number in $(seq {len(NUMBERS)}); do echo $number >/dev/stderr; sleep 0.003; done"
PROVER = {
    "CONTAINER_ID": "49983543",
    "CURIO_NODE_NAME": "fw-abc-1",
    "CURIO_LAYERS": "prover",
    "TUNNEL_TARGET": "tunnel@127.0.0.1",
    "TUNNEL_KEY": b64encode(b"private key\n").decode(),
    "TUNNEL_HOST_KEY": "ssh-ed25519 AAAA",
    "TUNNEL_FORWARDS": "5433:db:5433 1234:lotus:1234",
}


@pytest.fixture
def launch(live_server, warming_instance, settings, start, examples, monkeypatch):
    settings.PUBLIC_URL = live_server.url
    monkeypatch.setattr("fleet.checkin.reports.GAP", timedelta())
    Policy.current()
    Policy.objects.update(min_benchmark_jobs_per_hour=40)
    label = warming_instance().label

    def launch(script, **variables):
        start("sh", "-c", (examples / script).read_text(), **checkin.environment(label), **variables)

    return launch


@pytest.fixture
def worker(launch, tmp_path):
    (tmp_path / "jobs").mkdir()
    variables = {"JOB_COMMAND": TAKE_A_JOB, "CHECKIN_SECONDS": "0.05", "IDLE_SECONDS": "0.05"}
    return lambda **changes: launch("worker.sh", **variables | changes)


@pytest.fixture
def add_job(tmp_path):
    def add(name, script="true"):
        (tmp_path / name).write_text(script)
        return (tmp_path / name).rename(tmp_path / "jobs" / name)

    return add


@pytest.fixture
def prover(launch, tmp_path):
    """`curio`, `psql` and `ssh` are stand-ins that record how they were called."""
    record = 'echo "$CURIO_LISTEN $CURIO_DB_LOAD_BALANCE" >"run-$CONTAINER_ID"'
    (tmp_path / "bin").mkdir()
    stand_in(tmp_path, "curio", f'[ "$1" = run ] || exit 0; {record}; exec sleep 600')
    stand_in(tmp_path, "ssh", 'echo "$@" >ssh-arguments; exec sleep 600')
    stand_in(tmp_path, "psql", "echo 0")
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    return lambda **changes: launch("curio-prover.sh", PATH=path, **PROVER | changes)


def stand_in(folder, program, script):
    (folder / "bin" / program).write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bin" / program).chmod(0o755)


def reports(**expected):
    said = Instance.objects.get().check_in or {}
    return all(said.get(field) == value for field, value in expected.items())


def logged(text):
    return LogLine.objects.filter(text=text).exists()


def whole_log():
    return list(LogLine.objects.order_by("id").values_list("text", flat=True))


def await_reports(count):
    seen = set()
    eventually(lambda: seen.add(Instance.objects.get().check_in["at"]) or len(seen) > count)


@pytest.mark.parametrize("script", ["worker.sh", "curio-prover.sh"])
def test_a_script_fits_the_shortest_limit_reported_for_vast_ai(examples, script):
    assert len((examples / script).read_bytes()) <= 4048


def test_the_worker_benchmarks_works_drains_and_resumes(worker, add_job, tmp_path):
    add_job("1")
    add_job("2", "exit 1")
    add_job("3", "touch began; until [ -e finish ]; do sleep 0.03; done")
    worker(BENCHMARK_COMMAND="echo measuring; echo 95.5")
    eventually(lambda: reports(phase="working", benchmark_jobs_per_hour=95.5, running=1, completed=1, failed=1))
    eventually((tmp_path / "began").exists)

    Instance.objects.update(phase=Phase.DRAINING)
    waiting = add_job("4")
    await_reports(3)
    assert reports(running=1)
    (tmp_path / "finish").touch()
    eventually(lambda: reports(running=0, completed=2))
    await_reports(3)
    assert waiting.exists()

    Instance.objects.update(phase=Phase.WORKING)
    eventually(lambda: reports(completed=3))


def test_a_worker_that_misses_the_pass_mark_takes_no_job(worker, add_job):
    waiting = add_job("1")
    worker(BENCHMARK_COMMAND="echo 30")

    eventually(lambda: reports(benchmark_jobs_per_hour=30))
    await_reports(3)

    assert reports(phase="warming")
    assert waiting.exists()


def test_a_failed_setup_is_reported_with_its_output(worker):
    worker(SETUP_COMMAND=r"""printf 'no "disk" at C:\\data \377\n'; false""")

    eventually(lambda: reports(phase="failed"))
    assert whole_log() == ['no "disk" at C:\\data \ufffd', "The setup failed."]


def test_no_line_is_lost_or_doubled_while_the_worker_checks_in(worker):
    worker(SETUP_COMMAND=f"{COUNT_SLOWLY}; false", CHECKIN_SECONDS="0")

    eventually(lambda: reports(phase="failed"))

    assert whole_log() == [*NUMBERS, "The setup failed."]


def test_no_line_is_lost_or_doubled_while_the_prover_checks_in(prover, tmp_path):
    stand_in(tmp_path, "sleep", f'[ "$1" = 60 ] || exec {shutil.which("sleep")} "$1"')
    stand_in(tmp_path, "curio", f'[ "$1" = run ] || exit 0; {COUNT_SLOWLY}; exec sleep 600')
    prover()

    eventually(lambda: logged(NUMBERS[-1]))

    assert whole_log() == NUMBERS


def test_a_command_may_open_its_output_by_name(worker):
    worker(SETUP_COMMAND="echo first; echo second >/dev/stderr; echo third | tee /dev/stdout; false")

    eventually(lambda: reports(phase="failed"))

    assert whole_log() == ["first", "second", "third", "third", "The setup failed."]


@pytest.mark.skipif(not shutil.which("fallocate"), reason="needs fallocate")
def test_output_that_was_sent_takes_no_disk(worker, tmp_path):
    worker(SETUP_COMMAND="seq 1000000; false")

    eventually(lambda: logged("The setup failed."))

    (log,) = tmp_path.glob("tmp.*/log")
    eventually(lambda: log.stat().st_blocks * 512 < 100_000)


def test_each_prover_gets_its_own_address_and_a_tunnel_home(prover, tmp_path):
    def written(name):
        return eventually(lambda: (tmp_path / name).exists() and (tmp_path / name).read_text())

    prover(CONTAINER_ID="49983543", BENCHMARK_COMMAND="echo 90")
    prover(CONTAINER_ID="49993543")

    assert written("run-49983543") == "127.1.19.249:23543 false\n"
    assert written("run-49993543") == "127.1.19.250:23543 false\n"
    assert "-L 127.0.0.1:5433:db:5433 -L 127.0.0.1:1234:lotus:1234 tunnel@127.0.0.1" in written("ssh-arguments")
    assert reports(benchmark_jobs_per_hour=90)


def test_a_prover_that_lacks_a_setting_says_which(prover):
    prover(TUNNEL_KEY="")

    eventually(lambda: reports(phase="failed"))
    assert logged("TUNNEL_KEY is not set.")


def test_a_prover_outlasts_an_outage_of_the_database(prover, tmp_path):
    exits_ten_times = '[ "$1" = run ] || exit 0; echo >>tries; [ "$(wc -l <tries)" -gt 10 ] || exit 1; touch up'
    stand_in(tmp_path, "curio", f"{exits_ten_times}; exec sleep 600")

    prover(RESTART_SECONDS="0")

    eventually((tmp_path / "up").exists)
    assert not reports(phase="failed")
