"""The tunnel through a real sshd on loopback, set up with just what the command prints."""

import getpass
import os
import re
import subprocess
from base64 import b64decode
from contextlib import contextmanager
from io import StringIO
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from django.core.management import call_command
from django.core.management.base import CommandError

from fleet.errors import FleetError
from fleet.text import assignments
from fleet.workers import tunnel
from tests.fixtures.installation import eventually
from tests.fixtures.postgres import free_port
from tests.fixtures.queue_servers import await_port, program, running


class Home:
    """The operator's SSH server. It knows only the keys in its own folder."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.target = f"{getpass.getuser()}@127.0.0.1:{self.port}"
        subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / "host"], check=True)

    @contextmanager
    def serving(self):
        options = [f"ListenAddress=127.0.0.1:{self.port}", f"AuthorizedKeysFile={self.folder}/authorized_keys"]
        options += ["StrictModes=no", "PidFile=none", "PasswordAuthentication=no", "UsePAM=no"]
        command = [program("sshd", "/usr/sbin"), "-De", "-f/dev/null", f"-h{self.folder}/host"]
        with running(*command, *(f"-o{option}" for option in options), folder=self.folder) as process:
            await_port(self.port, process, self.folder)
            yield

    def set_up(self, *arguments):
        """Does what the command says, and returns the workers' variables."""
        printed = StringIO()
        call_command("tunnel", self.target, *arguments, stdout=printed)
        _, line, _, variables, *_ = printed.getvalue().split("\n\n")
        (self.folder / "authorized_keys").write_text(f"{line}\n")
        return assignments.read(variables)


@pytest.fixture
def home(tmp_path_factory):
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # sshd's empty jail, which its service would make
    return Home(tmp_path_factory.mktemp("home"))


@pytest.mark.parametrize("application", ["rq", "celery"], indirect=True)
def test_a_worker_reaches_a_private_broker_through_it(application, home):
    port = urlsplit(application.broker).port
    local = free_port()
    through = {name: value.replace(f":{port}/", f":{local}/") for name, value in application.variables.items()}
    application.add("first")
    with home.serving():
        application.start_instance("fw-1", **through, **home.set_up("--forward", f"{local}:127.0.0.1:{port}"))
        eventually(lambda: application.jobs("ended") == ["first"])


def test_it_opens_when_the_server_at_home_is_back(host, home, loopback, server):
    local = free_port()
    forward = f"{local}:127.0.0.1:{loopback.server_port}"
    variables = home.set_up("--forward", forward, "--host-key", str(home.folder / "host.pub"))
    host.run("generic", JOB_COMMAND=f"curl -s http://127.0.0.1:{local}/ || exit 75", **variables)
    eventually(lambda: any("Connection refused" in line for line in server.log()))

    with home.serving():
        eventually(lambda: loopback.asked)


def test_a_server_with_another_key_is_not_trusted(host, home, tmp_path_factory):
    other = Home(tmp_path_factory.mktemp("other"))
    variables = home.set_up("--forward", f"{free_port()}:127.0.0.1:1", "--host-key", str(other.folder / "host.pub"))
    with home.serving():
        host.run("rq", RQ_REDIS_URL="-", FLEET_QUEUES="jobs", SETUP_COMMAND="false", **variables)
        eventually(lambda: "Host key verification failed." in host.lines("output"))


def test_the_key_opens_the_broker_and_nothing_else(home, loopback, redis_url, settings, tmp_path):
    def ssh(*arguments):
        options = ["-F/dev/null", "-oHostKeyAlias=home", "-oExitOnForwardFailure=yes", f"-oUserKnownHostsFile={hosts}"]
        command = ["ssh", *options, f"-i{key}", f"-p{home.port}", variables["TUNNEL_TARGET"], *arguments]
        return subprocess.run(command, input="QUIT\r\n", capture_output=True, text=True, timeout=20)

    settings.DEMAND_URL = f"rq+{redis_url}"
    key = tmp_path / "key"
    hosts = tmp_path / "hosts"
    with home.serving():
        variables = home.set_up()
        key.touch(0o600)
        key.write_bytes(b64decode("".join(variables[name] for name in tunnel.KEY_PARTS)))
        hosts.write_text(f"home {variables['TUNNEL_HOST_KEY']}\n")

        assert ssh("-W", f"127.0.0.1:{urlsplit(redis_url).port}").stdout.startswith("+OK")
        assert "administratively prohibited" in ssh("-W", f"127.0.0.1:{loopback.server_port}").stderr
        assert "remote port forwarding failed" in ssh("-N", "-R", f"127.0.0.1:{free_port()}:127.0.0.1:1").stderr
        assert ssh("echo", "shell").stdout == ""
    assert max(map(len, variables.values())) <= 256


def test_a_relays_key_runs_only_the_relay(home):
    variables = home.set_up("--relay", "--host-key", str(home.folder / "host.pub"))
    assert "TUNNEL_FORWARDS" not in variables
    assert 'command="/usr/local/bin/relay.sh"' in (home.folder / "authorized_keys").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["127.0.0.1"], "USER@HOST"),
        (["tunnel@127.0.0.1:70000"], "70000 is not a port"),
        (["tunnel@127.0.0.1"], "with --forward"),
        (["tunnel@127.0.0.1", "--forward", 'db:1",command="sh'], "is not a forward"),
        (["tunnel@127.0.0.1", "--forward", "a:1", "b:1", "--host-key", "{home}/host.pub"], "the same port"),
        (["tunnel@127.0.0.1", "--relay", "--host-key", "{home}/host"], "holds no public key"),
        (["tunnel@127.0.0.1", "--relay", "--host-key", "{home}/none"], "can't be read"),
        (["tunnel@127.0.0.1:{closed}", "--relay"], "--host-key"),
    ],
)
def test_bad_input_is_refused_with_its_cause(home, closed_port, arguments, cause):
    with pytest.raises((FleetError, CommandError), match=re.escape(cause)):
        call_command("tunnel", *(each.format(home=home.folder, closed=closed_port) for each in arguments))
