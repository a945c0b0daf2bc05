import re
from io import StringIO

import pytest
from django.core.management import call_command

from fleet.errors import FleetError
from fleet.models import Action
from fleetwarden import doctor
from fleetwarden.doctor.model import NUMBER
from tests.fixtures.installation import ROOT, only_on_sqlite
from tests.fixtures.loopback import reply
from tests.fixtures.model import call, fail, say

GOOD_CALL = call("report_number", number=NUMBER)


@pytest.fixture
def examine(db, world):
    def findings(send_alert=False):
        return dict(doctor.examine(send_alert=send_alert))

    return findings


@pytest.fixture
def live(settings, loopback):
    settings.SANDBOX, settings.VAST_API_KEY = False, "canary-key-0123456789"
    settings.VAST_URL = settings.DEMAND_URL = loopback.url
    return loopback


def graded(findings, grade):
    return [name for name, finding in findings.items() if finding.grade == grade]


def test_a_sound_setup_passes_every_documented_check_and_rents_nothing(examine, model, loopback, settings):
    settings.ALERT_URLS, settings.HEARTBEAT_URL = [loopback.url.replace("http", "json")], loopback.url
    model.script = [GOOD_CALL]
    findings = examine()
    assert (graded(findings, "FAIL"), graded(findings, "warn"), graded(findings, "skip")) == (
        [],
        ["Runs"],
        ["Site", "Limits", "Curio", "Prover", "Broker", "Tunnel", "Start script", "Serializer", "Bids", "Trial"],
    )
    assert not Action.objects.exists()
    assert not loopback.asked
    table = (ROOT / "docs/going-live.md").read_text().partition("| Check | What it does |")[2].partition("\n\n")[0]
    assert re.findall(r"^\| (.+?) \|", table, re.MULTILINE) == list(findings)


def test_a_refused_key_fails_the_command_with_its_fix_and_without_the_key(db, clock, live):
    live.answers(reply({"msg": "Invalid user key canary-key-0123456789"}, 401))
    output = StringIO()
    with pytest.raises(FleetError, match=r"failed: vast\.ai key, Demand\."):
        call_command("doctor", stdout=output)
    assert "Fix: Check VAST_URL, and that VAST_API_KEY has" in output.getvalue()
    assert re.search(r"skip +Offers +Fix the vast.ai key check first", output.getvalue())
    assert "canary" not in output.getvalue()
    assert {request.method for request in live.asked} == {"GET"}


@pytest.mark.parametrize("limits", [{"min_ram_gb": 4000}, {"max_offer_usd_per_hour": 0.01}])
def test_a_filter_that_nothing_passes_fails(examine, yard, limits):
    yard.set(**limits)
    finding = examine()["Offers"]
    assert finding.grade == "FAIL"
    assert "Loosen the offer filter" in finding.fix


@pytest.mark.parametrize(("usd", "grade"), [(0, "FAIL"), (20, "warn"), (5000, "ok")])
def test_the_credit_is_compared_with_a_day_at_the_limits(examine, world, usd, grade):
    world.set_credit(usd)
    assert examine()["Credit"].grade == grade


@pytest.mark.parametrize(
    ("answer", "grade", "text"),
    [
        ("Sure!", "FAIL", "without calling the tool"),
        (say("Let me think", "length"), "FAIL", "its length limit"),
        (call("report_number", number="many"), "FAIL", "can't be used"),
        (fail(404, "No such model."), "FAIL", "No such model."),
        (call("report_number", number=1), "warn", "with 1, not"),
    ],
)
def test_a_model_must_really_call_a_tool(examine, model, answer, grade, text):
    model.script = [answer]
    finding = examine()["Model"]
    assert finding.grade == grade
    assert text in finding.text
    assert finding.fix


def test_a_context_that_is_too_small_is_found(examine, model):
    model.script, model.context_tokens = [GOOD_CALL], 8192
    finding = examine()["Context"]
    assert finding.grade == "FAIL"
    assert "32,500 tokens or more" in finding.fix


@pytest.mark.parametrize(("usage", "grade"), [({"prompt_tokens": 4096}, "FAIL"), (None, "warn")])
def test_a_prompt_that_is_cut_without_a_word_is_found(examine, model, usage, grade):
    model.script = [GOOD_CALL, say("OK") | {"usage": usage}]
    assert examine()["Context"].grade == grade


def test_a_test_alert_goes_to_each_address_and_names_those_it_misses(examine, settings, loopback, closed_port):
    settings.ALERT_URLS = [f"json://127.0.0.1:{closed_port}/secret", "pigeon://x", loopback.url.replace("http", "json")]
    settings.HEARTBEAT_URL = f"http://127.0.0.1:{closed_port}/ping"
    findings = examine(send_alert=True)
    assert (
        findings["Alerts"].text
        == "The test didn't reach entry 1 (json://). Apprise doesn't understand entry 2 (pigeon://)."
    )
    assert [request.json["title"] for request in loopback.asked] == ["Fleetwarden test"]
    assert findings["Heartbeat"].grade == "FAIL"


def test_a_heartbeat_that_is_taken_passes(examine, settings, loopback):
    settings.HEARTBEAT_URL = f"{loopback.url}/ping"
    assert examine(send_alert=True)["Heartbeat"].grade == "ok"
    assert [request.path for request in loopback.asked] == ["/ping"]


@pytest.mark.parametrize(
    ("text", "mode", "fix"), [("VASTAI_API_KEY=x", 0o600, "mean VAST_API_KEY"), ("LLM_MODEL=x", 0o644, "chmod 600")]
)
def test_a_misspelt_name_or_an_open_file_is_pointed_out(examine, settings, tmp_path, text, mode, fix):
    settings.ENV_FILE = tmp_path / ".env"
    settings.ENV_FILE.write_text(text)
    settings.ENV_FILE.chmod(mode)
    assert fix in examine()["Settings"].fix


@only_on_sqlite
def test_without_a_database_the_other_checks_still_run(new_installation):
    done = new_installation.run("doctor", ALERT_URLS="pigeon://x")
    assert done.returncode == 1
    assert re.search(r"FAIL +Database .* Run `./run migrate`", done.stdout)
    assert re.search(r"skip +Credit +Fix the Database check first", done.stdout)
    assert re.search(r"FAIL +Alerts", done.stdout)
