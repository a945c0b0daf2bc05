# One long-lived Celery worker for each slot.
work() {
    export C_FORCE_ROOT=1
    # Celery 5.6 and later then leave a task in Redis until they can start it.
    case $CELERY_BROKER_URL in redis*) export CELERY_WORKER_DISABLE_PREFETCH=1 ;; esac
    # One thread, because CUDA doesn't survive a fork, and the solo pool can't answer while it works.
    exec celery --app "$CELERY_APP" worker --hostname "gpu${FLEET_SLOT}of$FLEET_SLOTS@$FLEET_WORKER_NAME" \
        --queues "$FLEET_QUEUES" --pool threads --concurrency 1 --prefetch-multiplier 1 \
        --include fleetwarden_celery --without-gossip --without-mingle --loglevel INFO ${CELERY_OPTIONS:-}
}
