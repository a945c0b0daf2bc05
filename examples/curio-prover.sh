#!/bin/sh
# A start script for a Curio prover. It has not been run with a real Curio or GPU: read docs/workers.md first.
# The image needs curio, ssh and curl.
#
#   TUNNEL_TARGET      user@host of the SSH server at home
#   TUNNEL_PORT        22 by default
#   TUNNEL_KEY         its private key, in base64 on one line
#   TUNNEL_HOST_KEY    the server's public key, as "ssh-ed25519 AAAA..."
#   TUNNEL_FORWARDS    LOCAL_PORT:HOST:PORT, separated by spaces: database, Cassandra port, chain node
#   CURIO_LAYERS, CURIO_DB_USER, CURIO_DB_PASSWORD, FULLNODE_API_INFO     as Curio takes them
#   SECTOR_SIZE        32GiB by default
#   BENCHMARK_COMMAND  optional; its last line of output is the instance's rate in proofs per hour
#   RESTART_SECONDS    the pause before Curio is started again, 30 by default
set -u
umask 077
state=$(mktemp -d)
log=$state/log
: >"$log"
# Through a pipe, or >/dev/stderr would empty the log.
mkfifo "$state/pipe"
cat "$state/pipe" >>"$log" &
exec 8>"$state/pipe" 9<"$log"

# check_in FIELDS: moves new lines to the container's log and to the server, and prints the answer.
check_in() {
    size=$(wc -c <"$log")
    new=$(cat <&9)
    [ -z "$new" ] || printf '%s\n' "$new" >&2
    lines=$(printf %s "$new" | tail -c 16000 | LC_ALL=C sed 's/["\\]/\\&/g')
    fallocate -p -l "$size" "$log" 2>/dev/null # Emptying it could lose a line.
    [ -n "${FLEET_CHECKIN_URL:-}" ] || return 0
    printf '{%s "log": "%s"}' "$1" "$lines" |
        curl --silent --show-error --fail --max-time 20 --header "Authorization: Bearer $FLEET_CHECKIN_TOKEN" \
            --header 'Content-Type: application/json' --data-binary @- "$FLEET_CHECKIN_URL"
}

# Exiting would not stop the bill: vast.ai restarts the container. The server destroys a failed worker.
give_up() {
    sleep 1 # for the pipe
    echo "$1" >>"$log"
    while :; do
        check_in '"phase": "failed",' >/dev/null
        sleep 60
    done
}

for name in CONTAINER_ID CURIO_NODE_NAME CURIO_LAYERS TUNNEL_TARGET TUNNEL_KEY TUNNEL_HOST_KEY TUNNEL_FORWARDS; do
    [ -n "$(printenv "$name")" ] || give_up "$name is not set."
done

# Curio tells nodes apart by their listen address alone, and through a tunnel they would all have the same one.
# This loopback address and port spell out the instance's id, so no two instances ever share them.
high=$((CONTAINER_ID / 10000))
export CURIO_LISTEN="127.$((1 + high / 62500)).$((high / 250 % 250)).$((1 + high % 250)):$((20000 + CONTAINER_ID % 10000))"
# Load balancing would take the driver out of the tunnel.
export CURIO_DB_HOST=127.0.0.1 CURIO_DB_LOAD_BALANCE=false

echo "$TUNNEL_KEY" | base64 -d >"$state/key" || give_up "TUNNEL_KEY is not base64."
echo "home $TUNNEL_HOST_KEY" >"$state/known_hosts"

tunnel() {
    for forward in $TUNNEL_FORWARDS; do set -- "$@" -L "127.0.0.1:$forward"; done
    ssh -N -p "${TUNNEL_PORT:-22}" -i "$state/key" -o BatchMode=yes -o HostKeyAlias=home \
        -o StrictHostKeyChecking=yes -o UserKnownHostsFile="$state/known_hosts" -o ExitOnForwardFailure=yes \
        -o ConnectTimeout=20 -o ServerAliveInterval=15 "$@" "$TUNNEL_TARGET" >&8 2>&1
}

while :; do
    tunnel
    sleep 5
done &

# All but the log goes through Curio's database.
while sleep 60; do check_in '' >/dev/null; done &

curio fetch-params "${SECTOR_SIZE:-32GiB}" >&8 2>&1 || give_up "The proving parameters couldn't be fetched."

if [ -n "${BENCHMARK_COMMAND:-}" ] && [ -n "${FLEET_CHECKIN_URL:-}" ]; then
    sh -c "$BENCHMARK_COMMAND" >"$state/rate" 2>&8 || give_up "The benchmark failed."
    rate=$(tail -n 1 "$state/rate" | grep -Ex '(0|[1-9][0-9]{0,8})(\.[0-9]+)?') || give_up "The benchmark gave no rate."
    until check_in "\"benchmark_jobs_per_hour\": $rate," | grep -q '"benchmark_passed": *true'; do sleep 60; done
fi

# Curio also exits while the database or the tunnel is down, which is no fault of this host, so never give up here.
while :; do
    curio run >&8 2>&1
    echo "Curio exited with status $?." >&8
    sleep "${RESTART_SECONDS:-30}"
done
