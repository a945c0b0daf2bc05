import os
import re
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest
import requests

from fleet.models import FleetState
from fleetwarden.serving.supervisor import FROZEN_AFTER_SECONDS, Supervisor
from tests.fixtures.installation import ROOT, eventually, group_members, only_on_postgres, only_on_sqlite
from tests.fixtures.model import FakeModel
from tests.fixtures.postgres import free_port
from tests.fleetwarden.backups.test_backups import connected

CLUSTER_PROCESSES = 7  # the sentinel, four workers, the pusher and the monitor


@pytest.fixture(autouse=True)
def queue(new_installation, loopback):
    """With a queue of its own, a first start simulates no first day."""
    loopback.answers({"pending": 0})
    new_installation.variables["DEMAND_URL"] = loopback.url


def log_in(url, password, **options):
    browser = requests.Session()
    page = browser.get(url, **options)
    form = {"username": "admin", "password": password, "csrfmiddlewaretoken": browser.cookies["csrftoken"]}
    return browser.post(page.url, form, headers={"Origin": url}, **options)


def password_in(output):
    return re.search(r"Password: (\S+)", output)[1]


def count(installation, rows):
    with connected(installation) as database:
        return database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]


def whole_cluster(server):
    return eventually(lambda: (pid := server.cluster()) and len(group_members(pid)) == CLUSTER_PROCESSES and pid)


@only_on_sqlite
def test_a_first_start_sets_up_serves_and_runs_until_ctrl_c(new_installation):
    server = new_installation.serve().await_greeting()
    assert log_in(server.url, password_in(server.output)).url == f"{server.url}/admin/"
    assert requests.get(f"{server.url}/static/admin/css/base.css").ok
    eventually(lambda: count(new_installation, "agent_run WHERE ending = 'quiet'"))

    cluster = whole_cluster(server)
    os.killpg(server.process.pid, signal.SIGINT)
    assert server.process.wait(30) == 0
    eventually(lambda: not group_members(cluster))
    assert "Traceback" not in server.output

    again = new_installation.serve("--web-only").await_greeting()
    assert "Password" not in again.output
    assert again.cluster() is None
    again.process.terminate()
    assert again.process.wait(30) == 0


@only_on_sqlite
def test_the_watch_goes_on_in_fresh_workers_while_a_run_waits_for_the_model(installation):
    may_answer = threading.Event()
    with FakeModel() as model:
        model.script = lambda body: may_answer.wait() and "All is well."
        variables = {"LLM_MODEL": "slow", "OPENAI_BASE_URL": model.url}
        installation.output("feedback", "All well?", **variables)
        server = installation.serve("--cluster-only", **variables).await_greeting()
        cluster = whole_cluster(server)
        eventually(
            lambda: model.requests and not count(installation, "fleet_lease WHERE name = 'watch' AND token <> ''")
        )
        before = set(group_members(cluster))
        samples = count(installation, "fleet_sample")

        installation.output("shell", "-c", "from django_q.tasks import async_task; async_task('fleet.watch.watch')")
        eventually(lambda: count(installation, "fleet_sample") > samples)
        eventually(lambda: set(group_members(cluster)) - before)
        assert count(installation, "agent_run WHERE ending = 'running'") == 1
        may_answer.set()


@only_on_postgres
def test_a_killed_server_leaves_no_cluster_behind(installation):
    server = installation.serve("--cluster-only").await_greeting()
    cluster = whole_cluster(server)
    server.process.kill()
    eventually(lambda: not group_members(cluster))


def test_a_served_database_can_be_backed_up_but_not_restored(installation):
    installation.serve("--web-only").await_greeting()
    backup = installation.output("backup")
    assert "Stop every server" in installation.refusal("restore", backup, "--noinput")


@only_on_sqlite
def test_a_busy_port_is_named_before_anything_is_set_up(new_installation):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in new_installation.refusal("serve", f"--port={port}")
    assert (new_installation.data_dir / "sandbox.sqlite3").stat().st_size == 0


@only_on_postgres
def test_a_second_machine_must_have_the_same_secret_key(postgres_installation):
    first = postgres_installation.serve("--web-only", SECRET_KEY="first" * 10).await_greeting()
    assert "Set SECRET_KEY on every machine" in postgres_installation.refusal("serve", "--cluster-only")
    first.kill()
    postgres_installation.serve("--web-only", "--new-secret-key").await_greeting().kill()
    assert "another secret key" in postgres_installation.refusal("serve", "--cluster-only", SECRET_KEY="first" * 10)


@only_on_sqlite
def test_a_dead_or_frozen_cluster_is_replaced_and_a_working_one_is_not(db, installation, monkeypatch, clock):
    for name, value in installation.variables.items():
        monkeypatch.setenv(name, value)
    supervisor = Supervisor(seconds=lambda: clock.now().timestamp())
    try:
        frozen = supervisor.cluster.pid
        eventually(lambda: len(group_members(frozen)) == CLUSTER_PROCESSES)
        for _ in range(2):
            clock.advance(seconds=FROZEN_AFTER_SECONDS + 1)
            FleetState.change(watched_at=clock.now())
            supervisor.check()
        assert supervisor.cluster.pid == frozen

        os.killpg(frozen, signal.SIGSTOP)
        clock.advance(seconds=FROZEN_AFTER_SECONDS + 1)
        supervisor.check()
        eventually(lambda: not group_members(frozen))

        dead = supervisor.cluster.pid
        os.kill(dead, signal.SIGKILL)
        eventually(lambda: not supervisor.cluster.is_alive())
        supervisor.check()
        assert supervisor.cluster.pid != dead
        assert supervisor.cluster.is_alive()
    finally:
        supervisor.cluster.kill()


@pytest.fixture
def nginx(tmp_path):
    """Starts deploy/nginx.conf on loopback ports, and returns its certificate."""
    if not (program := shutil.which("nginx")):
        pytest.skip("needs nginx")
    started = []

    def start(port, upstream):
        key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout privkey.pem -out fullchain.pem"
        name = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(f"openssl req -x509 {key} {name}".split(), cwd=tmp_path, check=True, capture_output=True)
        site = (ROOT / "deploy/nginx.conf").read_text().replace("127.0.0.1:8000", upstream)
        site = site.replace("/etc/letsencrypt/live/fleet.example.com", str(tmp_path))
        site = site.replace("listen 80", f"listen 127.0.0.1:{free_port()}").replace(
            "listen 443", f"listen 127.0.0.1:{port}"
        )
        folders = "".join(f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        main = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
        (tmp_path / "nginx.conf").write_text(f"{main} http {{ access_log off; {folders}\n{site} }}")
        started.append(subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]))
        eventually(Path(tmp_path, "nginx.pid").exists)
        return str(tmp_path / "fullchain.pem")

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_the_proxy_example_carries_a_login_over_tls(installation, nginx):
    port = free_port()
    public = f"https://127.0.0.1:{port}"
    server = installation.serve("--web-only", PUBLIC_URL=public).await_greeting()
    certificate = nginx(port, server.url.removeprefix("http://"))

    page = log_in(public, password_in(server.output), verify=certificate)
    assert page.url == f"{public}/admin/"
    assert "max-age" in page.headers["Strict-Transport-Security"]
    assert all(cookie.secure for cookie in page.history[0].cookies)
    assert requests.get(f"{server.url}/admin/", allow_redirects=False).headers["Location"] == f"{public}/admin/"
