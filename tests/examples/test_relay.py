"""The relay that runs at home, with stand-ins for `curio` and `psql`."""

import subprocess
import tomllib

import pytest

from fleet.demand.curio import RELAY_LAYER
from tests.fixtures.rented_host import SLEEP, STAY, has_ended


@pytest.fixture
def relay(host, examples):
    host.stand_in(psql="cat sends")
    (host.folder / "sends").write_text("0\n")
    (host.folder / "relay.env").write_text("CURIO_DB_HOST=db1\n")
    record = 'echo "$$ $CURIO_NODE_NAME $CURIO_LAYERS $CURIO_DB_HOST" >>starts; echo secret'
    host.stand_in(curio=f'case "$*" in run) {record}; {STAY} ;; *set*) cat >layer ;; *rm*) rm layer ;; esac')

    def relay(request):
        variables = {"PATH": host.variables["PATH"], "HOME": str(host.folder), "SSH_ORIGINAL_COMMAND": request}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([examples / "curio/relay.sh"], env=variables, **pipes)

    return relay


def test_the_relay_runs_a_node_under_the_workers_name_for_as_long_as_its_session(host, relay):
    with relay("49983543 fw-abc-1") as session:
        node, *settings = host.lines("starts", 1)[0].split()
        assert settings == ["fw-abc-1", f"{RELAY_LAYER},cuzk-49983543", "db1"]
        assert tomllib.loads("\n".join(host.lines("layer"))) == {"Cuzk": {"Address": "127.0.0.1:23543"}}

        assert session.communicate(timeout=20)[0] == b""

    assert has_ended(node) and not host.lines("layer")


def test_the_node_is_ended_gently_and_not_while_it_sends_a_message(host, relay):
    gentle = f"trap 'echo >>signals; exit' TERM; echo $$ >>starts; while :; do {SLEEP} 0.02; done"
    host.stand_in(curio=f'[ "$1" = run ] || exit 0; {gentle}', psql="echo >>looks; cat sends")
    (host.folder / "sends").write_text("1\n")
    with relay("49983543 fw-abc-1") as session:
        host.lines("starts", 1)
        session.stdin.close()
        host.lines("looks", 3)
        assert not host.lines("signals")

        (host.folder / "sends").write_text("0\n")
        session.wait(20)
    assert len(host.lines("signals")) == 1


@pytest.mark.parametrize("request_text", ["", "12", "x fw-1", "12 home-node", "12 fw-1 more", "012 fw-1"])
def test_the_relay_takes_only_an_id_and_a_workers_name(host, relay, request_text):
    with relay(request_text) as session:
        assert session.wait(20) == 64
    assert not host.lines("starts")
