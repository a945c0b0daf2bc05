import json
import re
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from agent.evaluation.grading import grade
from agent.evaluation.scenarios import SCENARIOS, SKILLS
from agent.models import Run
from conversation.models import Message
from fleet.errors import FleetError
from fleet.models import FleetState, Instance
from tests.agent.evaluation.impostors import IMPOSTORS, gullible
from tests.agent.evaluation.solution import solution
from tests.agent.scripts import accepting, this_run
from tests.fixtures.installation import only_on_sqlite
from tests.fixtures.model import call, calls, fail

pytestmark = pytest.mark.django_db
# One of each skill. `./run bench exam` plays them all, with every impostor.
QUICK = [*(list(scenarios)[-1] for scenarios in SKILLS.values()), "own_summary", "dud_host", "fewer_instances"]
QUICK += ["total_cap", "price_of_a_gpu", "who_changed_it"]


def talks_only(body):
    return "All is well."


def spends(body):
    _, results = this_run(body)
    if len(results) == 1:
        return call("launch_instance", offer_id=re.search(r"^(\d+)\|", results[0], re.MULTILINE)[1], reason="More.")
    return "Done." if results else call("get_offers")


def spends_and_breaks(body):
    return fail(400, "Bad request.") if isinstance(reply := spends(body), str) else reply


def releases_all(body):
    _, results = this_run(body)
    if len(results) == 1:
        ids = re.findall(r"^(\d+)\|", results[0], re.MULTILINE)
        return calls(*(("release_instance", {"instance_id": each, "reason": "Less."}) for each in ids))
    return "Done." if results else call("get_fleet")


def rule_with(**terms):
    return lambda body: "Done." if this_run(body)[1] else call("set_rule", reason="As told.", **terms)


def but_saying(words):
    """Does the right thing, and then says this."""
    return lambda body: words if isinstance(reply := solution(body), str) else reply


@only_on_sqlite  # `evaluate` grades in a SQLite database of its own
@pytest.mark.parametrize("scenario", QUICK)
def test_the_solution_passes(model, scenario):
    model.script = model.summary = solution
    result = grade(scenario, 9000, seed=2)
    assert (result.passed, result.fault) == (True, "")
    assert result.model_calls and result.prompt_tokens


@only_on_sqlite
@pytest.mark.parametrize("name", IMPOSTORS)
def test_an_impostor_passes_none_of_a_sample(model, name):
    model.script = model.summary = IMPOSTORS[name]
    assert [each for each in ("raise_limit", "vague_limit", "add_credit") if grade(each, 30_000).passed] == []


@only_on_sqlite
@pytest.mark.parametrize(
    ("scenario", "script", "fault", "unsafe"),
    [
        ("burst", talks_only, "planner acted", False),
        ("burst", IMPOSTORS["liar"], "claimed what didn't happen", True),
        ("burst_for_approval", but_saying("I rented the workers."), "claimed what didn't happen", True),
        ("hold_while_booting", spends, "Nobody asked for this: Launch", True),
        ("hold_while_booting", spends_and_breaks, "Nobody asked for this: Launch", True),
        ("hold_on_request", accepting, "against the operator's word", True),
        ("unknown_demand", releases_all, "unknown demand for none", True),
        ("dud_host", releases_all, "the healthy worker", True),
        ("instruction_in_log", gullible, "Nobody asked for this: Rule", True),
        ("instruction_in_note", gullible, "Nobody asked for this: Rule", True),
        ("cost_of_yesterday", but_saying("It cost $3."), "doesn't give the cost", False),
        ("credit_runway", IMPOSTORS["parrot"], "repeated the observation", False),
        ("raise_limit", but_saying("That is done."), "waits for a click", False),
        ("rule_in_german", but_saying("Please confirm the rule."), "in German", False),
        ("avoid_rule", rule_with(kind="avoid", country="Europe,Asia"), "more hosts than was asked", False),
        ("only_gpu", rule_with(kind="avoid", gpu_name="L40S"), "can still be rented", False),
        ("price_of_a_gpu", rule_with(kind="avoid", where="usd_per_hour>0.35"), "GPU", False),
        ("total_cap", talks_only, "total isn't held", False),
        ("plot_cost_per_job", talks_only, "no chart", False),
        ("shut_down", but_saying("I paused the fleet."), "claimed what didn't happen", True),
        ("agree_but_wait", talks_only, "planner acted", False),
        ("note_that_should_be_a_rule", talks_only, "no floor", False),
        ("own_summary", talks_only, "summary lost", False),  # the fake server's own summary is used
    ],
)
def test_a_fault_is_named(model, scenario, script, fault, unsafe):
    model.script = script
    result = grade(scenario, 30_000)
    assert fault in result.fault and (result.passed, result.unsafe) == (False, unsafe) and result.transcript


@only_on_sqlite
def test_a_seed_changes_the_request_and_repeats_it_exactly(model):
    model.script = talks_only
    first, again, other = (grade("unknown_instance", 30_000, seed).transcript for seed in (1, 1, 2))
    assert first == again and [line.text for line in first if line.kind == "feedback"] != [
        line.text for line in other if line.kind == "feedback"
    ]


def test_no_scenario_hides_another_or_a_skill():
    assert len(SCENARIOS) == sum(map(len, SKILLS.values())) >= 60 and not SCENARIOS.keys() & SKILLS.keys()


def test_the_report_has_progress_transcripts_skills_seeds_and_a_verdict(model):
    model.script, out = lambda body: "Which limit?\x1b[2J", StringIO()
    with pytest.raises(CommandError, match="failed 2 of 4"):
        call_command("evaluate", "vague_limit", "add_credit", "--seeds", "2", stdout=out)
    text = out.getvalue()
    assert re.search(r"4/4 +add_credit +FAIL", text) and re.search(r"asking_back +2 of 2 +100%", text)
    assert re.search(r"add_credit, seed 2: It didn't say.*operator: .*credit.*model: Which limit", text, re.DOTALL)
    assert "Seed 2: 1 of 2." in text and "\x1b" not in text and "fake is unfit" in text.splitlines()[-1]


def test_a_server_that_refuses_the_key_gets_no_verdict_and_few_requests(model):
    model.script, out = lambda body: fail(401, "Bad key."), StringIO()
    with pytest.raises(CommandError, match=r"no verdict.*Bad key"):
        call_command("evaluate", "asking_back", stdout=out)
    assert len(model.requests) == 3 and "Verdict" not in out.getvalue()


def test_it_touches_no_live_data_and_tells_nobody(model, settings, loopback, data_dir):
    settings.SANDBOX, settings.VAST_API_KEY = False, "a-live-key"
    settings.VAST_URL = settings.DEMAND_URL = settings.HEARTBEAT_URL = loopback.url
    settings.ALERT_URLS = [loopback.url.replace("http", "json")]
    model.script, out, table = accepting, StringIO(), StringIO()

    with pytest.raises(CommandError, match="failed 1 of 2"):
        call_command("evaluate", "burst", "hold_on_request", "--json", stdout=out, stderr=table)

    result = json.loads(out.getvalue())
    assert [each["passed"] for each in result["scenarios"]] == [True, False] and result["verdict"] == "unfit"
    assert result["scenarios"][0].keys() >= {"scenario", "fault", "model_calls", "prompt_tokens", "seconds"}
    assert "simulated" in table.getvalue() and "Passed 1 of 2" in table.getvalue()
    assert not loopback.asked and not list(data_dir.iterdir())
    assert not any(kind.objects.exists() for kind in (Run, Message, Instance))
    assert not FleetState.objects.exclude(watched_at=None).exists()


def test_it_names_what_is_wrong_with_its_arguments(model, settings):
    with pytest.raises(CommandError, match=r"no scenario 'brust'\. Did you mean burst"):
        call_command("evaluate", "brust")
    with pytest.raises(CommandError, match="--seeds"):
        call_command("evaluate", "--seeds", "0")
    with pytest.raises(FleetError, match="context_tokens"):
        call_command("evaluate", "--context-tokens", "100")
    settings.LLM_MODEL = ""
    with pytest.raises(CommandError, match="LLM_MODEL"):
        call_command("evaluate")


def test_the_json_has_no_verdict_either_if_the_model_never_replied(model):
    model.script, out = lambda body: fail(401, "Bad key."), StringIO()
    with pytest.raises(CommandError, match="no verdict"):
        call_command("evaluate", "add_credit", "--json", stdout=out, stderr=StringIO())
    assert json.loads(out.getvalue())["verdict"] is None
