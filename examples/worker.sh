#!/bin/sh
# A start script for any queue: it runs one job after another, checks in, and drains when told. It needs curl.
#
#   JOB_COMMAND        takes one job and does it. Exit 0: done. Exit 75: none was waiting, or the queue is down.
#                      Anything else: failed.
#   SETUP_COMMAND      optional; runs once, to download what the jobs need
#   BENCHMARK_COMMAND  optional; its last line of output is the instance's rate in jobs per hour
#   CHECKIN_SECONDS    30 by default
#   IDLE_SECONDS       the pause after a failure or an empty queue, 5 by default
set -u
: "${FLEET_CHECKIN_URL:?is missing: set PUBLIC_URL on the server}" "${FLEET_CHECKIN_TOKEN:?}" "${JOB_COMMAND:?}"

state=$(mktemp -d)
log=$state/log
benchmark=null completed=0 failed=0
: >"$log"
# Commands write through a pipe: given the file, one that opens /dev/stderr would empty it.
mkfifo "$state/pipe"
cat "$state/pipe" >>"$log" &
exec 8>"$state/pipe" 9<"$log"

# note PHASE RUNNING: what the next check-in will say.
note() {
    printf '"phase": "%s", "running": %s, "completed": %s, "failed": %s, "benchmark_jobs_per_hour": %s' \
        "$1" "$2" "$completed" "$failed" "$benchmark" >"$state/next"
    mv "$state/next" "$state/report"
}

told() {
    grep -qs "\"$1\": *$2" "$state/answer"
}

# Reads on from the last call, and frees the disk behind it. Emptying the log would lose a line written just then.
new_output() {
    size=$(wc -c <"$log")
    cat <&9
    fallocate -p -l "$size" "$log" 2>/dev/null
}

# While the server can't be reached, its last answer stands.
check_in() {
    # Read before the log, so that a failure never arrives ahead of its cause.
    report=$(cat "$state/report")
    new_output | tail -c 16000 >>"$state/unsent"
    lines=$(tail -c 16000 "$state/unsent" | LC_ALL=C sed 's/["\\]/\\&/g')
    printf '{%s, "log": "%s"}' "$report" "$lines" |
        curl --silent --show-error --fail --max-time 20 --header "Authorization: Bearer $FLEET_CHECKIN_TOKEN" \
            --header 'Content-Type: application/json' --data-binary @- --output "$state/reply" "$FLEET_CHECKIN_URL" &&
        mv "$state/reply" "$state/answer" && rm "$state/unsent"
}

keep_checking_in() {
    while kill -0 $$ 2>/dev/null; do
        if told drain true; then
            check_in
        else
            # A job may have begun while the order to drain was on its way, so report again at once.
            check_in && told drain true && continue
        fi
        sleep "${CHECKIN_SECONDS:-30}"
    done
}

# Exiting would not stop the bill: vast.ai restarts the container. The server destroys a failed worker.
give_up() {
    sleep 1 # for the last output to pass the pipe
    echo "$1" | tee -a "$log" >&2
    note failed 0
    wait
    exit 1
}

note warming 0
keep_checking_in &

sh -c "${SETUP_COMMAND:-true}" >&8 2>&1 || give_up "The setup failed."

if [ -n "${BENCHMARK_COMMAND:-}" ]; then
    sh -c "$BENCHMARK_COMMAND" >"$state/rate" 2>&8 || give_up "The benchmark failed."
    rate=$(tail -n 1 "$state/rate" | grep -Ex '(0|[1-9][0-9]{0,8})(\.[0-9]+)?') || give_up "The benchmark gave no rate."
    benchmark=$rate
    note warming 0
    until told benchmark_passed true; do sleep "${IDLE_SECONDS:-5}"; done
fi

while :; do
    status=75
    if ! told drain true; then
        note working 1
        sh -c "$JOB_COMMAND" >&8 2>&1
        status=$?
    fi
    case $status in
    0) completed=$((completed + 1)) && continue ;;
    75) ;;
    *) failed=$((failed + 1)) ;;
    esac
    note working 0
    sleep "${IDLE_SECONDS:-5}"
done
