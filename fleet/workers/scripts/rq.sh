# One long-lived RQ worker for each slot.
work() {
    IFS=,
    set -- $FLEET_QUEUES
    unset IFS
    # RQ's default is pickle, which it has no name for.
    case ${RQ_SERIALIZER:-} in [Jj][Ss][Oo][Nn]) set -- --serializer rq.serializers.JSONSerializer ${RQ_OPTIONS:-} "$@" ;;
    *) set -- ${RQ_OPTIONS:-} "$@" ;; esac
    # RQ refuses the name of a killed worker for minutes, so each start has its own.
    exec rq worker --worker-class fleetwarden_rq.Worker --name "$FLEET_PROCESS_NAME.$(date +%s)_$(sh -c 'echo $$')" "$@"
}
