#!/usr/bin/env python3
"""Plays your application and the rented hosts, for the rehearsal in docs/rehearsal.md.

  rehearsal.py jobs 200   puts 200 jobs into the RQ queue "rehearsal", or into --queue; each sleeps for 20 seconds
                          with --celery, they are Celery tasks
  rehearsal.py hosts      keeps a real worker on this machine for each running instance of `./run sandbox`

It needs the packages rq and celery.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import redis
import rq
from celery import Celery
from rq.serializers import JSONSerializer

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from fleet.workers import assembly

# The market takes any key, so no script or variable that it is sent may choose what runs on this machine.
RQ_SCRIPT = assembly.script("rq")
CELERY_SCRIPT = assembly.script("celery")
PASSED_ON = ("FLEET_WORKER_NAME", "FLEET_QUEUES")
POLL_SECONDS = 2

app = Celery("rehearsal")


@app.task(name="sleep")
def sleep(seconds: float) -> None:
    time.sleep(seconds)


def add_celery_jobs(count: int, seconds: float, name: str, redis_url: str) -> None:
    waiting = redis.Redis.from_url(redis_url).llen(name)  # first, because Celery would keep trying a Redis that is down
    with app.connection_for_write(redis_url) as connection:
        for _ in range(count):
            sleep.apply_async((seconds,), queue=name, connection=connection)
    print(f"{waiting + count} jobs are waiting.")


def add_rq_jobs(count: int, seconds: float, name: str, redis_url: str) -> None:
    queue = rq.Queue(name, connection=redis.Redis.from_url(redis_url), serializer=JSONSerializer)
    queue.enqueue_many([rq.Queue.prepare_data("time.sleep", (seconds,)) for _ in range(count)])
    print(f"{len(queue)} jobs are waiting.")


def running_instances(port: int) -> dict[int, dict]:
    """Reads one page of the list, which holds 25 instances."""
    request = Request(f"http://127.0.0.1:{port}/api/v1/instances/", headers={"Authorization": "Bearer rehearsal"})
    with build_opener(ProxyHandler({})).open(request, timeout=10) as answer:
        return {row["id"]: row for row in json.load(answer)["instances"] if row["actual_status"] == "running"}


def start(instance: dict, redis_url: str) -> subprocess.Popen:
    variables = {name: value for name, value in instance["extra_env"] if name in PASSED_ON}
    if "CELERY_APP" in dict(instance["extra_env"]):
        script = CELERY_SCRIPT
        variables |= {"CELERY_BROKER_URL": redis_url, "CELERY_APP": "rehearsal"}
    else:
        script = RQ_SCRIPT
        variables |= {"RQ_REDIS_URL": redis_url, "RQ_SERIALIZER": "json"}
    variables["GPU_COUNT"] = str(instance["num_gpus"])
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    print(f"Instance {instance['id']} is running, so its worker starts.", flush=True)
    return subprocess.Popen(["sh", "-c", script], env=variables, cwd=Path(__file__).parent, start_new_session=True)


def end(instance_id: int, container: subprocess.Popen) -> None:
    with suppress(ProcessLookupError):
        os.killpg(container.pid, signal.SIGKILL)
    container.wait()
    print(f"The worker of instance {instance_id} has ended.", flush=True)


def play_hosts(port: int, redis_url: str) -> None:
    containers: dict[int, subprocess.Popen] = {}
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    print("Waiting for instances. Ctrl-C ends their workers.", flush=True)
    try:
        while True:
            running = running_instances(port)
            for instance_id in running.keys() - containers.keys():
                containers[instance_id] = start(running[instance_id], redis_url)
            for instance_id in containers.keys() - running.keys():
                end(instance_id, containers.pop(instance_id))
            time.sleep(POLL_SECONDS)
    finally:
        for instance_id, container in containers.items():
            end(instance_id, container)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--redis", default="redis://127.0.0.1:6390/0", help="default %(default)s")
    roles = parser.add_subparsers(dest="role", required=True)
    jobs = roles.add_parser("jobs")
    jobs.add_argument("count", type=int)
    jobs.add_argument("--seconds", type=float, default=20, help="how long a job takes (default %(default)s)")
    jobs.add_argument("--queue", default="rehearsal", help="default %(default)s")
    jobs.add_argument("--celery", action="store_true", help="queue Celery tasks in place of RQ jobs")
    roles.add_parser("hosts").add_argument("--port", type=int, default=8100, help="the market's (default %(default)s)")
    given = parser.parse_args()
    try:
        if given.role == "hosts":
            play_hosts(given.port, given.redis)
        elif given.celery:
            add_celery_jobs(given.count, given.seconds, given.queue, given.redis)
        else:
            add_rq_jobs(given.count, given.seconds, given.queue, given.redis)
    except redis.RedisError as error:
        sys.exit(f"Redis doesn't answer. Is redis-server running? {error}")
    except OSError as error:
        sys.exit(f"The market doesn't answer. Is `./run sandbox` running? {error}")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
