"""The part that all presets share, run as vast.ai's `args` launch would run it, against a live server."""

import os
import signal
import sys

import pytest

from fleet import clock
from fleet.core.values.demand import Failures, OutcomeRecord
from fleet.core.values.trend import Trend
from fleet.core.values.worker import Phase
from fleet.models import FleetState, Policy, columns
from tests.fixtures.installation import eventually
from tests.fixtures.rented_host import SLEEP, STAY

TAKE_A_JOB = """
for job in jobs/*; do
    mv "$job" "taken.$FLEET_SLOT" 2>/dev/null && exec sh "taken.$FLEET_SLOT"
done
exit 75
"""
HELD = f"echo $CUDA_VISIBLE_DEVICES >>began; until [ -e finish ]; do {SLEEP} 0.03; done; echo >>ended"
# Like most workers, it finishes its job at the first signal, and drops it at the second.
WORKER = """
trap 'trap - TERM; stop=true' TERM
stop=false
echo $$ >"$FLEET_PROCESS_NAME.pid"
echo "began $CUDA_VISIBLE_DEVICES" >>journal
while [ -e hold ] || ! $stop; do sleep 0.02; done
echo "ended $CUDA_VISIBLE_DEVICES" >>journal
"""
RQ = {"RQ_REDIS_URL": "redis://127.0.0.1:1", "FLEET_QUEUES": "jobs"}


@pytest.fixture
def add_job(host):
    (host.folder / "jobs").mkdir()
    host.variables["JOB_COMMAND"] = TAKE_A_JOB

    def add(name, script="true"):
        (host.folder / name).write_text(script)
        return (host.folder / name).rename(host.folder / "jobs" / name)

    return add


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_worker_benchmarks_works_drains_and_resumes(host, server, add_job, shell):
    add_job("1")
    add_job("2", "exit 1")
    add_job("3", HELD)
    host.run("generic", shell, BENCHMARK_COMMAND="echo measuring; echo 95.5")
    host.lines("began", 1)
    eventually(lambda: server.said(phase="working", benchmark_jobs_per_hour=95.5, running=1, completed=1, failed=1))

    server.set_phase(Phase.DRAINING)
    waiting = add_job("4")
    server.await_check_ins()
    assert server.said(running=1)
    (host.folder / "finish").touch()
    eventually(lambda: server.said(running=0, completed=2))
    server.await_check_ins()
    assert waiting.exists()

    server.set_phase(Phase.WORKING)
    eventually(lambda: server.said(completed=3))


@pytest.mark.parametrize(("slots", "gpus_seen"), [("", ["0", "1"]), ("1", [""])])
def test_each_gpu_has_a_process_unless_one_is_to_have_them_all(host, server, add_job, slots, gpus_seen):
    add_job("1", HELD)
    add_job("2", HELD)
    host.run("generic", GPU_COUNT="2", FLEET_SLOTS=slots)

    host.lines("began", len(gpus_seen))
    server.await_check_ins()
    assert sorted(host.lines("began")) == gpus_seen
    assert server.said(running=len(gpus_seen))


def test_a_worker_that_misses_the_pass_mark_takes_no_job(host, server, add_job):
    Policy.current()
    Policy.objects.update(min_benchmark_jobs_per_hour=40)
    waiting = add_job("1")
    host.run("generic", BENCHMARK_COMMAND="echo 30")

    eventually(lambda: server.said(benchmark_jobs_per_hour=30))
    server.await_check_ins()
    assert server.said(phase="warming") and waiting.exists()


def test_an_instance_that_was_released_while_it_loaded_starts_no_worker_until_it_is_resumed(host, server):
    host.stand_in(rq=f"echo >>starts; {STAY}")
    server.set_phase(Phase.DRAINING)
    host.run("rq", **RQ)

    server.await_check_ins(5)
    assert not host.lines("starts") and server.said(running=0)
    server.set_phase(Phase.WARMING)
    host.lines("starts", 1)


def test_jobs_that_keep_failing_slow_the_worker_down(host, server):
    host.stand_in(sleep=f"case $1 in *.[05]) echo $1 >>pauses ;; esac; exec {SLEEP} 0.01")
    host.run("generic", JOB_COMMAND='[ "$(wc -l <pauses)" = 7 ] && [ ! -e mended ] && touch mended')

    assert host.lines("pauses", 8)[:8] == ["0.0", "0.0", "0.0", "0.0", "0.5", "1.0", "1.5", "0.0"]


def test_a_set_up_is_tried_again_and_its_last_failure_is_reported_with_its_output(host, server, add_job):
    host.run("generic", SETUP_COMMAND=r"""printf 'no "disk" at C:\\data \377\n'; false""")

    eventually(lambda: server.said(phase="failed"))
    eventually(lambda: server.log() == ['no "disk" at C:\\data \ufffd'] * 3 + ["SETUP_COMMAND failed three times."])
    (host.folder / "output").unlink()  # It isn't text.


def test_with_no_server_to_tell_a_failure_ends_the_container(host):
    assert host.run("rq", FLEET_QUEUES="jobs").wait(20) == 1
    assert host.lines("output", 1) == ["RQ_REDIS_URL is not set."]


def test_each_line_reaches_the_server_and_the_containers_log_once(host, server, add_job):
    numbers = [str(number) for number in range(1, 101)]
    host.run("generic", SETUP_COMMAND=f"for number in $(seq 100); do echo $number >/dev/stderr; {SLEEP} 0.005; done")

    eventually(lambda: numbers[-1] in server.log())
    assert server.log() == host.lines("output") == numbers


def test_the_output_that_is_kept_for_the_server_stays_small(host, server, add_job):
    host.run("generic", SETUP_COMMAND="seq 1000000")
    eventually(lambda: server.said(phase="working"))
    server.await_check_ins()
    add_job("1", "echo later")

    eventually(lambda: "later" in server.log())
    (log,) = host.folder.glob("tmp.*/log")
    assert log.stat().st_size < 4_000_000


@pytest.mark.parametrize("on_path", [True, False])
def test_an_image_with_python_checks_in_without_curl(host, server, on_path):
    host.has_only(*["python3"] * on_path)
    worker = "import os, time; print('up'); open(os.environ['FLEET_STATE'] + '/slot.0', 'w').write('1 4 2\\n')"
    host.stand_in(rq="")
    (host.folder / "bin/rq").write_text(f"#!{sys.executable}\n{worker}; time.sleep(600)")
    host.run("rq", **RQ)

    eventually(lambda: server.said(phase="", running=1, completed=4, failed=2) and server.log() == ["up"])


def test_a_worker_that_dies_holds_nothing_and_keeps_its_counters(host, server):
    host.stand_in(rq=f'[ -e once ] && {STAY}; touch once; echo 1 4 2 >"$FLEET_STATE/slot.0"; exit 3')
    host.run("rq", **RQ)

    eventually(lambda: "The worker of slot 0 exited with status 3." in server.log())
    eventually(lambda: server.said(running=0, completed=4, failed=2))


def test_sigterm_lets_the_job_in_hand_finish_and_starts_no_other(host, server, add_job):
    add_job("1", HELD)
    waiting = add_job("2")
    container = host.run("generic")
    host.lines("began", 1)

    container.terminate()
    eventually(lambda: list(host.folder.glob("tmp.*/drain")))
    assert container.poll() is None
    (host.folder / "finish").touch()

    assert container.wait(20) == 0
    assert host.lines("ended") and waiting.exists()


def test_sigterm_cuts_the_set_up_short(host, server, add_job):
    container = host.run("generic", SETUP_COMMAND=f"echo >>began; {STAY}")
    host.lines("began", 1)
    container.terminate()
    assert container.wait(20) == 0


def test_a_command_is_kept_running_drained_by_one_signal_and_resumed(host, server):
    (host.folder / "worker").write_text(WORKER)
    (host.folder / "hold").touch()
    container = host.run("redis", WORKER_COMMAND="MODEL=large sh worker", GPU_COUNT="2")
    assert sorted(host.lines("journal", 2)) == ["began 0", "began 1"]
    os.kill(int((host.folder / "fw-abc-1.gpu1.pid").read_text()), signal.SIGKILL)
    assert host.lines("journal", 3)[2] == "began 1"
    eventually(lambda: server.said(phase="working"))

    server.set_phase(Phase.DRAINING)
    server.await_check_ins()
    assert server.said(phase="working", running=None)
    (host.folder / "hold").unlink()
    eventually(lambda: server.said(running=0))
    assert sorted(host.lines("journal")[3:]) == ["ended 0", "ended 1"]

    server.set_phase(Phase.WORKING)
    host.lines("journal", 7)
    container.terminate()
    assert container.wait(20) == 0
    assert sorted(host.lines("journal")[7:]) == ["ended 0", "ended 1"]


def test_a_command_whose_jobs_keep_failing_finishes_its_job_and_rests(host, server):
    def queue_shows(failed):
        spell = Failures(since=clock.now(), last_at=clock.now(), failed=failed, lead=5, alarming=True)
        FleetState.change(trend=columns.to_json(Trend(outcomes=OutcomeRecord(failures=spell))))

    rest = f"echo $1 >>rests; until rm rested 2>/dev/null; do {SLEEP} 0.03; done"
    host.stand_in(sleep=f"case $1 in 35 | 300) {rest} ;; esac; exec {SLEEP} 0.03")
    (host.folder / "worker").write_text(WORKER)
    host.run("http", WORKER_COMMAND="sh worker")
    host.lines("journal", 1)

    queue_shows(600)
    assert host.lines("rests", 1) == ["300"]
    eventually(lambda: server.said(running=0))
    queue_shows(650)
    server.await_check_ins()
    assert host.lines("journal") == ["began 0", "ended 0"]

    (host.folder / "rested").touch()
    host.lines("journal", 3)
    server.await_check_ins()
    assert host.lines("journal")[2:] == ["began 0"]
    queue_shows(657)
    assert host.lines("rests", 2) == ["300", "35"]


def test_a_worker_that_keeps_crashing_waits_ever_longer_until_it_finishes_a_job(host):
    host.stand_in(
        sleep=f"[ $1 = 10 ] && printf . >>pauses || exec {SLEEP} 0.03",
        rq='echo >>pauses; [ "$(wc -l <pauses)" = 7 ] && echo 1 1 0 >"$FLEET_STATE/slot.0"; exit 139',
    )
    host.run("rq", **RQ)

    assert [len(line) for line in host.lines("pauses", 10)[1:9]] == [1, 2, 4, 8, 16, 16, 1, 2]


def test_a_command_that_never_stays_up_is_never_reported_as_working(host, server):
    host.stand_in(sleep=f"exec {SLEEP} 0.2")
    host.run("redis", WORKER_COMMAND="false")
    server.await_check_ins(5)
    assert server.said(phase="warming")
