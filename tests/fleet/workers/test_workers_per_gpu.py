"""Real workers that share a GPU. A file lock stands for its time, and two more for its memory."""

import pytest

from fleet.core.slots import curves
from fleet.core.values.market import Hardware
from fleet.core.values.slots import Measurement
from tests.fixtures.installation import eventually, only_on_sqlite
from tests.fixtures.jobs import USUAL_NAME

pytestmark = only_on_sqlite

JOB_SECONDS = 0.3
JOBS = """
import fcntl, os, time

def infer(seconds, share):
    began = time.time()
    time.sleep(seconds * (1 - share))
    with open("gpu" + os.environ["CUDA_VISIBLE_DEVICES"], "w") as gpu:
        fcntl.flock(gpu, fcntl.LOCK_EX)
        time.sleep(seconds * share)
    with open("journal", "a") as journal:
        print("inferred", began, time.time(), file=journal)

model = None

def load_and_infer():
    global model
    for place in ("memory0", "memory1"):
        if model is None:
            memory = open(place, "w")
            try:
                fcntl.flock(memory, fcntl.LOCK_EX | fcntl.LOCK_NB)
                model = memory
            except OSError:
                pass
    if model is None:
        raise MemoryError("CUDA out of memory")
    infer(0.1, 0.4)
"""


def start(application, name, workers_per_gpu):
    import rq

    (application.folder / "vision.py").write_text(JOBS)
    application.start_instance(name, FLEET_WORKERS_PER_GPU=str(workers_per_gpu), PRELOAD="vision")

    def processes():
        return [worker for worker in rq.Worker.all(application.rq.connection) if worker.name.startswith(name)]

    eventually(lambda: len(processes()) == workers_per_gpu)


def measured(application, name, workers_per_gpu, share, jobs):
    (application.folder / "journal").write_text("")
    batch = [application.rq.prepare_data("vision.infer", (JOB_SECONDS, share)) for _ in range(jobs)]
    application.rq.enqueue_many(batch)
    eventually(lambda: len(application.journal("inferred")) == jobs)
    times = [float(moment) for span in application.journal("inferred") for moment in span]
    return Measurement(
        label=name,
        machine_id=1,
        hardware=Hardware("Lock"),
        version="1",
        workers_per_gpu=workers_per_gpu,
        slots=workers_per_gpu,
        gpu_hours=(max(times) - min(times)) / 3600,
        jobs=jobs,
    )


@pytest.mark.parametrize("application", ["rq"], indirect=True)
def test_more_workers_fill_a_gpu_only_if_jobs_leave_it_idle_and_the_search_sees_which(application):
    by_share = {0.4: [], 1.0: []}
    for workers_per_gpu, jobs in ((1, 6), (3, 15)):
        name = f"{USUAL_NAME[:-1]}{workers_per_gpu}"
        start(application, name, workers_per_gpu)
        for share, measurements in by_share.items():
            measurements.append(measured(application, name, workers_per_gpu, share, jobs))
        application.source.drain(name)
        eventually(lambda name=name: application.listed(name, cordoned=True, running=0))

    gains = {
        share: three.jobs / three.gpu_hours / (one.jobs / one.gpu_hours) for share, (one, three) in by_share.items()
    }
    assert gains[0.4] > 1.8 and gains[1.0] < 1.35, gains
    light, heavy = (curves.fitted(measurements)["Lock"] for measurements in by_share.values())
    assert light.best >= 3 and light.gains[2] > 1.4 > heavy.gains[2]


@pytest.mark.parametrize("application", ["rq"], indirect=True)
def test_a_worker_that_finds_no_memory_fails_two_jobs_and_leaves_the_rest_to_the_others(application):
    start(application, USUAL_NAME, 3)
    application.rq.enqueue_many([application.rq.prepare_data("vision.load_and_infer") for _ in range(30)])
    eventually(lambda: application.listed(USUAL_NAME, completed=28, failed=2, running=0))
    assert "out of memory" in application.source.read().commonest_error


@pytest.mark.parametrize("application", ["rq", "celery"], indirect=True)
def test_each_gpu_gets_that_many_workers_and_a_drain_reaches_them_all(application):
    application.add_held(*"abcde")
    application.start_instance(USUAL_NAME, gpus=2, FLEET_WORKERS_PER_GPU="2")
    eventually(lambda: len(application.in_hand()) == 4 and application.listed(USUAL_NAME, running=4))
    assert sorted(gpu for _, _, gpu in application.journal("began")) == ["0", "0", "1", "1"]

    application.source.drain(USUAL_NAME)
    eventually(lambda: application.listed(USUAL_NAME, cordoned=True))
    application.let_go(*application.in_hand())
    eventually(lambda: application.listed(USUAL_NAME, running=0, completed=4))
    assert application.reads(pending=1)
