from datetime import date

import pytest

from agent.tools import asking
from conversation.tokens import estimate
from fleet.controls import operations
from fleet.errors import FleetError
from fleet.models import CostEntry
from fleet.reports.tables import TABLES
from tests.fixtures.fleet import ANN


def ask(table, **terms):
    return asking.query.function(None, asking.Question(table=table, **terms))


def test_every_column_of_every_table_can_be_shown_sorted_and_grouped_within_the_budget(yard):
    yard.world.add_jobs(100)
    yard.worker()
    operations.rent(yard.best_offer().id, ANN, "A long | reason\n" * 60)
    yard.wait(20)
    for name, table in TABLES.items():
        for column in table.columns if name != "offers" else ("gpu", "usd_per_job"):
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
