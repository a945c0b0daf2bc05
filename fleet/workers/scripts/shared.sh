# What every preset does on a rented host: the log, the set-up, one process for each slot, restarts and SIGTERM.
# tunnel.sh and check_in.sh follow it, and then the preset's own part. That defines `work`, which runs in a process of
# its own for each slot, and it may replace these defaults. `state` is a new folder, and `needs` names variables.
prepare() { :; }
# Whether a drain is a SIGTERM. Other workers look for the file `drain` themselves, or are drained by their queue.
drains_by_signal=false

set -fu
export FLEET_STATE="$state" PYTHONPATH="$state${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1

# The loops below are separate processes, so they share what they know through files.
mark() { : >"$state/$1"; }
marked() { [ -e "$state/$1" ]; }
pid_of() { cat "$state/pid.$1" 2>/dev/null; }
has() { command -v "$1" >/dev/null; }

# child NAME COMMAND...: runs the command, and lets the other loops find its process.
child() {
    file=$state/pid.$1
    shift
    "$@" &
    echo $! >"$file"
    wait $! 2>/dev/null
    status=$?
    rm "$file"
    return $status
}

# Once for each process, since many workers take a second signal as an order to drop the job.
terminate() {
    for name; do
        pid=$(pid_of "$name") && ! marked "told.$name.$pid" && mark "told.$name.$pid" && kill "$pid"
    done
}

# Exiting would not stop the bill, because vast.ai restarts the container. The server destroys a failed worker.
# With no server to tell, that restart is the best that is left.
give_up() {
    marked stopping && exit
    echo "$1"
    # The cause must pass the pipe before the failure is reported.
    sleep 1
    mark failed
    $checks_in || kill $$
    exit 1
}

need() {
    for name; do
        [ -n "$(printenv "$name")" ] || give_up "$name is not set."
    done
}

set_up() {
    # A download that fails once is no reason to ban the machine.
    for try in 1 2 3; do
        child setup sh -c "${SETUP_COMMAND:-true}" && return
        marked stopping || sleep "${RESTART_SECONDS:-5}"
        marked stopping && exit
    done
    give_up "SETUP_COMMAND failed three times."
}

benchmark() {
    child setup sh -c "$BENCHMARK_COMMAND" >"$state/result" || give_up "The benchmark failed."
    tail -n 1 "$state/result" | grep -Ex '(0|[1-9][0-9]{0,8})(\.[0-9]+)?' >"$state/rate" ||
        give_up "The benchmark gave no rate."
    until marked passed || marked stopping; do sleep 1; done
}

# note RUNNING COMPLETED FAILED: replaces this slot's line.
note() {
    echo "$@" >"$state/next.$FLEET_SLOT"
    mv "$state/next.$FLEET_SLOT" "$state/slot.$FLEET_SLOT"
}

jobs_done() { cut -d ' ' -f 2 "$state/slot.$FLEET_SLOT" 2>/dev/null || echo 0; }
held_back() { marked drain || marked resting; }

# A broken GPU can crash every job, and each crash uses up one of a job's runs. So the pause doubles while they go on.
ended() {
    echo "The worker of slot $FLEET_SLOT exited with status $1."
    if [ $1 = 0 ] || held_back || [ "$(jobs_done)" != "$done_before" ] || [ $(($(date +%s) - began)) -gt 600 ]; then
        pauses=1
    fi
    for _ in $(seq $pauses); do sleep "${RESTART_SECONDS:-10}"; done
    [ $pauses = 16 ] || pauses=$((2 * pauses))
}

keep_working() {
    export FLEET_SLOT="$1" FLEET_PROCESS_NAME="$FLEET_WORKER_NAME.gpu$1"
    # With fewer processes than GPUs, each sees them all.
    [ "$FLEET_SLOTS" -lt "$gpus" ] || export CUDA_VISIBLE_DEVICES=$(($1 % gpus))
    pauses=1
    until marked stopping || marked failed; do
        if held_back; then
            sleep 1
            continue
        fi
        began=$(date +%s) done_before=$(jobs_done)
        child "$1" work
        status=$?
        marked "slot.$1" && note 0 $(cut -d ' ' -f 2- "$state/slot.$1")
        marked stopping || ended $status
    done
}

start() {
    need FLEET_WORKER_NAME $needs
    open_tunnel
    prepare
    set_up
    $checks_in && [ -n "${BENCHMARK_COMMAND:-}" ] && benchmark
    # Nothing may join the queue on an instance that was released while it was loading.
    until marked tried || marked stopping; do sleep 0.1; done
    for slot in $slots; do keep_working "$slot" & done
}

stop() {
    trap '' TERM
    mark stopping
    mark drain
    terminate setup
    # A worker that says what it holds is signalled only once that is nothing.
    while count && [ $alive != 0 ]; do
        case $running in 0 | null) terminate $slots ;; esac
        sleep 0.2
    done
    terminate tunnel
    marked failed && exit 1
    exit 0
}

main() {
    gpus=${GPU_COUNT:-$(nvidia-smi -L | grep -c ^GPU)} || gpus=1
    export FLEET_SLOTS="${FLEET_SLOTS:-$((gpus * ${FLEET_WORKERS_PER_GPU:-1}))}"
    slots=$(seq 0 $((FLEET_SLOTS - 1)))
    # All output goes to the container's log, and to ours. Given the file, a command that opens /dev/stderr would empty it.
    mkfifo "$state/pipe"
    mark log
    (trap '' TERM && exec tee -a "$state/log" <"$state/pipe") &
    exec >"$state/pipe" 2>&1
    trap stop TERM
    keep_checking_in &
    start &
    wait
}
