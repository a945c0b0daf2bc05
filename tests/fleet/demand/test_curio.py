import secrets
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import UTC, timedelta
from urllib.parse import urlsplit

import psycopg
import pytest

from fleet.core.values.curio import SalesDay, Storage, TaskType
from fleet.core.values.demand import Demand, QueueWorker
from fleet.demand import open_source
from fleet.demand.source import DemandError, address
from tests.fixtures.curio import CALIBRATION_GENESIS, MAINNET_GENESIS

A, B = "10.0.0.1:12300", "10.0.0.2:12300"


def read(curio, *task_types):
    return open_source(curio.url, task_types=task_types).read()


def with_login(url, login):
    parts = urlsplit(url)
    return parts._replace(netloc=f"{login}@{address(parts)}").geturl()


@pytest.fixture
def role(curio):
    """A role with no rights yet, and its URL. Its password holds an unescaped @."""
    name = f"reader_{secrets.token_hex(4)}"
    curio.sql(f"CREATE ROLE {name} LOGIN PASSWORD 'p@ss/word'")
    yield name, with_login(curio.url, f"{name}:p@ss%2Fword")
    curio.sql(f"DROP OWNED BY {name}; DROP ROLE {name}")


def test_an_empty_cluster_is_a_known_zero(curio):
    assert read(curio) == Demand(pending=0, running=0, completed=0, workers=())


def test_only_proving_tasks_are_demand(curio):
    node = curio.node("gpu-1", A)
    curio.tasks(3, "PoRep", minutes_old=14)
    curio.tasks(2, "UpdateProve")
    curio.tasks(1, "PoRep", owner=node, minutes_old=90)
    curio.tasks(7, "WdPost", minutes_old=200)

    demand = read(curio)

    assert (demand.pending, demand.running) == (5, 1)
    assert demand.oldest_pending_seconds == pytest.approx(14 * 60, abs=50)
    assert read(curio, "porep").pending == 3
    assert read(curio, "WdPost").pending == 7


def test_a_node_that_buys_its_proofs_is_capacity_only_for_what_it_is_seen_to_prove(curio):
    def capacity(*types):
        demand = read(curio, *types)
        return [worker.name for worker in demand.workers], [k.name for k in demand.cluster.task_types if k.workers]

    curio.node("buyer", A, tasks="PoRep, UpdateProve, PSPutVanilla, PSClientPoll, bg:PSClientSend")
    assert capacity() == ([], [])

    curio.attempt(A, "PoRep", ended=curio.ago(hours=20))
    assert capacity() == (["buyer"], ["PoRep"])
    assert capacity("UpdateProve") == ([], [])


def test_a_silent_node_is_not_up_and_its_tasks_wait_again(curio):
    curio.tasks(4, owner=curio.node("destroyed", A, silent_minutes=5))

    demand = read(curio)

    assert (demand.pending, demand.running, demand.workers) == (4, 0, ())


def test_snap_sectors_without_a_task_are_pending_and_aged_by_their_encoding(curio):
    curio.insert("sectors_snap_pipeline", 2, after_encode=True)
    curio.insert("sectors_snap_pipeline", after_encode=True, task_id_prove=curio.tasks(1, "UpdateProve"))
    curio.insert("sectors_snap_pipeline", after_encode=True, after_prove=True)
    curio.insert("sectors_snap_pipeline", after_encode=True, failed=True)
    for minutes in (10, 40, 300):
        curio.attempt(A, "UpdateEncode", ended=curio.ago(minutes=minutes))

    demand = read(curio)

    assert demand.pending == 3
    assert demand.oldest_pending_seconds == pytest.approx(40 * 60, abs=50)
    assert read(curio, "PoRep").pending == 0


def test_sectors_awaiting_their_seed_or_encoding_are_upcoming(curio):
    curio.precommitted(4, seed_in_minutes=70)
    curio.insert("sectors_sdr_pipeline", after_precommit_msg_success=False)
    curio.insert("sectors_sdr_pipeline", after_precommit_msg_success=True, task_id_porep=7)
    curio.insert("sectors_sdr_pipeline", after_precommit_msg_success=True, after_porep=True)
    curio.insert("sectors_sdr_pipeline", after_precommit_msg_success=True, failed=True)
    curio.insert("sectors_snap_pipeline", 2, after_encode=False)
    curio.insert("sectors_snap_pipeline", data_assigned=False)

    assert (read(curio).upcoming, read(curio).pending) == (6, 0)
    assert read(curio, "UpdateProve").upcoming == 2


@pytest.mark.parametrize("genesis", [MAINNET_GENESIS, CALIBRATION_GENESIS])
def test_sectors_past_their_seed_are_pending_although_no_node_has_made_their_task(curio, genesis):
    curio.precommitted(4, seed_in_minutes=-200, genesis=genesis)
    curio.precommitted(2, seed_in_minutes=-5, genesis=genesis)
    curio.precommitted(3, seed_in_minutes=5, genesis=genesis)

    demand = read(curio)

    assert (demand.pending, demand.upcoming) == (6, 3)
    assert demand.oldest_pending_seconds == pytest.approx(200 * 60 - 90, abs=80)


def test_a_snap_sector_that_nobody_encodes_does_not_stay_upcoming(curio):
    live, dead = curio.node("sealer", A, tasks="UpdateEncode"), curio.node("gone", B, silent_minutes=9)
    for owner in (live, dead, None):
        task = curio.tasks(1, "UpdateEncode", owner=owner)
        curio.insert("sectors_snap_pipeline", start_time=curio.ago(hours=7), task_id_encode=task)

    assert read(curio).upcoming == 1


def test_each_task_type_has_its_work_and_the_nodes_that_run_it(curio):
    curio.node("home", A, tasks="PoRep,WdPost")
    curio.node("fw-1", B, tasks="PSProve,bg:PShareRequest")
    curio.tasks(2, "PSProve")
    curio.precommitted(3, seed_in_minutes=30)
    curio.attempt(A)
    curio.attempt(A, ended=curio.ago(minutes=61))

    assert read(curio, "PSProve", "PoRep").cluster.task_types == (
        TaskType(name="PSProve", pending=2, workers=("fw-1",)),
        TaskType(name="PoRep", upcoming=3, done_last_hour=1, workers=("home",)),
    )


def test_a_drain_waits_for_the_fetch_of_market_jobs_only_while_another_prover_needs_it(curio):
    curio.tasks(1, "bg:PShareRequest", owner=curio.node("fw-1", A))
    curio.node("fw-2", B)
    source = open_source(curio.url)
    assert (source.read().cluster.fetcher, source.read().workers[0].running) == ("fw-1", 0)

    source.drain("fw-1")
    assert source.read().workers[0].running == 1
    source.drain("fw-2")
    assert source.read().workers[0].running == 0


def test_storage_paths_are_counted_with_those_that_miss_their_checks(curio):
    curio.storage_path("well")
    curio.storage_path("silent", silent_minutes=20)
    curio.storage_path("unreached", unreached_minutes=42)

    storage = read(curio).cluster.storage

    assert (storage.paths, storage.silent, storage.unreached, round(storage.unreached_minutes)) == (3, 1, 1, 42)


def test_sales_are_the_steps_between_each_wallets_running_totals(curio):
    now, day = curio.ago().astimezone(UTC), timedelta(days=1)
    curio.sql("UPDATE proofshare_meta SET pprice = '4000000000000000'")
    curio.pay(3, 0.5, at=now - 5 * day)
    curio.pay(2, 0.005, at=now - day)
    curio.pay(1, 0.008, at=now - day, wallet=2000)
    curio.pay(4, 0.006, at=now)
    curio.insert("proofshare_queue", 2, compute_done=True, was_pow=True)
    curio.node("home", A)
    curio.attempt(A, "PSProve")
    curio.attempt(A, "PoRep")

    sales = read(curio).sales

    assert sales.days == (
        SalesDay(day=(now - day).date(), paid=3, fil=0.018),
        SalesDay(day=now.date(), paid=4, fil=0.024),
    )
    assert (sales.fil_per_proof, sales.ask_fil, sales.challenges) == (0.006, 0.004, 2)
    assert sales.by_worker == (("home", 1),)
    assert [each.fil for each in open_source(curio.url).sales_since(now.date() - 9 * day)] == [1.5, 0.018, 0.024]


def test_a_total_that_a_wallet_brought_from_another_cluster_is_no_revenue(curio):
    curio.pay(50, 0.005)
    curio.sql("DELETE FROM proofshare_provider_payments WHERE payment_nonce < 48")

    assert read(curio).sales.days[-1].fil == 0.01


def test_without_the_grants_for_payments_and_storage_demand_is_read_and_they_are_named(curio, role):
    name, url = role
    curio.tasks(2)
    curio.sql(f"GRANT USAGE ON SCHEMA curio TO {name}; GRANT SELECT ON ALL TABLES IN SCHEMA curio TO {name}")
    curio.sql(f"REVOKE SELECT ON proofshare_provider_payments, storage_path, sector_path_url_liveness FROM {name}")
    source = open_source(url)

    demand = source.read()
    assert (demand.pending, demand.sales.days, demand.cluster.storage) == (2, None, None)

    for advice in source.advice():
        curio.sql(advice.fix.partition("run: ")[2])
    demand = source.read()
    assert (demand.sales.days[-1].paid, demand.cluster.storage, source.advice()) == (0, Storage(), [])


def test_a_payment_that_is_no_number_leaves_demand_known(curio):
    curio.pay(1, 0.005)
    curio.sql("UPDATE proofshare_provider_payments SET payment_cumulative_amount = '<nil>'")
    curio.tasks(2)

    assert (read(curio).pending, read(curio).sales.days) == (2, None)


def test_market_jobs_count_once_with_or_without_a_task(curio):
    curio.insert("proofshare_queue", 2, obtained_at=curio.ago(minutes=9))
    curio.insert("proofshare_queue", compute_task_id=curio.tasks(1, "PSProve"))
    curio.insert("proofshare_queue", compute_done=True)
    curio.tasks(10, "PoRep")

    demand = read(curio)

    assert (demand.pending, demand.market_pending) == (13, 3)
    assert demand.oldest_pending_seconds == pytest.approx(9 * 60, abs=50)


def test_market_jobs_that_the_last_prover_left_behind_are_not_late_for_ever(curio):
    curio.sell()
    curio.insert("proofshare_queue", 2, obtained_at=curio.ago(minutes=50))
    curio.tasks(6, "PSProve", minutes_old=50)

    demand = read(curio)
    assert (demand.pending, demand.oldest_pending_seconds, demand.self_limited) == (0, None, True)
    curio.node("fw-1", A)
    assert read(curio).pending == 8


@pytest.mark.parametrize(
    ("enabled", "wallet", "task_types", "limited"),
    [(True, "f1abc", (), True), (False, "f1abc", (), False), (True, None, (), False), (True, "f1a", ("PoRep",), False)],
)
def test_the_queue_is_self_limited_while_the_cluster_sells_proofs(curio, enabled, wallet, task_types, limited):
    curio.sql("UPDATE proofshare_meta SET enabled = %s, wallet = %s", (enabled, wallet))

    assert read(curio, *task_types).self_limited is limited


def test_workers_carry_their_load_and_todays_counters(curio):
    node = curio.node("fw-1", A)
    curio.node("", B, tasks="SDR,PoRep")
    curio.node("storage", "10.0.0.3:12300", tasks="SDR")
    for name in ("PoRep", "TreeRC", "bg:PShareRequest"):
        curio.tasks(1, name, owner=node)
    for error in (None, None, "error: out of memory", "preempted"):
        curio.attempt(A, error=error)
    curio.attempt(A, "TreeRC")
    curio.attempt(A, ended=curio.ago(hours=25))
    curio.attempt("10.0.0.9:12300")

    demand = read(curio)

    assert demand.workers == (
        QueueWorker(name=B, running=0, completed=0, failed=0, cordoned=False),
        QueueWorker(name="fw-1", running=2, completed=2, failed=1, cordoned=False),
    )
    assert demand.completed == 3


def test_a_new_node_inherits_nothing_from_an_earlier_one_at_its_address(curio):
    curio.attempt(A)
    curio.node("fw-2", A, started=curio.ago())
    assert read(curio).workers[0].completed == 0

    curio.attempt(A)
    assert read(curio).workers[0].completed == 1


def test_a_counter_does_not_fall_when_the_row_of_a_replaced_node_is_deleted(curio):
    old = curio.node("fw-1", A, silent_minutes=8)
    curio.attempt(A)
    curio.node("fw-1", B, started=curio.ago())
    curio.attempt(B)
    before = read(curio)

    curio.sql("DELETE FROM harmony_machines WHERE id = %s", (old,))

    assert read(curio) == before
    assert [worker.completed for worker in before.workers] == [1]


def test_drain_cordons_that_node_alone_and_resume_undoes_it(curio):
    name = "x'; UPDATE harmony_machines SET unschedulable = true; --"
    curio.node(name, A)
    curio.node("other", B)
    source = open_source(curio.url)

    assert source.drain(name)
    assert {worker.name: worker.cordoned for worker in source.read().workers} == {name: True, "other": False}
    assert source.resume(name)
    assert not any(worker.cordoned for worker in source.read().workers)
    assert not source.drain("not registered yet")


def test_the_documented_grants_are_enough_and_each_missing_one_is_named(curio, role):
    name, url = role
    curio.node("fw-1", A)
    source = open_source(url)

    with pytest.raises(DemandError, match="lacks USAGE"):
        source.read()
    curio.sql(f"GRANT USAGE ON SCHEMA curio TO {name}")
    with pytest.raises(DemandError, match=r"permission denied.*Grant"):
        source.read()
    curio.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA curio TO {name}")
    assert source.read().workers[0].name == "fw-1"
    assert not source.drain("fw-1")
    curio.sql(f"GRANT UPDATE (unschedulable) ON harmony_machines TO {name}")
    assert source.drain("fw-1")


def test_an_old_cluster_is_read_but_cannot_be_cordoned(curio):
    curio.sql("DROP TABLE proofshare_queue, proofshare_meta; ALTER TABLE harmony_machines DROP unschedulable")
    curio.node("fw-1", A)
    curio.tasks(2)

    assert read(curio).pending == 2
    assert not open_source(curio.url).drain("fw-1")


def test_a_url_copied_from_curio_works_and_fails_over(curio, closed_port):
    curio.tasks(2)
    url = curio.url.replace("postgresql://", "postgres://").replace("@", f"@127.0.0.1:{closed_port},")
    options = "sslmode=disable&load_balance=true&yb_servers_refresh_interval=30&pool_max_conns=9&search_path=curio"

    assert open_source(f" {url}/?{options}\r\n").read().pending == 2


@pytest.mark.parametrize("option", ["search_path=itest", "schema=itest", "options=-csearch_path%3Ditest"])
def test_another_schema_can_be_named(curio, option):
    curio.tasks(2)
    curio.sql("ALTER SCHEMA curio RENAME TO itest")
    try:
        with pytest.raises(DemandError, match="search_path=NAME"):
            read(curio)
        assert open_source(f"{curio.url}?{option}").read().pending == 2
    finally:
        curio.sql("DROP SCHEMA itest CASCADE")


def test_failures_name_the_cause_and_never_the_password(curio, closed_port):
    wrong = with_login(curio.url, "nobody_here:canary-pw")
    urls = {
        wrong: "nobody_here",
        f"postgresql://u:canary-pw@127.0.0.1:{closed_port}/db": "refused",
        f"postgresql://127.0.0.1:{closed_port}/db?password=canary-pw&colour=red": "colour",
        f"postgresql://u:canary/pw@127.0.0.1:{closed_port}/db": "refused",
        f"postgresql://u:canary%ff%00@127.0.0.1:{closed_port}/db": "failed",
    }
    for url, cause in urls.items():
        with pytest.raises(DemandError, match=cause) as raised:
            open_source(url).read()
        assert "canary" not in str(raised.value)


def test_a_blocked_query_times_out(curio, monkeypatch):
    monkeypatch.setattr("fleet.demand.curio.STATEMENT_SECONDS", 0.1)
    with psycopg.connect(curio.url) as migration:
        migration.execute("LOCK curio.harmony_task")
        with pytest.raises(DemandError, match=r"statement timeout|no answer within"):
            read(curio)


def test_a_tunnel_that_dies_after_the_login_times_out(curio, monkeypatch):
    monkeypatch.setattr("fleet.demand.curio.STATEMENT_SECONDS", 0.05)
    database = urlsplit(curio.url)

    def pipe(source, sink):
        with suppress(OSError):
            while (data := source.recv(65_536)) and b"BEGIN" not in data:
                sink.sendall(data)

    def tunnel():
        with listener.accept()[0] as near, socket.create_connection((database.hostname, database.port)) as far:
            threading.Thread(target=pipe, args=(far, near), daemon=True).start()
            pipe(near, far)
            near.recv(1)
            far.shutdown(socket.SHUT_RDWR)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=tunnel, daemon=True).start()
        url = curio.url.replace(address(database), f"127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(DemandError, match=r"no answer within 0\.1 s"):
            open_source(f"{url}?sslmode=disable").read()


def test_arrivals_count_each_task_once_whether_retried_or_still_open(curio):
    start = curio.ago(hours=10)
    hour = [start + timedelta(hours=n) for n in range(10)]
    curio.attempt(A, posted=hour[2], ended=hour[3], task_id=500, error="error: lost")
    curio.attempt(B, posted=hour[2], ended=hour[9], task_id=500)
    curio.attempt(A, posted=hour[0], ended=hour[1])
    curio.attempt(A, posted=start - timedelta(hours=1), ended=hour[1])
    curio.attempt(A, posted=hour[8], ended=hour[9])
    curio.attempt(A, "SDR", posted=hour[1], ended=hour[2])
    still_open = curio.insert("harmony_task", name="PoRep", posted_time=hour[4])
    curio.attempt(A, posted=hour[4], ended=hour[5], task_id=still_open, error="preempted")
    curio.insert("harmony_task", name="PoRep", posted_time=hour[6])

    assert open_source(curio.url).arrivals(start, hour[8]) == [hour[0], hour[2], hour[4], hour[6]]


def test_psycopg_is_not_loaded_until_it_is_needed(pytestconfig):
    check = "import sys, fleet.demand; print('psycopg' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", check], cwd=pytestconfig.rootpath).strip() == b"False"
