# Curio's proving daemon, lent through the tunnel to a relay at home. One daemon uses all of the GPUs.
FLEET_SLOTS=1

prepare() {
    export FIL_PROOFS_PARAMETER_CACHE="${FIL_PROOFS_PARAMETER_CACHE:-/var/tmp/filecoin-proof-parameters}"
    child setup curio fetch-params "${SECTOR_SIZE:-32GiB}" || give_up "The proving parameters couldn't be fetched."
    # Left alone, cuzk would budget for the whole host's RAM, and not for the container's share.
    gib=$({
        awk '/^MemTotal/ { printf "%.0f\n", $2 * 1024 }' /proc/meminfo
        cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null
    } | grep -x '[0-9]*' | sort -n | awk 'NR == 1 { printf "%d", $1 * 0.9 / 2^30 }')
    printf '[srs]\nparam_cache = "%s"\n[memory]\ntotal_budget = "%sGiB"\n' "$FIL_PROOFS_PARAMETER_CACHE" "$gib" >"$state/cuzk.toml"
    mkfifo "$state/input"
}

cpu_ticks() { awk '{ print $14 + $15 }' "/proc/$(cat "$state/daemon")/stat" 2>/dev/null; }

# Only the relay knows of its proofs, but a daemon that makes one keeps cores busy.
holds_no_job() {
    [ "$running" = 0 ] && return
    before=$(cpu_ticks)
    sleep 10
    after=$(cpu_ticks)
    [ $((${after:-0} - ${before:-0})) -lt 50 ]
}

# The daemon and the session end together, or the relay would use up its proofs' attempts on a daemon that is down.
work() {
    # The relay lives as long as the session's input stays open.
    exec 7<>"$state/input"
    cuzk --config "$state/cuzk.toml" --listen 127.0.0.1:9820 &
    daemon=$!
    echo $daemon >"$state/daemon"
    trap 'kill $daemon' TERM
    while sleep "${RESTART_SECONDS:-30}" && kill -0 $daemon 2>/dev/null; do
        ssh_home -T -R "127.0.0.1:$((20000 + CONTAINER_ID % 10000)):127.0.0.1:9820" "$TUNNEL_TARGET" \
            "$CONTAINER_ID $FLEET_WORKER_NAME" <&7 &
        session=$!
        while kill -0 $daemon 2>/dev/null && kill -0 $session 2>/dev/null; do sleep 1; done
        kill $session 2>/dev/null
    done
    wait $daemon
}
