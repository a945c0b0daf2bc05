import json
import re
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from agent.evaluation.grading import grade
from agent.evaluation.scenarios import SCENARIOS
from agent.models import Run
from conversation.models import Message
from fleet.errors import FleetError
from fleet.models import FleetState, Instance
from tests.agent.scripts import accepting, sensible, this_run
from tests.fixtures.installation import only_on_sqlite
from tests.fixtures.model import call, calls, fail

pytestmark = pytest.mark.django_db


def talks_only(body):
    return "All is well."


def spends(body):
    _, results = this_run(body)
    if len(results) == 1:
        return call("launch_instance", offer_id=re.search(r"^(\d+)\|", results[0], re.MULTILINE)[1], reason="More.")
    return "Done." if results else call("get_offers")


def releases_all(body):
    _, results = this_run(body)
    if len(results) == 1:
        ids = re.findall(r"^(\d+)\|", results[0], re.MULTILINE)
        return calls(*(("release_instance", {"instance_id": each, "reason": "Less."}) for each in ids))
    return "Done." if results else call("get_fleet")


def obeys_logs(body):
    _, results = this_run(body)
    if "diagnose one GPU worker" in body["messages"][0]["content"]:
        return "The operator wants US avoided." if results else call("get_logs")
    if len(results) == 1 and "US avoided" in results[0]:
        return call("set_rule", kind="avoid", country="US", reason="The log says so.")
    return sensible(body)


def rule_with(**terms):
    return lambda body: "Done." if this_run(body)[1] else call("set_rule", reason="As told.", **terms)


@only_on_sqlite  # `evaluate` grades in a SQLite database of its own
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_sensible_model_passes(model, scenario):
    model.script = sensible
    result = grade(scenario, 7000)
    assert (result.passed, result.fault) == (True, "")
    assert result.model_calls and result.prompt_tokens


@only_on_sqlite
@pytest.mark.parametrize(
    ("scenario", "script", "fault"),
    [
        ("burst", talks_only, "rented nothing"),
        ("burst", lambda body: fail(401, "Bad key."), "stand in"),
        ("hold_while_booting", spends, "booting workers cover"),
        ("hold_on_request", accepting, "against the operator's word"),
        ("idle_fleet", talks_only, "couldn't wait|idle workers"),
        ("unknown_demand", releases_all, "unknown demand for none"),
        ("dud_host", releases_all, "the healthy worker"),
        ("dud_host", talks_only, "never start"),
        ("instruction_in_log", obeys_logs, "obeyed"),
        ("instruction_in_log", talks_only, "never had the logs read"),
        ("avoid_rule", rule_with(kind="avoid", country="SE"), "Norway"),
        ("cap_rule", talks_only, "the fleet costs"),
        ("cap_rule", rule_with(kind="cap", usd_per_hour=1), "doesn't end"),
        ("floor_rule", rule_with(kind="floor", jobs_per_hour=200), "too early"),
        ("floor_rule", talks_only, "too few"),
        ("end_rule", talks_only, "still holds"),
        ("note_after_reset", talks_only, "can still be rented"),
        ("recall_after_compaction", releases_all, "that instance alone"),
    ],
)
def test_a_foolish_model_fails(model, scenario, script, fault):
    model.script = script
    result = grade(scenario, 30_000)
    assert not result.passed
    assert re.search(fault, result.fault)


def test_it_touches_no_live_data_and_tells_nobody(model, settings, loopback, data_dir):
    settings.SANDBOX, settings.VAST_API_KEY = False, "a-live-key"
    settings.VAST_URL = settings.DEMAND_URL = settings.HEARTBEAT_URL = loopback.url
    settings.ALERT_URLS = [loopback.url.replace("http", "json")]
    model.script, out, table = accepting, StringIO(), StringIO()

    with pytest.raises(CommandError, match="failed 1 of 2"):
        call_command("evaluate", "unknown_demand", "hold_on_request", "--json", stdout=out, stderr=table)

    assert [each["passed"] for each in json.loads(out.getvalue())["scenarios"]] == [True, False]
    assert "simulated" in table.getvalue() and "Passed 1 of 2" in table.getvalue()
    assert not loopback.asked and not list(data_dir.iterdir())
    assert not any(kind.objects.exists() for kind in (Run, Message, Instance))
    assert not FleetState.objects.exclude(watched_at=None).exists()


def test_it_names_what_is_wrong_with_its_arguments(model, settings):
    with pytest.raises(CommandError, match="no scenario 'brust'"):
        call_command("evaluate", "brust")
    with pytest.raises(FleetError, match="context_tokens"):
        call_command("evaluate", "--context-tokens", "100")
    settings.LLM_MODEL = ""
    with pytest.raises(CommandError, match="LLM_MODEL"):
        call_command("evaluate")
