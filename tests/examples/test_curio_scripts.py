"""The scripts for Curio run under `sh`, with stand-ins for `curio`, `cuzk`, `psql` and `ssh`."""

import os
import shutil
import subprocess
import tomllib
from base64 import b64encode
from pathlib import Path

import pytest

from fleet.demand.curio import RELAY_LAYER
from tests.fixtures.installation import eventually

KEY = bytes(range(200)) * 2
ENCODED = b64encode(KEY).decode()
INSTANCE = {
    "CONTAINER_ID": "49983543",
    "CURIO_NODE_NAME": "fw-abc-1",
    "CURIO_LAYERS": "prover",
    "TUNNEL_TARGET": "tunnel@127.0.0.1",
    "TUNNEL_KEY": ENCODED[:250],
    "TUNNEL_KEY_2": ENCODED[250:500],
    "TUNNEL_KEY_3": ENCODED[500:],
    "TUNNEL_HOST_KEY": "ssh-ed25519 AAAA",
    "TUNNEL_FORWARDS": "5433:db:5433",
    "RESTART_SECONDS": "1",
}
STAY = f"exec {shutil.which('sleep')} 600"
RUNS = '[ "$1" = run ] || exit 0; echo $$ >>starts'


class Host:
    """A scratch folder in which every `sleep` takes a moment."""

    def __init__(self, folder, start, examples):
        self.folder, self._start, self._examples = folder, start, examples
        (folder / "bin").mkdir()
        self.path = f"{folder / 'bin'}:{os.environ['PATH']}"
        self.stand_in(sleep=f"exec {shutil.which('sleep')} 0.03", curio=f"{RUNS}; {STAY}", ssh=STAY, psql="echo 0")

    def stand_in(self, **programs):
        for program, script in programs.items():
            (self.folder / "bin" / program).write_text(f"#!/bin/sh\n{script}\n")
            (self.folder / "bin" / program).chmod(0o755)

    def run(self, script):
        self._start("sh", "-c", (self._examples / script).read_text(), PATH=self.path, **INSTANCE)

    def lines(self, name, at_least=0):
        def read():
            return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

        eventually(lambda: len(read()) >= at_least)
        return read()


@pytest.fixture
def host(tmp_path, start, examples):
    return Host(tmp_path, start, examples)


def has_ended(pid):
    return not Path(f"/proc/{pid}").exists()


def test_the_cuzk_script_fits_the_shortest_limit_reported_for_vast_ai(examples):
    assert len((examples / "curio/cuzk.sh").read_bytes()) <= 4048


@pytest.mark.parametrize("script", ["curio-prover.sh", "curio/cuzk.sh"])
def test_a_key_may_come_in_short_parts(host, script):
    host.stand_in(cuzk=STAY, ssh=f'while [ "$1" != -i ]; do shift; done; cp "$2" key; echo >copied; {STAY}')
    host.run(script)

    host.lines("copied", 1)
    assert (host.folder / "key").read_bytes() == KEY


def test_a_node_that_the_cluster_has_forgotten_is_restarted_once(host):
    forgotten = """echo 'ERROR harmonytask failed to check node flags {"error": "no rows in result set"}'"""
    host.stand_in(curio=f'{RUNS}; [ "$(wc -l <starts)" -gt 1 ] || {forgotten}; {STAY}', psql="echo >>minutes; echo 0")
    host.run("curio-prover.sh")

    first, second = host.lines("starts", 2)
    host.lines("minutes", len(host.lines("minutes")) + 5)
    assert has_ended(first) and not has_ended(second)


@pytest.mark.parametrize(("failures", "restarted"), [(3, False), (21, True)])
def test_only_a_long_outage_of_the_tunnel_restarts_curio(host, failures, restarted):
    fails = f'until [ -e starts ]; do sleep 1; done; echo >>tries; [ "$(wc -l <tries)" -gt {failures} ] || exit 255'
    host.stand_in(ssh=f"{fails}; {STAY}")
    host.run("curio-prover.sh")

    host.lines("tries", failures + 1)
    assert has_ended(host.lines("starts")[0]) is restarted
    eventually(lambda: not has_ended(host.lines("starts")[-1]))


def test_a_prover_does_not_join_a_cluster_with_storage_paths_and_leaves_one_that_gets_them(host):
    host.stand_in(psql="cat paths")
    (host.folder / "paths").write_text("0\n")
    host.run("curio-prover.sh")
    (node,) = host.lines("starts", 1)

    (host.folder / "paths").write_text("2\n")
    eventually(lambda: has_ended(node))
    host.run("curio-prover.sh")

    eventually(lambda: len(list(host.folder.glob("tmp.*/failed"))) == 2)
    assert host.lines("starts") == [node]


def test_the_tunnel_to_the_relay_closes_when_cuzk_dies_and_opens_when_it_is_back(host):
    host.stand_in(cuzk=f'cp "$2" cuzk.toml; echo $$ >>daemons; {STAY}', ssh=f'echo "$$ $*" >>tunnels; {STAY}')
    host.run("curio/cuzk.sh")
    (tunnel,) = host.lines("tunnels", 1)
    assert tunnel.endswith("-R 127.0.0.1:23543:127.0.0.1:9820 tunnel@127.0.0.1 49983543 fw-abc-1")

    os.kill(int(host.lines("daemons", 1)[0]), 9)

    host.lines("tunnels", 2)
    assert has_ended(tunnel.split()[0])
    assert tomllib.loads("\n".join(host.lines("cuzk.toml", 4)))["memory"]["total_budget"].removesuffix("GiB").isdigit()


@pytest.fixture
def relay(host, examples):
    (host.folder / "relay.env").write_text("CURIO_DB_HOST=db1\n")
    record = 'echo "$$ $CURIO_NODE_NAME $CURIO_LAYERS $CURIO_DB_HOST" >>starts; echo secret'
    host.stand_in(curio=f'case "$*" in run) {record}; {STAY} ;; *set*) cat >layer ;; *rm*) rm layer ;; esac')

    def relay(request):
        variables = {"PATH": host.path, "HOME": str(host.folder), "SSH_ORIGINAL_COMMAND": request}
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


@pytest.mark.parametrize("request_text", ["", "12", "x fw-1", "12 home-node", "12 fw-1 more", "012 fw-1"])
def test_the_relay_takes_only_an_id_and_a_workers_name(host, relay, request_text):
    with relay(request_text) as session:
        assert session.wait(20) == 64
    assert not host.lines("starts")
