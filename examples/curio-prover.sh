#!/bin/sh
# Starts a Curio prover for a cluster that keeps no sectors. Untried with a real Curio: see docs/curio.md.
set -u
umask 077
state=$(mktemp -d)
log=$state/log
: >"$log"
# Through a pipe, or >/dev/stderr would empty the log.
mkfifo "$state/pipe"
cat "$state/pipe" >>"$log" &
exec 8>"$state/pipe" 9<"$log"

stop_curio() { pid=$(cat "$state/pid" 2>/dev/null) && kill -9 "$pid"; }

# check_in FIELDS: passes on new lines, and prints the server's answer.
check_in() {
    size=$(wc -c <"$log")
    new=$(cat <&9)
    [ -z "$new" ] || printf '%s\n' "$new" >&2
    # After a long outage Curio's row is gone, and it registers only at its start.
    case $new in *"check node flags"*"no rows"*) stop_curio ;; esac
    lines=$(printf %s "$new" | tail -c 16000 | LC_ALL=C sed 's/["\\]/\\&/g')
    fallocate -p -l "$size" "$log" 2>/dev/null
    [ -n "${FLEET_CHECKIN_URL:-}" ] || return 0
    printf '{%s "log": "%s"}' "$1" "$lines" | curl -fsS -m 20 -H "Authorization: Bearer $FLEET_CHECKIN_TOKEN" \
        -H 'Content-Type: application/json' --data-binary @- "$FLEET_CHECKIN_URL"
}

# Exiting would not stop the bill.
give_up() {
    : >"$state/failed"
    sleep 1
    echo "$1" >>"$log"
    while :; do
        stop_curio
        check_in '"phase": "failed",' >/dev/null
        sleep 60
    done
}

# A prover that can't reach storage paths erases them from the index.
check_storage() {
    paths=$(PGPASSWORD=${CURIO_DB_PASSWORD:-yugabyte} timeout 20 psql -h 127.0.0.1 -p "${CURIO_DB_PORT:-5433}" \
        -Atc 'SELECT count(*) FROM curio.storage_path' "${CURIO_DB_NAME:-yugabyte}" "${CURIO_DB_USER:-yugabyte}" 2>/dev/null)
    [ "${paths:-0}" = 0 ] || give_up "This cluster has storage paths, so no rented prover may join it."
}

for name in CONTAINER_ID CURIO_NODE_NAME CURIO_LAYERS TUNNEL_TARGET TUNNEL_KEY TUNNEL_HOST_KEY TUNNEL_FORWARDS; do
    [ -n "$(printenv "$name")" ] || give_up "$name is not set."
done

# Curio tells nodes apart by address, so this one spells out the instance's id.
high=$((CONTAINER_ID / 10000))
export CURIO_LISTEN="127.$((1 + high / 62500)).$((high / 250 % 250)).$((1 + high % 250)):$((20000 + CONTAINER_ID % 10000))"
export CURIO_DB_HOST=127.0.0.1 CURIO_DB_LOAD_BALANCE=false

echo "$TUNNEL_KEY${TUNNEL_KEY_2:-}${TUNNEL_KEY_3:-}" | base64 -d >"$state/key" || give_up "TUNNEL_KEY is not base64."
echo "home $TUNNEL_HOST_KEY" >"$state/hosts"
for forward in $TUNNEL_FORWARDS; do set -- "$@" -L "127.0.0.1:$forward"; done

fails=0
while :; do
    began=$(date +%s)
    ssh -N -p "${TUNNEL_PORT:-22}" -i "$state/key" -o BatchMode=yes -o HostKeyAlias=home \
        -o StrictHostKeyChecking=yes -o UserKnownHostsFile="$state/hosts" -o ExitOnForwardFailure=yes \
        -o ConnectTimeout=20 -o ServerAliveInterval=15 "$@" "$TUNNEL_TARGET" >&8 2>&1
    fails=$(($(date +%s) - began < 60 ? fails + 1 : 0))
    [ $fails -lt 20 ] || stop_curio
    sleep 5
done &

while sleep 60; do
    check_storage
    check_in '' >/dev/null
done &

curio fetch-params "${SECTOR_SIZE:-32GiB}" >&8 2>&1 || give_up "The proving parameters couldn't be fetched."

if [ -n "${BENCHMARK_COMMAND:-}" ] && [ -n "${FLEET_CHECKIN_URL:-}" ]; then
    sh -c "$BENCHMARK_COMMAND" >"$state/rate" 2>&8 || give_up "The benchmark failed."
    rate=$(tail -n 1 "$state/rate" | grep -Ex '(0|[1-9][0-9]{0,8})(\.[0-9]+)?') || give_up "The benchmark gave no rate."
    until check_in "\"benchmark_jobs_per_hour\": $rate," | grep -q '"benchmark_passed": *true'; do sleep 60; done
fi

# An outage at home is no fault of this host, so keep trying.
while check_storage && [ ! -e "$state/failed" ]; do
    curio run >&8 2>&1 &
    echo $! >"$state/pid"
    wait $!
    echo "Curio exited with status $?." >&8
    rm "$state/pid"
    sleep "${RESTART_SECONDS:-30}"
done
wait
