# A Curio node that sells proofs, in a cluster that keeps no sectors. One node uses all of the GPUs.
FLEET_SLOTS=1

sql() {
    PGPASSWORD=${CURIO_DB_PASSWORD:-yugabyte} timeout 20 psql -h 127.0.0.1 -p "${CURIO_DB_PORT:-5433}" -qAtc "$1" \
        "${CURIO_DB_NAME:-yugabyte}" "${CURIO_DB_USER:-yugabyte}"
}

stop_curio() { pid=$(pid_of 0) && kill -9 "$pid"; }

# After a long outage Curio's row is gone, and it registers only at its start.
on_long_outage() { stop_curio; }
on_output() { case $1 in *"check node flags"*"no rows"*) stop_curio ;; esac }

# Curio tells nodes apart by address, so this one spells out the instance's id.
address() {
    high=$((CONTAINER_ID / 10000))
    echo "127.$((1 + high / 62500)).$((high / 250 % 250)).$((1 + high % 250)):$((20000 + CONTAINER_ID % 10000))"
}

# A node that can't reach the database can't hand in a proof either.
holds_no_job() {
    [ "$running" = 0 ] && return
    has psql || return 1
    held=$(sql "SELECT count(*) FROM curio.harmony_task task JOIN curio.harmony_machines node ON node.id = task.owner_id
        WHERE host_and_port = '$(address)' AND task.name NOT LIKE 'bg:%'")
    [ "${held:-0}" = 0 ]
}

# Fails while the database can't be asked. A prover that can't reach storage paths erases them from the index.
keeps_no_sectors() {
    has psql || return 0
    paths=$(sql 'SELECT count(*) FROM curio.storage_path') || return
    [ "$paths" = 0 ] && return
    mark stays_out
    stop_curio
    give_up "This cluster has storage paths, so no rented prover may join it."
}

# What Curio asks of its login at each start. None of it changes anything.
test_login() {
    until said=$(sql 'UPDATE curio.harmony_machines SET last_contact = last_contact WHERE false;
        CREATE SCHEMA IF NOT EXISTS curio; CREATE TABLE IF NOT EXISTS curio.harmony_machines ()' 2>&1); do
        echo "$said"
        case $said in
        *"permission denied"* | *"authentication failed"* | *"does not exist"* | *"not permitted"* | *pg_hba*)
            give_up "Curio couldn't start with this database login. docs/curio.md has the grants that it needs."
            ;;
        esac
        # An outage at home is no fault of this host.
        marked stopping && exit
        sleep "${RESTART_SECONDS:-30}"
    done
}

prepare() {
    export CURIO_LISTEN="$(address)" CURIO_DB_HOST=127.0.0.1 CURIO_DB_LOAD_BALANCE=false
    if has psql; then test_login; else echo "The image has no psql, so the login and the cluster go unchecked."; fi
    keeps_no_sectors
    while sleep 60 && ! marked stopping; do keeps_no_sectors; done &
    child setup curio fetch-params "${SECTOR_SIZE:-32GiB}" || give_up "The proving parameters couldn't be fetched."
}

work() {
    ! marked stays_out && keeps_no_sectors && exec curio run
}
