#!/bin/sh
# Runs your worker once for each GPU, and learns by check-in when to drain. It needs curl.
#
#   WORKER_COMMAND  one program that takes job after job. On SIGTERM it finishes the job in hand and exits.
#                   Its name in the queue is in FLEET_PROCESS_NAME.
#   SETUP_COMMAND   optional; runs once, to download what the jobs need
set -fu
: "${WORKER_COMMAND:?is missing from the environment in Policy}" "${FLEET_CHECKIN_URL:?needs PUBLIC_URL on the server}"
command -v curl >/dev/null || { echo "The image has no curl." >&2 && exit 1; }
state=$(mktemp -d)
phase=warming running=0 drain=false

# While the server can't be reached, its last answer stands.
check_in() {
    answer=$(curl --silent --show-error --fail --max-time 20 --header "Authorization: Bearer $FLEET_CHECKIN_TOKEN" \
        --header 'Content-Type: application/json' --data "{\"phase\": \"$phase\", \"running\": $running}" \
        "$FLEET_CHECKIN_URL") || return 0
    if echo "$answer" | grep -q '"drain": *true'; then drain=true; else drain=false; fi
}

is_alive() {
    [ -e "$state/$1" ] && kill -0 "$(cat "$state/$1")" 2>/dev/null
}

check_in
sh -c "${SETUP_COMMAND:-true}" || exit
count=${GPU_COUNT:-$(nvidia-smi -L | grep -c ^GPU)} || count=1
gpus=$(seq 0 $((count - 1)))

while :; do
    # Only a worker with no process left is known to hold no job.
    running=0
    for gpu in $gpus; do
        if is_alive "$gpu"; then phase=working running=null; else rm -f "$state/$gpu" "$state/$gpu.told"; fi
    done
    check_in
    for gpu in $gpus; do
        if $drain; then
            # Once, since many workers take a second signal as an order to drop the job.
            [ -e "$state/$gpu.told" ] || ! is_alive "$gpu" || { kill "$(cat "$state/$gpu")" && : >"$state/$gpu.told"; }
        elif [ ! -e "$state/$gpu" ]; then
            CUDA_VISIBLE_DEVICES=$gpu FLEET_PROCESS_NAME=$FLEET_WORKER_NAME.gpu$gpu sh -c "exec env $WORKER_COMMAND" &
            echo $! >"$state/$gpu"
        fi
    done
    sleep "${CHECKIN_SECONDS:-20}"
done
