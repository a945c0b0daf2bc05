"""What the pages show of an instance, an hour or a setting, the model can look up or wait for."""

from collections import Counter

from agent.triggers import occasions
from fleet import clock
from fleet.models import Instance
from fleet.operations import perform, read
from fleet.reports import query, tables
from fleet.reports.status import status
from tests.fixtures.fleet import ANN


def rows(table, **terms):
    return query.run(tables.named(table), **terms).rows


def test_an_instance_has_its_address_while_it_runs_and_its_end_afterwards(yard):
    worker = yard.worker()
    (row,) = rows("instances", columns="ssh, ended_at, contract_ends_at")
    assert row["ssh"] == worker.ssh_command != "" and row["ended_at"] is None
    assert row["contract_ends_at"] == worker.ends_at
    perform(read("destroy", {"instance": worker.instance_id}), ANN)
    (row,) = rows("instances", columns="ssh, ended_at")
    assert row["ssh"] == "none" and row["ended_at"] == clock.now()


def test_a_busy_workers_gpu_shows_its_use_and_heat(yard, as_viewer):
    worker = yard.worker()
    yard.world.add_jobs(50)
    yard.wait(5)
    (row,) = rows("instances", columns="gpu_use, gpu_celsius")
    assert (row["gpu_use"], row["gpu_celsius"]) == (1, 75)
    assert "100% in use, 75 °C" in as_viewer.get(f"/admin/fleet/instance/{worker.id}/change/").text


def test_the_hours_jobs_add_up_and_the_open_hour_is_unknown(yard):
    yard.worker()
    yard.world.add_jobs(70)
    yard.wait(130, every=10)
    open_hour, *closed = (row["jobs_done"] for row in rows("demand"))
    assert open_hour is None and sum(closed) == 70 and all(closed)


def test_reasons_are_shortened_only_where_they_would_hide_rows(yard, use_tool):
    yard.set(max_launches_per_run=12)
    yard.world.add_jobs(3000)
    yard.wait(1)
    yard.run_planner()
    assert "ready in" in use_tool("query", table="actions", limit=1).text
    assert use_tool("query", table="actions").text.count("|launch|") >= 8


def test_a_setting_has_its_default(yard):
    yard.set(max_wait_minutes=7)
    assert rows("policy", where="field=max_wait_minutes", columns="value, default")[0]["default"] == "120"


def test_the_share_of_failures_is_unknown_until_enough_jobs_have_ended(yard):
    (condition,), _, _ = occasions.parts("failed_percent > 5%")
    yard.worker()
    assert condition.value == 5 and condition.reading(status()) is None
    yard.world.add_jobs(70)
    yard.wait(40, every=10)
    assert condition.reading(status()) == 0


def test_no_host_gets_more_instances_than_policy_allows(yard):
    yard.set(max_instances_per_host=1, max_launches_per_run=15)
    yard.world.add_jobs(3000)
    yard.wait(1)
    yard.run_planner()
    hosts = Counter(Instance.objects.values_list("host_id", flat=True))
    assert len(hosts) >= 10 and set(hosts.values()) == {1}
    assert any("max_instances_per_host" in row["excluded"] for row in rows("offers"))
