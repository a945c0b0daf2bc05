#!/bin/sh
# Runs one long-lived RQ worker for each GPU, in the image's working folder.
#
#   RQ_REDIS_URL   Redis, as a rented host reaches it
#   PRELOAD        optional; a module to import before the first job, such as the one that loads the model
#   RQ_OPTIONS     optional; more options for `rq worker`
#   SETUP_COMMAND  optional; runs once, to download what the jobs need
set -fu
: "${RQ_REDIS_URL:?is missing from the environment in Policy}" "${FLEET_QUEUES:?needs an rq+redis DEMAND_URL}"
state=$(mktemp -d)

cat >"$state/fleetwarden_rq.py" <<'PYTHON'
import contextlib, importlib, os, pathlib, threading, time
from rq import SimpleWorker
from rq.utils import utcformat
from datetime import datetime, timezone

DRAINED = pathlib.Path(__file__).with_name("drained")
if os.environ.get("PRELOAD"):
    importlib.import_module(os.environ["PRELOAD"])


class Worker(SimpleWorker):
    """Runs jobs without forking, so that a model loads once."""

    def work(self, *args, **kwargs):
        threading.Thread(target=self.stay_listed, daemon=True).start()
        return super().work(*args, **kwargs)

    def stay_listed(self):
        """Through a long job, and after Redis has lost its data."""
        while not time.sleep(float(os.environ.get("HEARTBEAT_SECONDS", 30))):
            with contextlib.suppress(Exception):
                if not self.connection.hexists(self.key, "birth"):
                    self.connection.delete(self.key)
                    self.register_birth()
                    self.set_state(self.get_state())
                self.heartbeat()
                self.show_drain()

    def handle_payload(self, message):
        """RQ's own shutdown is a signal, which can lose a job that was fetched just then."""
        if b'"shutdown"' not in message["data"]:
            return super().handle_payload(message)
        DRAINED.touch()
        self.show_drain()

    def show_drain(self):
        if DRAINED.exists():
            self.connection.hsetnx(self.key, "shutdown_requested_date", utcformat(datetime.now(timezone.utc)))

    def dequeue_job_and_maintain_ttl(self, *args, **kwargs):
        while not DRAINED.exists():
            found = super().dequeue_job_and_maintain_ttl(5, 5)
            if found:
                return found
        # It stays, idle, so that the server sees that it holds nothing.
        self.set_state("idle")
        self.show_drain()
        threading.Event().wait()
PYTHON
export PYTHONPATH="$state${PYTHONPATH:+:$PYTHONPATH}"

sh -c "${SETUP_COMMAND:-true}" || exit
gpus=${GPU_COUNT:-$(nvidia-smi -L | grep -c ^GPU)} || gpus=1
IFS=,
set -- $FLEET_QUEUES
unset IFS

for gpu in $(seq 0 $((gpus - 1))); do
    while :; do
        # RQ refuses the name of a killed worker for minutes, so each start has its own.
        CUDA_VISIBLE_DEVICES=$gpu rq worker --worker-class fleetwarden_rq.Worker --with-scheduler \
            --name "$FLEET_WORKER_NAME.gpu$gpu.$(date +%s)" ${RQ_OPTIONS:-} "$@"
        echo "The worker of GPU $gpu exited with status $?."
        sleep "${RESTART_SECONDS:-10}"
    done &
done
wait
