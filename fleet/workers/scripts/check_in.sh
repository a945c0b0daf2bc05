# Reports to the server and takes its orders. When the server has died, it ends this instance's bill.
on_output() { :; }
on_orders() { :; }
holds_no_job() { [ "$running" = 0 ]; }
# A queue that lists its workers knows best when one is up, so by default the phase is left to it.
phase() { echo null; }

# request METHOD URL TOKEN: sends its input, and prints the answer followed by its status, 000 if there was none.
request() {
    if has curl; then
        curl -sS -m 20 -X "$1" -H "Authorization: Bearer $3" -H Content-Type:application/json --data-binary @- \
            -w '%{http_code}' "$2"
    else
        $python "$state/fleetwarden_request.py" "$@"
    fi
}

checks_in=false
if [ -n "${FLEET_CHECKIN_URL:-}" ]; then
    if has curl || marked fleetwarden_request.py; then checks_in=true; else echo "Check-ins need curl in the image."; fi
fi

# A live process that keeps no line in its slot's file may hold anything.
count() {
    alive=0 running=0 completed=null failed=null unknown=false
    for slot in $slots; do
        marked "pid.$slot" && alive=$((alive + 1))
        if marked "slot.$slot"; then
            set -- $(cat "$state/slot.$slot") 0 0 0
            running=$((running + $1)) completed=$((${completed#null} + $2)) failed=$((${failed#null} + $3))
        elif marked "pid.$slot"; then
            unknown=true
        fi
    done
    ! $unknown || running=null
}

told() { printf %s "$orders" | grep -q "\"$1\": *true"; }

check_in() {
    said=$1
    # Zeros would make the server count this worker's jobs from here, and then lose some when the queue takes over.
    [ "$said$completed$failed" != null00 ] || completed=null failed=null
    rate=$(cat "$state/rate" 2>/dev/null)
    answer=$(printf '{"phase":%s,"running":%s,"completed":%s,"failed":%s,"benchmark_jobs_per_hour":%s,"log":"%s"}' \
        "$said" $running $completed $failed "${rate:-null}" "$(LC_ALL=C sed 's/["\\]/\\&/g' "$state/unsent")" |
        request POST "$FLEET_CHECKIN_URL" "$FLEET_CHECKIN_TOKEN")
    case $answer in
    *'"drain"'*}*200)
        orders=$answer
        mark unsent
        ;;
    # These are no word from the server: a proxy gives them for one that is gone.
    '' | *000 | *404 | *50[234] | *5[23]?) return 1 ;;
    esac
}

# Keeps the end of what the server hasn't got. The container's log has all of it.
read_output() {
    new=$(cat <&9 | tail -c 16000)
    if [ "$(wc -c <"$state/log")" -gt 4000000 ]; then
        mark log
        exec 9<"$state/log"
    fi
    [ -n "$new" ] || return 0
    on_output "$new"
    new=$(cat "$state/unsent" && printf %s "$new")
    printf '%s\n' "$new" | tail -c 16000 >"$state/unsent"
}

# It drains first and looks again a round later, or a job that began just then would be cut off.
outlive_the_server() {
    if ! $leaving; then
        $drains_by_signal || { [ "$completed $failed" = "$counted" ] && holds_no_job; } && leaving=true
    elif holds_no_job; then
        echo "The server has been silent for $silent s, so this instance destroys itself."
        echo {} | request DELETE "$FLEET_VAST_URL/api/v0/instances/$CONTAINER_ID/" "$CONTAINER_API_KEY" |
            grep -q '"success": *true' || leaving=false
    fi
}

keep_checking_in() {
    exec 9<"$state/log"
    mark unsent
    orders= silent=0 leaving=false counted= last=$(date +%s)
    until marked stopping; do
        # Read before the log, so that a failure never arrives ahead of its cause.
        count
        said=$(phase)
        marked failed && said='"failed"'
        read_output
        if ! $checks_in || check_in "$said"; then
            silent=0 leaving=false
        else
            # A clock that jumps, or a host that was suspended, must not pass for a silence.
            step=$(($(date +%s) - last))
            silent=$((silent + (step < 0 || step > 120 ? 0 : step)))
            [ $silent -ge "${SILENCE_SECONDS:-1800}" ] && told may_destroy_itself &&
                [ -n "${FLEET_VAST_URL:+${CONTAINER_ID:+${CONTAINER_API_KEY:-}}}" ] && outlive_the_server
        fi
        last=$(date +%s) counted="$completed $failed"
        told benchmark_passed && mark passed
        on_orders
        # While the server can't be reached, its last answer stands.
        if told drain || $leaving; then
            # A job may have begun while the order was on its way, so the server hears again at once.
            marked drain || { mark drain && ! $leaving && continue; }
            $drains_by_signal && terminate $slots
        elif ! marked stopping; then
            rm -f "$state/drain"
        fi
        mark tried
        sleep "${CHECKIN_SECONDS:-20}"
    done
}
