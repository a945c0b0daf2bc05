#!/bin/sh
# Runs one long-lived Celery worker for each GPU, in the image's working folder.
#
#   CELERY_APP         what you give to `celery --app`
#   CELERY_BROKER_URL  the broker, as a rented host reaches it
#   CELERY_OPTIONS     optional; more options for `celery worker`
#   SETUP_COMMAND      optional; runs once, to download what the jobs need
set -fu
: "${CELERY_APP:?is missing from the environment in Policy}" "${CELERY_BROKER_URL:?is missing from the environment in Policy}"
: "${FLEET_QUEUES:?needs a celery+ DEMAND_URL}"
state=$(mktemp -d)

cat >"$state/fleetwarden_celery.py" <<'PYTHON'
from celery.bootsteps import StartStopStep
from celery.signals import celeryd_after_setup, worker_init


# Remote control answers in the format of the app's tasks, and the server reads only JSON.
@celeryd_after_setup.connect
def answer_in_json(instance, **kwargs):
    mailbox = instance.app.control.mailbox
    mailbox.serializer, mailbox.accept = "json", [*mailbox.accept, "json"]


# A thread that ends its task doesn't wake the worker's loop, so the GPU would idle for up to a second.
class StayAwake(StartStopStep):
    def start(self, consumer):
        consumer.timer.call_repeatedly(0.05, lambda: None)


@worker_init.connect
def stay_awake(sender, **kwargs):
    sender.app.steps["consumer"].add(StayAwake)
PYTHON
export PYTHONPATH="$state${PYTHONPATH:+:$PYTHONPATH}" C_FORCE_ROOT=1
# Celery 5.6 and later then leave a task in Redis until they can start it.
case $CELERY_BROKER_URL in redis*) export CELERY_WORKER_DISABLE_PREFETCH=1 ;; esac

sh -c "${SETUP_COMMAND:-true}" || exit
gpus=${GPU_COUNT:-$(nvidia-smi -L | grep -c ^GPU)} || gpus=1

for gpu in $(seq 0 $((gpus - 1))); do
    while :; do
        # One thread, because CUDA doesn't survive a fork, and the solo pool can't answer while it works.
        CUDA_VISIBLE_DEVICES=$gpu celery --app "$CELERY_APP" worker --hostname "gpu${gpu}of$gpus@$FLEET_WORKER_NAME" \
            --queues "$FLEET_QUEUES" --pool threads --concurrency 1 --prefetch-multiplier 1 \
            --include fleetwarden_celery --without-gossip --without-mingle --loglevel INFO ${CELERY_OPTIONS:-}
        echo "The worker of GPU $gpu exited with status $?."
        sleep "${RESTART_SECONDS:-10}"
    done &
done
wait
