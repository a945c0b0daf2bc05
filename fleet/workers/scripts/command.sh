# WORKER_COMMAND takes job after job. On SIGTERM it finishes the job in hand and exits.
drains_by_signal=true

prepare() { $checks_in || give_up "This worker can't be drained without check-ins."; }

work() { exec sh -c "exec env $WORKER_COMMAND"; }

# Working means that a process has stayed up from one check-in to the next.
phase() {
    for slot in $slots; do
        pid=$(pid_of "$slot") || continue
        [ "$pid" = "$(cat "$state/seen.$slot" 2>/dev/null)" ] && mark working
        echo "$pid" >"$state/seen.$slot"
    done
    if marked working; then echo '"working"'; else echo '"warming"'; fi
}
