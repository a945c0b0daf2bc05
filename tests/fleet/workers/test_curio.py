"""Curio's presets, with stand-ins for `curio`, `cuzk` and `ssh`. The login meets a real PostgreSQL."""

import os
import re
import secrets
import tomllib
from base64 import b64encode
from urllib.parse import urlsplit

import psycopg
import pytest

from fleet.controls import policy
from fleetwarden.doctor import curio as doctor
from tests.fixtures.installation import eventually
from tests.fixtures.loopback import hang_up
from tests.fixtures.queue_servers import program
from tests.fixtures.rented_host import STAY, has_ended

INSTANCE = {
    "CONTAINER_ID": "49983543",
    "CURIO_LAYERS": "prover",
    "TUNNEL_TARGET": "tunnel@127.0.0.1",
    "TUNNEL_KEY": b64encode(b"key").decode(),
    "TUNNEL_HOST_KEY": "ssh-ed25519 AAAA",
    "TUNNEL_FORWARDS": "5433:db:5433",
}
RUNS = 'echo "$1" >>calls; [ "$1" = run ] || exit 0; echo $$ >>starts'
OPENS = "for folder in tmp.*; do touch $folder/open; done"


@pytest.fixture
def prover(host):
    host.variables |= INSTANCE
    host.stand_in(curio=f"{RUNS}; {STAY}", ssh=f"{OPENS}; {STAY}", psql="echo 0")
    return host


@pytest.fixture
def login(prover, curio, pytestconfig):
    """The name of a role that was made as the manual says. The prover's real `psql` logs in with it."""
    program("psql")
    (prover.folder / "bin/psql").unlink()
    url = urlsplit(curio.url)
    names = {
        "prover": f"prover_{secrets.token_hex(4)}",
        "home": f"home_{secrets.token_hex(4)}",
        "yugabyte": url.path[1:],
    }
    manual = (pytestconfig.rootpath / "docs/curio.md").read_text()
    for block in re.findall(r"```sql\n(\s*CREATE ROLE (?:home|prover).*?)```", manual, re.DOTALL):
        curio.sql(re.sub(r"\b(prover|home|yugabyte)\b", lambda word: names[word[0]], block).replace("…", "sesame"))
    prover.variables |= {"CURIO_DB_PORT": str(url.port), "CURIO_DB_NAME": names["yugabyte"]}
    prover.variables |= {"CURIO_DB_USER": names["prover"], "CURIO_DB_PASSWORD": "sesame"}
    yield names["prover"], names["home"]
    for role in (names["prover"], names["home"]):
        curio.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_the_manuals_role_can_do_what_curio_does_and_can_become_nobody_else(curio, login):
    role, home = login
    curio.sql(f"GRANT ALL ON SCHEMA curio TO {home}; SET ROLE {home}; CREATE TABLE later (id serial); RESET ROLE")
    with psycopg.connect(curio.url, user=role, password="sesame", autocommit=True, options="-csearch_path=curio") as db:
        db.execute("CREATE SCHEMA IF NOT EXISTS curio; CREATE TABLE IF NOT EXISTS harmony_task (id serial)")
        db.execute("INSERT INTO harmony_machines (host_and_port, last_contact) VALUES ('a', now())")
        db.execute("UPDATE harmony_machines SET last_contact = now(); DELETE FROM harmony_machines")
        db.execute("INSERT INTO later DEFAULT VALUES")
        for beyond in (f"SET ROLE {urlsplit(curio.url).username}", f"SET ROLE {home}", "DROP TABLE harmony_task"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                db.execute(beyond)


def test_a_prover_with_that_role_downloads_and_starts(prover, login):
    prover.run("curio")
    assert prover.lines("calls", 2) == ["fetch-params", "run"]


@pytest.mark.parametrize(
    "fault",
    [
        "REVOKE CREATE ON DATABASE {database} FROM {role}",
        "REVOKE CREATE ON SCHEMA curio FROM {role}",
        "REVOKE ALL ON ALL TABLES IN SCHEMA curio FROM {role}",
        "ALTER ROLE {role} NOLOGIN",
    ],
)
def test_a_login_that_couldnt_start_curio_is_found_before_the_download(prover, curio, login, fault):
    curio.sql(fault.format(role=login[0], database=prover.variables["CURIO_DB_NAME"]))

    assert prover.run("curio").wait(20) == 1
    assert "Curio couldn't start with this database login" in prover.lines("output", 2)[-1]
    assert not prover.lines("calls")


def test_doctor_judges_the_provers_role_before_anything_is_rented(curio, login, settings, db):
    role, _ = login
    settings.DEMAND_URL = curio.url
    policy.change({**policy.PRESETS["curio"], "environment": f"CURIO_DB_USER={role}"}, "ann")
    assert doctor.prover().grade == "ok"

    curio.sql(f"REVOKE CREATE ON SCHEMA curio FROM {role}")
    assert "lacks a grant" in doctor.prover().text
    curio.sql(f"GRANT {urlsplit(curio.url).username} TO {role}")
    assert "can become a superuser" in doctor.prover().text


def test_a_cluster_with_storage_paths_is_found_before_the_download(prover, curio, login):
    curio.storage_path("sectors")
    assert prover.run("curio").wait(20) == 1
    assert not prover.lines("calls")


def test_a_prover_leaves_a_cluster_that_gets_storage_paths(prover, curio, login, server):
    prover.run("curio")
    (node,) = prover.lines("starts", 1)
    curio.storage_path("sectors")

    eventually(lambda: server.said(phase="failed"))
    assert has_ended(node) and prover.lines("starts") == [node]


def test_a_prover_waits_out_an_outage_at_home_and_joins_no_cluster_that_it_couldnt_check(prover):
    prover.stand_in(psql='echo >>asked; [ -e up ] || { echo "Connection refused" >&2; exit 2; }; echo 0')
    container = prover.run("curio")
    prover.lines("asked", 5)
    assert not prover.lines("calls")

    (prover.folder / "up").touch()
    (node,) = prover.lines("starts", 1)
    (prover.folder / "up").unlink()
    os.kill(int(node), 9)
    prover.lines("asked", len(prover.lines("asked")) + 6)
    assert prover.lines("starts") == [node] and container.poll() is None

    (prover.folder / "up").touch()
    prover.lines("starts", 2)


def test_each_prover_is_one_node_with_an_address_of_its_own(prover):
    record = 'echo "$CURIO_LISTEN $CURIO_DB_LOAD_BALANCE ${CUDA_VISIBLE_DEVICES-all}" >>nodes'
    prover.stand_in(curio=f"{RUNS}; {record}; {STAY}")
    prover.run("curio", GPU_COUNT="2")
    prover.run("curio", GPU_COUNT="4", CONTAINER_ID="49993543")

    assert sorted(prover.lines("nodes", 2)) == ["127.1.19.249:23543 false all", "127.1.19.250:23543 false all"]


def test_a_node_that_the_cluster_has_forgotten_is_restarted_once(prover):
    forgotten = """echo 'ERROR harmonytask failed to check node flags {"error": "no rows in result set"}'"""
    prover.stand_in(curio=f'{RUNS}; [ "$(wc -l <starts)" -gt 1 ] || {forgotten}; {STAY}', psql="echo >>asked; echo 0")
    prover.run("curio")

    first, second = prover.lines("starts", 2)
    prover.lines("asked", len(prover.lines("asked")) + 5)
    assert has_ended(first) and not has_ended(second)


@pytest.mark.parametrize(("failures", "restarted"), [(3, False), (21, True)])
def test_only_a_long_outage_of_the_tunnel_restarts_curio(prover, failures, restarted):
    fails = f'until [ -e starts ]; do sleep 1; done; echo >>tries; [ "$(wc -l <tries)" -gt {failures} ] || exit 255'
    prover.stand_in(ssh=f"{OPENS}; {fails}; {STAY}")
    prover.run("curio")

    prover.lines("tries", failures + 1)
    assert has_ended(prover.lines("starts")[0]) is restarted
    eventually(lambda: not has_ended(prover.lines("starts")[-1]))


def test_a_prover_outlives_the_server_only_while_it_owns_a_task(prover, curio, login, loopback):
    def destroyed():
        return [asked for asked in loopback.asked if asked.method == "DELETE"]

    curio.tasks(1, "PSProve", owner=curio.node("fw-abc-1", "127.1.19.249:23543"))
    loopback.answers({"drain": False, "may_destroy_itself": True})
    launch = {"FLEET_CHECKIN_URL": loopback.url, "FLEET_CHECKIN_TOKEN": "token", "FLEET_VAST_URL": loopback.url}
    prover.run("curio", **launch, CONTAINER_API_KEY="own-key", SILENCE_SECONDS="0")
    prover.lines("starts", 1)
    loopback.answers(hang_up)
    heard = len(loopback.asked)
    eventually(lambda: len(loopback.asked) > heard + 6)
    assert not destroyed()

    curio.sql("UPDATE harmony_task SET name = 'bg:PShareRequest'")
    eventually(destroyed)


def test_the_tunnel_to_the_relay_closes_when_cuzk_dies_and_opens_when_it_is_back(prover):
    prover.stand_in(cuzk=f'cp "$2" cuzk.toml; echo $$ >>daemons; {STAY}', ssh=f'echo "$$ $*" >>tunnels; {STAY}')
    container = prover.run("cuzk", TUNNEL_FORWARDS="")
    (tunnel,) = prover.lines("tunnels", 1)
    assert tunnel.endswith("-R 127.0.0.1:23543:127.0.0.1:9820 tunnel@127.0.0.1 49983543 fw-abc-1")

    os.kill(int(prover.lines("daemons", 1)[0]), 9)

    prover.lines("tunnels", 2)
    assert has_ended(tunnel.split()[0])
    budget = tomllib.loads("\n".join(prover.lines("cuzk.toml", 4)))["memory"]["total_budget"]
    assert budget.removesuffix("GiB").isdigit()

    container.terminate()
    assert container.wait(20) == 0 and has_ended(prover.lines("daemons")[-1])
