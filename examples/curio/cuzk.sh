#!/bin/sh
# Starts cuzk on a rented instance, and lends it to relay.sh at home. Untried with a real cuzk: see docs/curio.md.
set -u
umask 077
state=$(mktemp -d)

# Exiting would not stop the bill: vast.ai restarts the container. The server destroys a failed worker.
give_up() {
    echo "$1" >&2
    while :; do
        [ -z "${FLEET_CHECKIN_URL:-}" ] || curl -fsS -m 20 -H "Authorization: Bearer $FLEET_CHECKIN_TOKEN" \
            -d "{\"phase\": \"failed\", \"log\": \"$1\"}" "$FLEET_CHECKIN_URL" >/dev/null
        sleep 60
    done
}

for name in CONTAINER_ID CURIO_NODE_NAME TUNNEL_TARGET TUNNEL_KEY TUNNEL_HOST_KEY; do
    [ -n "$(printenv "$name")" ] || give_up "$name is not set."
done
echo "$TUNNEL_KEY${TUNNEL_KEY_2:-}${TUNNEL_KEY_3:-}" | base64 -d >"$state/key" || give_up "TUNNEL_KEY is not base64."
echo "home $TUNNEL_HOST_KEY" >"$state/hosts"

export FIL_PROOFS_PARAMETER_CACHE="${FIL_PROOFS_PARAMETER_CACHE:-/var/tmp/filecoin-proof-parameters}"
curio fetch-params "${SECTOR_SIZE:-32GiB}" || give_up "The proving parameters couldn't be fetched."

# Left alone, cuzk would budget for the whole host's RAM, and not for the container's share.
gib=$({
    awk '/^MemTotal/ { printf "%.0f\n", $2 * 1024 }' /proc/meminfo
    cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null
} | grep -x '[0-9]*' | sort -n | awk 'NR == 1 { printf "%d", $1 * 0.9 / 2^30 }')
printf '[srs]\nparam_cache = "%s"\n[memory]\ntotal_budget = "%sGiB"\n' "$FIL_PROOFS_PARAMETER_CACHE" "$gib" >"$state/cuzk.toml"

# The relay lives as long as the session's input stays open.
mkfifo "$state/input"
exec 7<>"$state/input"

# The two end together, or the relay would use up its proofs' attempts on a daemon that is down.
while :; do
    cuzk --config "$state/cuzk.toml" --listen 127.0.0.1:9820 &
    daemon=$!
    sleep "${RESTART_SECONDS:-30}"
    while kill -0 $daemon 2>/dev/null; do
        ssh -T -p "${TUNNEL_PORT:-22}" -i "$state/key" -o BatchMode=yes -o HostKeyAlias=home \
            -o StrictHostKeyChecking=yes -o UserKnownHostsFile="$state/hosts" -o ExitOnForwardFailure=yes \
            -o ConnectTimeout=20 -o ServerAliveInterval=15 -R "127.0.0.1:$((20000 + CONTAINER_ID % 10000)):127.0.0.1:9820" \
            "$TUNNEL_TARGET" "$CONTAINER_ID $CURIO_NODE_NAME" <&7 &
        tunnel=$!
        while kill -0 $daemon 2>/dev/null && kill -0 $tunnel 2>/dev/null; do sleep 1; done
        kill $tunnel 2>/dev/null
        sleep "${RESTART_SECONDS:-30}"
    done
done
