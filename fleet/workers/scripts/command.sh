# WORKER_COMMAND takes job after job. On SIGTERM it finishes the job in hand and exits.
drains_by_signal=true

prepare() { $checks_in || give_up "This worker can't be drained without check-ins."; }

work() { exec sh -c "exec env $WORKER_COMMAND"; }

# The brake. Only the queue sees this program's jobs fail, so the server passes on its count, and each new failure
# costs five seconds of rest. Those that the server hears of during a rest are paid for by it.
on_orders() {
    failing=$(printf %s "$orders" | sed -n 's/.*"failing_jobs": *\([0-9]*\).*/\1/p')
    rest=$((5 * (${failing:-0} - ${paid_for:-0})))
    paid_for=$failing
    if [ $rest -gt 0 ] && ! marked resting; then
        [ $rest -le 300 ] || rest=300
        echo "Most jobs fail, so this worker rests for $rest s."
        mark resting
        (sleep $rest && rm "$state/resting") &
    fi
    ! marked resting || terminate $slots
}

# Working means that a process has stayed up from one check-in to the next.
phase() {
    for slot in $slots; do
        pid=$(pid_of "$slot") || continue
        [ "$pid" = "$(cat "$state/seen.$slot" 2>/dev/null)" ] && mark working
        echo "$pid" >"$state/seen.$slot"
    done
    if marked working; then echo '"working"'; else echo '"warming"'; fi
}
