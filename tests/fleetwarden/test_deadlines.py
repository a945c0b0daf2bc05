"""A deadline through every interface, and the same forecast on each."""

import io
from datetime import UTC, datetime

import pytest
from django.core.management import call_command

from fleet import pools, store
from fleet.controls import pools as pool_controls
from fleet.controls import rule_input, rules
from fleet.core.forecast.need import Timeliness
from fleet.errors import FleetError
from fleet.models import Alert, Rule
from fleet.reports.status import status
from fleet.sandbox.faults import ApiFault
from tests.agent.conftest import use_tool  # noqa: F401
from tests.fixtures.fleet import ANN
from tests.fixtures.pages import press, text_of


def command(*words):
    out = io.StringIO()
    call_command(*words, stdout=out)
    return out.getvalue()


def add(**terms):
    return rules.add(rule_input.unsaved("deadline", terms), ANN)


def lateness():
    return [alert.text for alert in Alert.objects.open().filter(kind="work_late")]


@pytest.fixture
def backlog(yard):
    yard.set(time_zone="Europe/Berlin")
    yard.world.add_jobs(5000)
    yard.wait(2, every=1)
    return yard


def test_the_command_takes_a_time_on_the_operators_clock_and_says_what_it_will_cost(backlog):
    answer = command("rule", "add", "deadline", "ends_at=07:00")
    assert Rule.objects.get().ends_at == datetime(2026, 3, 3, 6, tzinfo=UTC)
    assert "The 5,000 waiting jobs should be done by Tue 03 Mar 0" in answer and "Without the rule" in answer
    assert "use_bids" in answer


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ([], "Say when the jobs are due"),
        (["days=mon-fri"], "Say from when to when"),
        (["hours=07:00"], "not a span of hours"),
        (["ends_at=2026-01-01T07:00"], "has already passed"),
        (["ends_at=5h", "jobs=20000"], "takes only its times"),
    ],
)
def test_a_deadline_that_says_too_little_or_too_much_is_refused_with_the_cause(yard, terms, cause):
    with pytest.raises(FleetError, match=cause):
        command("rule", "add", "deadline", *terms)


def test_the_form_the_api_the_file_and_the_model_write_one(yard, as_operator, api, use_tool, tmp_path):  # noqa: F811
    press(as_operator, "/admin/fleet/rule/add/", terms="deadline", ends_at="10h")
    api.post("/rules", {"kind": "deadline", "hours": "22:00-07:00"}, status=201)
    (tmp_path / "fleet.yaml").write_text('rules:\n  - {kind: deadline, hours: "09:00-17:00"}\n')
    command("apply", str(tmp_path / "fleet.yaml"), "--noinput")
    use_tool("set_rule", kind="deadline", ends_at="friday 07:00", reason="Due on Friday.")
    assert [rule.status for rule in Rule.objects.filter(kind="deadline").order_by("id")] == [*["active"] * 3, "draft"]
    assert "kind: deadline" in command("export")


def test_only_a_period_that_is_running_takes_the_backlog(backlog):
    assert "keep their wait" in add(hours="22:00-07:00").effect
    assert status().backlog.due_at is None
    rule = add(ends_at="12h")
    assert status().backlog.due_at == rule.ends_at


def test_every_interface_gives_the_same_forecast(backlog, as_viewer, api, use_tool):  # noqa: F811
    add(ends_at="12h")
    text = status().backlog.text
    assert "should be done by" in text and "deadline rule" in text
    assert text in command("status") and text in text_of(as_viewer.get("/admin/"))
    assert api.get("/status")["backlog"]["text"] == text
    assert text in use_tool("get_demand").text
    text = status().backlog.text  # that run has applied its plan
    assert f"As it is: {text}" in use_tool("what_if", hours=1).text


def test_what_if_tries_a_deadline(backlog, use_tool):  # noqa: F811
    answer = use_tool("what_if", rule="deadline ends_at=20h", hours=4).text
    assert "With the change: The 5,000 waiting jobs should be done by Tue" in answer
    assert next(line for line in answer.splitlines() if line.startswith("late jobs")).endswith("|0")


def test_a_wait_that_the_limits_cannot_keep_is_an_alert_at_once_until_they_are_raised(backlog):
    backlog.set(max_wait_minutes=480, max_instances=1)
    backlog.run_planner()
    backlog.wait(1)
    [text] = lateness()
    [higher] = status().backlog.raises
    assert f"max_instances at {higher.needed:.0f} (now 1)" in text and "480 minutes" in text
    assert status().capacity.timeliness is Timeliness.WILL_BE_LATE
    backlog.set(max_instances=int(higher.needed))
    backlog.wait(1)
    assert not lateness()


def test_a_missed_deadline_stays_an_alert_after_its_rule_has_ended(backlog):
    backlog.set(max_wait_minutes=1440)
    add(ends_at="20min")
    backlog.wait(30)
    assert Rule.objects.get().status == "ended"
    assert any("the work was due by Mon 02 Mar 13:22 CET" in text for text in lateness())


def test_a_deadline_is_one_pools(backlog):
    pool_controls.add("render", {}, ANN)
    backlog.world.add_jobs(900, pool="render")
    backlog.wait(2, every=1)
    rule = add(ends_at="12h", pool="render")
    assert not store.load().rules
    assert {row.name: row.backlog.due_at for row in status().pools} == {"default": None, "render": rule.ends_at}
    with pools.use("render"):
        assert status().backlog.text in command("status")


def test_a_deadline_can_be_written_while_the_queue_is_down(yard):
    yard.world.inject(ApiFault.DEMAND_DOWN)
    yard.wait(1)
    assert "can't be read" in add(ends_at="12h").effect and status().backlog is None
