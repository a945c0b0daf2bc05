# One long-lived Celery worker for each slot.
work() {
    export C_FORCE_ROOT=1
    # One thread, because CUDA doesn't survive a fork, and the solo pool can't answer while it works.
    exec celery --app "$CELERY_APP" worker --hostname "gpu${FLEET_SLOT}of$FLEET_SLOTS@$FLEET_WORKER_NAME" \
        --queues "$FLEET_QUEUES" --pool threads --concurrency 1 \
        --include fleetwarden_celery --without-gossip --without-mingle --loglevel INFO ${CELERY_OPTIONS:-}
}
