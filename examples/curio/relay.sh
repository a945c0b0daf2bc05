#!/bin/sh
# Runs at home, as the forced command of the SSH user that the cuzk preset logs in as. For as long as the session
# lasts, it keeps up a Curio node that sends its proofs to that instance.
# Untried with a real Curio: see docs/curio.md.
set -eu
cd
# Whatever Curio prints may hold secrets, so none of it goes back to the rented host.
exec >>relay.log 2>&1
set -a
. ./relay.env # CURIO_DB_HOST and the like, as on your other nodes
set +a

# The request comes from a stranger's machine: an instance's id, a space and a worker's name.
request=${SSH_ORIGINAL_COMMAND:-}
id=${request%% *} name=${request#* }
case $id in '' | 0* | *[!0-9]* | ???????????*) exit 64 ;; esac
case $name in *[!a-z0-9-]*) exit 64 ;; fw-*) ;; *) exit 64 ;; esac

port=$((20000 + id % 10000)) high=$((id / 10000))
export CURIO_NODE_NAME="$name" CURIO_LAYERS="cuzk-relay,cuzk-$id"
# Curio tells nodes apart by address, so this one spells out the instance's id.
export CURIO_LISTEN="127.$((1 + high / 62500)).$((high / 250 % 250)).$((1 + high % 250)):$((port - 10000))"
CURIO_REPO_PATH=$(mktemp -d)
export CURIO_REPO_PATH
trap 'rm -r "$CURIO_REPO_PATH"; curio config rm "cuzk-$id"' EXIT
printf '[Cuzk]\nAddress = "127.0.0.1:%s"\n' $port | curio config set --title "cuzk-$id"

# A node that proves also sends commit messages. One that ends in the middle of that keeps the wallet locked.
is_sending() {
    sends=$(PGPASSWORD=${CURIO_DB_PASSWORD:-yugabyte} PGCONNECT_TIMEOUT=2 psql -h "${CURIO_DB_HOST:-127.0.0.1}" \
        -p "${CURIO_DB_PORT:-5433}" -qAt "${CURIO_DB_NAME:-yugabyte}" "${CURIO_DB_USER:-yugabyte}" -c "
        SELECT count(*) FROM curio.harmony_task task JOIN curio.harmony_machines node ON node.id = task.owner_id
        WHERE host_and_port = '$CURIO_LISTEN' AND task.name = 'SendMessage'") && [ "$sends" != 0 ]
}

exec 7<&0
curio run &
node=$!
# Without the instance, every proof that the node takes would fail, so it ends as soon as it safely can.
{
    cat <&7 >/dev/null || true
    for _ in $(seq 30); do
        is_sending || break
        sleep 1
    done
    kill $node
    for _ in $(seq 60); do sleep 1; done
    kill -9 $node
} &
watcher=$!
wait $node || true
kill $watcher 2>/dev/null || true
