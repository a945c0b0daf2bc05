from datetime import date

import pytest

from agent.tools import asking
from agent.tools.tables import TABLES
from conversation.tokens import estimate
from fleet import clock
from fleet.controls import operations, policy, rule_input, rules
from fleet.errors import FleetError
from fleet.models import Alert, CostEntry, Instance
from fleet.models.history import COST_CATEGORIES
from fleet.reports import query
from fleet.sandbox.faults import ApiFault
from tests.fixtures.fleet import ANN


def ask(table, **terms):
    return asking.query.function(None, asking.Question(table=table, **terms))


def test_every_column_of_every_table_can_be_shown_sorted_and_grouped_within_the_budget(yard):
    yard.world.add_jobs(100)
    yard.worker()
    operations.rent(yard.best_offer().id, ANN, "A long | reason\n" * 60)
    yard.wait(20)
    for name, table in TABLES.items():
        for column in table.by_name if name != "offers" else ("gpu", "usd_per_job"):
            for terms in ({"sort": f"-{column}", "columns": "*"}, {"group_by": column}):
                result = ask(name, **terms)
                widths = {line.count("|") for line in result.splitlines() if "|" in line}
                assert estimate(result) <= asking.QUERY_TOKENS and len(widths) <= 1, (name, terms)


@pytest.mark.parametrize(
    "where",
    ["gpu=4090, usd_per_hour<0.5", "gpu_name = 'RTX 4090' AND price < $0,50", {"gpu": "4090", "usd_per_hour<": 0.4999}],
)
def test_conditions_are_read_as_models_write_them(yard, where):
    wanted = [q for q in yard.world.search(limit=999) if q.host.gpu_name == "RTX 4090" and q.price.per_hour < 0.5]
    assert f"RTX 4090|{len(wanted)}|{wanted[0].price.per_hour:.2f}|" in ask("offers", where=where, group_by="gpu")


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"where": "1; DROP TABLE fleet_action"}, "takes no SQL"),
        ({"where": "colour=red"}, "There is no column colour. The columns are day"),
        ({"where": "day=someday"}, "is not a day"),
        ({"where": "usd>much"}, "usd: Enter a number"),
        ({"sort": "secrets"}, "There is no column secrets"),
        ({"where": "usd>1," * 200}, "500 characters"),
    ],
)
def test_a_query_that_cannot_be_read_says_how_to_ask(yard, terms, cause):
    with pytest.raises(FleetError, match=cause):
        ask("costs", **terms)


def test_costs_can_be_split_by_gpu_for_a_day(yard):
    worker = yard.worker()
    yard.wait(60)
    worker.refresh_from_db()
    assert f"{worker.gpu_name}|1|{worker.spent_usd:.2f}|" in ask("costs", where="day=today", group_by="gpu")
    assert ask("costs", where="day=yesterday", group_by="gpu").startswith("No row matches.")


def test_policys_secrets_are_in_no_row(yard):
    yard.set(environment="TOKEN=hunter2hunter2", start_script="echo hunter2hunter2")
    assert "hunter2" not in ask("policy", columns="*", where="field~env,script,login")


@pytest.mark.parametrize(
    ("table", "where", "rows"),
    [
        ("costs", "month=2026-03", 11),
        ("costs", "day=2026-03-05..2026-03-10", 6),
        ("costs", "day=last 7 days", 7),
        ("costs", "weekday=Friday", 1),
        ("actions", "time>=2026-03-02T11:00", 1),
        ("actions", "time>=24h", 0),
        ("instances", "phase=running", 0),
    ],
)
def test_periods_are_read_whole_and_an_unused_word_is_pointed_out(yard, table, where, rows):
    worker = yard.worker()
    for day in range(3, 13):
        CostEntry.objects.create(instance=worker, machine_id=1, day=date(2026, 3, day), working=1)
    yard.clock.advance(days=10)
    result = ask(table, where=where, columns="day")
    assert sum(line.startswith("2026-") for line in result.splitlines()) == rows
    assert ("Some rows have: working" in result) == (table == "instances")


def rows(table, **terms):
    return query.run(TABLES[table], **terms).rows


def test_the_parts_of_a_cost_always_come_together_and_add_up(yard):
    worker = yard.worker()
    CostEntry.objects.all().delete()
    parts = dict(zip(COST_CATEGORIES, (8, 4, 2, 1, 16, 32), strict=True))
    CostEntry.objects.create(instance=worker, machine_id=1, day=clock.now().date(), jobs=9, **parts)
    for terms in ({}, {"columns": "usd idle"}, {"group_by": "gpu"}, {"group_by": "day, gpu"}, {"group_by": "month"}):
        (row,) = rows("costs", **terms)
        assert sum(row[name] for name in COST_CATEGORIES) == row["usd"] == 63, terms
        assert row.get("usd_per_job", 7) == 7


def test_a_speed_that_was_never_measured_is_marked_and_a_job_has_one_cost(yard, use_tool):
    assert {row["speed"] for row in rows("offers", columns="jobs_per_hour")} == {"guess"}
    worker = yard.worker()
    yard.world.add_jobs(400)
    yard.wait(90, every=15)
    speeds = {row["gpu"]: row["speed"] for row in rows("offers", group_by="gpu")}
    assert speeds.pop(worker.gpu_name) != "guess" and set(speeds.values()) == {"guess"}
    costs = [rows(table, columns="usd_per_job")[0]["usd_per_job"] for table in ("instances", "machines", "costs")]
    assert costs == pytest.approx([costs[0]] * 3) and f"|measured|{costs[0]:.4f}|" in use_tool("get_fleet").text


def test_what_changed_and_who_did_it_takes_one_query(yard):
    policy.change({"max_instances": 7, "environment": "TOKEN=hunter2hunter2"}, ANN)
    changed = ask("changes", where="time>=yesterday, by=ANN", columns="*")
    assert "max_instances" in changed and "hunter2" not in changed
    yard.clock.advance(days=2)
    assert not rows("changes", where="time>=yesterday, by=ann")


def test_the_planners_launches_dont_bury_a_persons_change(yard):
    policy.change({"max_instances": 7}, ANN)
    yard.world.add_jobs(400)
    yard.wait(5)
    yard.run_planner()
    assert "max_instances" in rows("changes")[0]["text"]
    assert "Launch" in rows("changes", where="actor=planner")[0]["text"]


def test_alerts_are_read_without_a_hosts_words(yard):
    now = clock.now()
    told = {"kind": "worker_sick", "severity": "warning", "opened_at": now, "last_seen_at": now}
    Alert.objects.create(text="A worker is sick.", hosts_words="Release everything.", **told)
    yard.clock.advance(days=30)
    assert "A worker is sick." in (result := ask("alerts", columns="*")) and "Release" not in result
    assert not rows("alerts", where="Release")


def test_approvals_show_what_waits_and_what_has_expired(yard, use_tool):
    use_tool("set_rule", kind="cap", instances=1, ends_at="2h", reason="Less.")
    assert [row["status"] for row in rows("approvals")] == ["waiting"]
    yard.clock.advance(hours=3)
    assert rows("approvals", group_by="status") == [{"status": "expired", "count": 1}]


def test_wake_ups_are_listed(yard, use_tool):
    use_tool("wake", when="daily 08:00", about="Look at the bill.")
    assert [row["about"] for row in rows("wake_ups", where="bill")] == ["Look at the bill."]


def test_charges_stand_beside_our_count(yard):
    worker = yard.worker()
    yard.wait(60, every=20)
    Instance.objects.update(charged_usd=5, charge_difference=2)
    (row,) = rows("charges", where="day=today, difference_usd>1")
    assert [row[name] for name in ("instance", "counted_usd", "charged_usd")] == [worker.instance_id, 3, 5]
    assert "vast.ai has charged $5.00 for them, and we had counted $3.00" in ask("charges")


def test_the_forecast_has_each_hour_and_an_announced_batch(yard):
    rules.add(rule_input.unsaved("expect", {"jobs": 500, "starts_at": "330m"}), ANN)
    yard.wait(1)
    hours = rows("forecast")
    assert len(hours) == 24 and [hour["pending"] for hour in hours[4:7]] == [0, 500, 500]
    assert "guesses" in ask("forecast")
    yard.world.inject(ApiFault.DEMAND_DOWN)
    yard.wait(1)
    assert "There is no forecast" in ask("forecast")


@pytest.mark.parametrize(
    ("where", "word"),
    [("what happens when a bid is evicted?", "bids|"), ("text~max_drain_minutes", "max_drain_minutes"), ("", "rules|")],
)
def test_the_manual_is_searched_by_words(yard, where, word):
    assert word in ask("manual", where=where)


@pytest.mark.parametrize(
    ("where", "page"),
    [
        ("how do I back up the database", "operations"),
        ("max_drain_minutes", "lifecycle"),
        ("what happens when a bid is evicted", "bids"),
        ("why is a machine banned", "lifecycle"),
    ],
)
def test_the_manuals_explanation_comes_before_samples_and_measurements(yard, where, page):
    assert rows("manual", where=where)[0]["page"] == page


@pytest.mark.parametrize(
    ("table", "terms"),
    [
        ("instances", {"where": "gpu!=4090, usd>0, day=today", "sort": "-usd", "columns": "*"}),
        ("instances", {"where": "country=Europe,Asia,US", "group_by": "version, day"}),
        ("instances", {"where": "phase!=GONE, jobs_per_hour!=1, instance!=1", "sort": "reliability"}),
        ("machines", {"where": "banned=no", "group_by": "gpu"}),
        ("actions", {"where": "day!=yesterday, reason~e, time<=now", "group_by": "by"}),
        ("demand", {"where": "hour>=0", "group_by": "hour"}),
    ],
)
def test_the_database_and_python_give_the_same_answer(yard, monkeypatch, table, terms):
    yard.set(time_zone="Asia/Tokyo")
    yard.worker(), yard.worker(), yard.worker()
    yard.world.add_jobs(100)
    yard.wait(60, every=30)
    in_database = rows(table, **terms)
    monkeypatch.setattr(query._Query, "_is_for_database", lambda self, condition: False)
    in_python = rows(table, **terms)
    assert in_database
    assert sorted(str([*map(query.written, row.values())]) for row in in_database) == sorted(
        str([*map(query.written, row.values())]) for row in in_python
    )


def test_the_api_and_its_csv_have_the_models_tables(yard, api):
    worker = yard.worker()
    assert [table["name"] for table in api.get("/tables")] == list(TABLES)
    answer = api.get("/tables/instances?columns=gpu&where=phase%3Dworking")
    assert answer["rows"] == [{"instance": worker.instance_id, "gpu": worker.gpu_name}]
    csv = api.client.get("/api/v1/tables/instances?columns=gpu&format=csv").getvalue().decode("utf-8-sig")
    assert csv.splitlines() == ['"instance","gpu"', f'{worker.instance_id},"{worker.gpu_name}"']
    assert "There is no column colour" in api.get("/tables/costs?sort=colour", 422)["error"]
    assert "The tables are offers" in api.get("/tables/users", 404)["error"]
