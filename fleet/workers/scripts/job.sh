# JOB_COMMAND takes one job and does it. It exits with 0 after a job, and with 75 if there was none or the queue is down.
prepare() { $checks_in || give_up "This worker can't be drained without check-ins."; }

phase() {
    if marked working; then echo '"working"'; else echo '"warming"'; fi
}

# In tenths of a second. It grows while jobs keep failing, so that a broken host can't burn the queue.
brake() {
    tenths=$(($1 < 5 ? 0 : $1 > 64 ? 300 : ($1 - 4) * 5))
    # A worker that finds no memory beside the others on its GPU fails every job, until the server backs off.
    [ "${FLEET_WORKERS_PER_GPU:-1}" = 1 ] || [ $1 -lt 2 ] || [ $completed != 0 ] || tenths=300
    sleep "$((tenths / 10)).$((tenths % 10))"
}

work() {
    completed=0 failed=0 streak=0
    marked "slot.$FLEET_SLOT" && read -r running completed failed <"$state/slot.$FLEET_SLOT"
    note 0 $completed $failed
    mark working
    until marked stopping; do
        status=75
        # It claims a job before it looks for the order again, so no check-in can say that it holds none while it starts one.
        if ! marked drain && note 1 $completed $failed && ! marked drain; then
            sh -c "$JOB_COMMAND"
            status=$?
        fi
        case $status in
        0)
            completed=$((completed + 1)) streak=0
            marked drain || continue
            ;;
        75) ;;
        *) failed=$((failed + 1)) streak=$((streak + 1)) ;;
        esac
        note 0 $completed $failed
        [ $status = 75 ] || brake $streak
        sleep "${IDLE_SECONDS:-5}"
    done
}
