# One long-lived RQ worker for each slot.
work() {
    IFS=,
    set -- $FLEET_QUEUES
    unset IFS
    # RQ refuses the name of a killed worker for minutes, so each start has its own.
    exec rq worker --worker-class fleetwarden_rq.Worker --with-scheduler \
        --name "$FLEET_PROCESS_NAME.$(date +%s)" ${RQ_OPTIONS:-} "$@"
}
