"""A step of going live is ticked only while its checks have passed with the present settings."""

from dataclasses import replace

import pytest

from fleet import alerts
from fleet.controls import pools
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.models import Instance, Policy
from fleet.operations import perform, read
from fleet.sandbox.faults import ApiFault
from fleetwarden import doctor
from fleetwarden.config import env_file
from fleetwarden.doctor.finding import Grade
from fleetwarden.doctor.model import NUMBER
from fleetwarden.going_live import checklist
from fleetwarden.models import CheckResult
from tests.fixtures.fleet import ANN
from tests.fixtures.forms import Boxes, send
from tests.fixtures.loopback import reply
from tests.fixtures.model import call, fail
from tests.fixtures.pages import press, text_of

PAGE = "/admin/going-live/"


def ticked(client, page=PAGE):
    return {item.step.key for item in client.get(page).context["checklist"] if item.done}


def outdated():
    return {row.name for item in checklist.items() for part in item.parts for row in part.rows if row.outdated_at}


@pytest.fixture
def reachable(settings, loopback):
    settings.ALERT_URLS = [loopback.url.replace("http", "json")]
    settings.HEARTBEAT_URL = loopback.url
    return loopback


def test_every_check_belongs_to_one_step_of_its_kind():
    assert sorted(name for step in checklist.STEPS for name in step.check_names) == sorted(doctor.CHECKS_BY_NAME)
    assert all(check.for_each_pool == step.for_each_pool for step in checklist.STEPS for check in step.checks)


def test_the_sandbox_ticks_nothing_of_the_live_account_and_shows_the_lines_to_add(yard, as_operator):
    page = press(as_operator, PAGE)
    for name in ("VAST_API_KEY", "DEMAND_URL", "ALERT_URLS", "HEARTBEAT_URL", "LLM_MODEL", "PUBLIC_URL"):
        assert f"{name}=" in page
    assert "not set vast.ai key" in page and "simulated Credit" in page and "a new password" in page
    assert ticked(as_operator) <= {"server"}


def test_a_setting_that_is_only_filled_in_ticks_nothing(live_yard, as_operator, model, reachable):
    assert ticked(as_operator) == set()

    model.script = [fail(401)] * 3
    reachable.script = [reply({}, 500)]
    page = press(as_operator, PAGE)

    assert ticked(as_operator).isdisjoint({"model", "alerts", "limits", "trial"}) and "queue" in ticked(as_operator)
    assert "The test didn't reach entry 1 (json://). Fix: Check ALERT_URLS" in page
    assert "Nobody has chosen a daily limit" in page


def test_a_tick_shows_its_age_and_goes_when_its_subject_fails(live_yard, as_operator, settings, model, reachable):
    model.script = [call("report_number", number=NUMBER)]
    live_yard.set(max_usd_per_day=20)
    list(doctor.examine(send_alert=False))
    assert {"queue", "model", "limits"} <= ticked(as_operator) and "alerts" not in ticked(as_operator)
    press(as_operator, f"{PAGE}?step=alerts")
    live_yard.wait(5)
    assert "alerts" in ticked(as_operator) and "Checked 5 min ago" in text_of(as_operator.get("/admin/"))

    live_yard.world.inject(ApiFault.DEMAND_DOWN)
    alerts.raise_alert(Concern(kind=AlertKind.MODEL_UNREACHABLE, text="It fails."))
    settings.ALERT_URLS = []
    live_yard.wait(1)
    assert ticked(as_operator).isdisjoint({"queue", "model", "alerts"})


@pytest.mark.parametrize(
    ("change", "checks"),
    [
        ({"max_wait_minutes": 30}, set()),
        ({"max_usd_per_day": 20}, {"Credit"}),
        ({"max_unattended_hours": 5}, {"Timers"}),
        ({"context_tokens": 20_000}, {"Context"}),
        ({"preset": "generic"}, {"Start script", "Broker", "Serializer", "Curio", "Prover", "Bids"}),
        ({"min_vram_gb": 24}, {"Offers"}),
        ({"image": "other:2"}, {"Start script", "Broker", "Serializer", "Prover"}),
    ],
)
def test_a_change_outdates_just_the_checks_that_read_it(live_yard, change, checks):
    checklist.run(*checklist.STEPS)
    live_yard.set(**change)
    assert outdated() == checks
    assert checklist.items()[1].done


def test_a_new_rule_outdates_the_offers(live_yard):
    checklist.run(*checklist.STEPS)
    perform(read("add_rule", {"kind": "avoid", "where": "usd_per_gpu_hour>0.30"}), ANN)
    assert outdated() == {"Offers"}


def test_a_change_made_while_a_check_runs_outdates_it(live_yard, monkeypatch):
    timers = doctor.CHECKS_BY_NAME["Timers"]

    def run_and_be_overtaken():
        finding = timers.run()
        Policy.objects.update(max_unattended_hours=None)
        return finding

    monkeypatch.setattr(doctor, "CHECKS", [replace(timers, run=run_and_be_overtaken)])
    checklist.run(checklist.STEPS_BY_KEY["account"])
    assert outdated() == {"Timers"}


def test_a_check_that_could_not_run_ticks_nothing(live_yard, as_operator, settings, closed_port):
    press(as_operator, f"{PAGE}?step=worker")
    assert "worker" in ticked(as_operator)
    settings.VAST_URL = f"http://127.0.0.1:{closed_port}"
    assert "not checked Offers Fix the vast.ai key check first." in press(as_operator, f"{PAGE}?step=worker")
    assert "worker" not in ticked(as_operator)


def test_each_pool_has_its_own_checks_lines_and_commands(live_yard, as_operator, settings):
    pools.add("render", {}, "ann")
    page = press(as_operator, PAGE)
    assert "DEMAND_URL_RENDER=rq+redis://" in page and "policy image=NAME --pool render" in page
    assert "queue" not in ticked(as_operator) and "queue" in ticked(as_operator, f"/pools/default{PAGE}")

    settings.POOL_QUEUES = {"DEMAND_URL_RENDER": settings.DEMAND_URL}
    assert "Pool default reads the same queue" in press(as_operator, f"/pools/render{PAGE}?step=queue")
    settings.POOL_QUEUES = {"DEMAND_URL_RENDER": f"{settings.DEMAND_URL}?for=render"}
    press(as_operator, f"{PAGE}?step=queue")
    assert "queue" in ticked(as_operator)


def test_a_queue_without_its_pool_is_pointed_out(live_yard, as_admin, settings):
    settings.POOL_QUEUES = {"DEMAND_URL_RENDER": f"{settings.DEMAND_URL}?for=render", "DEMAND_QUERY_RENDER": "-"}
    assert 'href="/admin/do/add_pool/?pool=render"' in as_admin.get(PAGE).text
    press(as_admin, "/admin/do/add_pool/?pool=render")
    assert "Nothing reads the queue" not in as_admin.get(PAGE).text and Policy.of_each_pool()[1].pool == "render"


def test_a_trial_ticks_its_own_pool_as_soon_as_a_job_is_done(live_yard, as_operator):
    pools.add("render", {"image": Policy.current().image}, "ann")
    press(as_operator, "/admin/do/try_one_worker/")
    assert "hasn't finished a job yet" in text_of(as_operator.get(PAGE))
    Instance.objects.update(fault="never_started")
    assert "failed with the present settings: never started" in text_of(as_operator.get(PAGE))
    Instance.objects.update(fault="", jobs=1)
    assert "trial" in ticked(as_operator, f"/pools/default{PAGE}")
    assert "trial" not in ticked(as_operator, f"/pools/render{PAGE}")


def test_an_env_file_that_was_edited_since_the_start_says_so(yard, as_operator, settings, tmp_path):
    settings.ENV_FILE = tmp_path / ".env"
    env_file.load(settings.ENV_FILE)
    settings.ENV_FILE.write_text("VAST_API_KEY=canary-key\n")
    page = text_of(as_operator.get(PAGE))
    assert "has changed since the server started: VAST_API_KEY. Fix: Restart" in page and "canary" not in page
    settings.ENV_FILE.write_text("VAST_API_KEY='canary-key\n")
    assert "line 1" in text_of(as_operator.get(PAGE))


@pytest.mark.parametrize("usd", ["40", "250"])
def test_the_daily_limit_must_be_typed_even_if_it_is_the_default(live_yard, as_admin, usd):
    form = as_admin.get(f"{PAGE}limits/")
    assert Boxes(form).values["max_usd_per_day"] == ""
    assert "required" in text_of(send(as_admin, form))
    assert f"may cost ${usd}.00 a day" in text_of(send(as_admin, form, max_usd_per_day=usd))
    assert "limits" in ticked(as_admin)


def test_the_dashboard_drops_the_list_once_a_live_fleet_acts(live_yard, as_viewer):
    assert as_viewer.get("/admin/").context["checklist"]
    live_yard.set(mode="approve")
    assert not as_viewer.get("/admin/").context["checklist"]


def test_a_test_alert_from_elsewhere_gives_and_takes_the_tick(live_yard, as_operator, reachable):
    perform(read("test_alerts", {}), ANN)
    assert "alerts" not in ticked(as_operator), "the heartbeat is still unchecked"
    assert "passed Alerts A test reached each address." in text_of(as_operator.get(PAGE))

    press(as_operator, f"{PAGE}?step=alerts")
    assert "alerts" in ticked(as_operator)
    reachable.script = [reply({}, 500)]
    press(as_operator, "/admin/do/test_alerts/")
    assert "alerts" not in ticked(as_operator)
    reachable.script = [reply({})]
    perform(read("test_alerts", {}), ANN)
    assert "alerts" in ticked(as_operator)


@pytest.mark.parametrize("grade", [Grade.OK, Grade.WARNING])
def test_an_old_result_gives_way_to_a_failure_in_use(live_yard, as_operator, grade):
    press(as_operator, f"{PAGE}?step=queue")
    CheckResult.objects.filter(name="Demand").update(grade=grade)
    live_yard.world.inject(ApiFault.DEMAND_DOWN)
    live_yard.wait(1)
    page = text_of(as_operator.get(PAGE))
    assert "Connect your queue needs a fix" in page and "failed since Demand" in page
