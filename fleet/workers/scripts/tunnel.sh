# The SSH tunnel to the operator's own network.
on_long_outage() { :; }

ssh_home() {
    exec ssh -p "${TUNNEL_PORT:-22}" -i "$state/key" -o BatchMode=yes -o HostKeyAlias=home -o StrictHostKeyChecking=yes \
        -o UserKnownHostsFile="$state/hosts" -o ExitOnForwardFailure=yes -o ConnectTimeout=20 -o ServerAliveInterval=15 "$@"
}

keep_forwarding() {
    for forward in $TUNNEL_FORWARDS; do set -- "$@" -L "127.0.0.1:$forward"; done
    fails=0
    until marked stopping; do
        began=$(date +%s)
        child tunnel ssh_home -N -o PermitLocalCommand=yes -o LocalCommand=": >$state/open" "$@" "$TUNNEL_TARGET"
        fails=$(($(date +%s) - began < 60 ? fails + 1 : 0))
        [ $fails -lt 20 ] || on_long_outage
        sleep "${RESTART_SECONDS:-5}"
    done
}

open_tunnel() {
    [ -n "${TUNNEL_TARGET:-}" ] || return 0
    need TUNNEL_KEY TUNNEL_HOST_KEY
    has ssh || give_up "The tunnel needs ssh in the image."
    (umask 077 && echo "$TUNNEL_KEY${TUNNEL_KEY_2:-}${TUNNEL_KEY_3:-}" | base64 -d >"$state/key") ||
        give_up "TUNNEL_KEY is not base64."
    echo "home $TUNNEL_HOST_KEY" >"$state/hosts"
    [ -n "${TUNNEL_FORWARDS:-}" ] || return 0
    keep_forwarding &
    # An outage at home is no fault of this host, so it goes on without the tunnel, and keeps trying.
    for try in $(seq 30); do marked open || sleep 0.5; done
}
