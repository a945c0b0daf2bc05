"""A step of going live is ticked only while its checks have passed with the present settings."""

import pytest

from fleet import alerts
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.models import FleetState, Policy
from fleet.sandbox.faults import ApiFault
from fleetwarden import doctor
from fleetwarden.dashboard import checklist
from fleetwarden.doctor.model import NUMBER
from tests.fixtures.loopback import reply
from tests.fixtures.model import call, fail
from tests.fixtures.pages import press, text_of
from tests.story import live_settings

PAGE = "/admin/going-live/"
QUEUE, MODEL, ALERTS, ACCOUNT, WORKER, LIMITS, TRIAL = [step.title for step in checklist.STEPS][1:]


def ticked(client):
    return {item.title for item in client.get(PAGE).context["checklist"] if item.done}


@pytest.fixture
def live(yard, settings, sandbox_server):
    for name, value in live_settings(sandbox_server).items():
        setattr(settings, name, value)
    FleetState.change(kind="live")
    Policy.objects.update(mode="observe")
    yard.wait(1)
    return yard


def test_every_check_belongs_to_one_step():
    assert sorted(name for step in checklist.STEPS for name in step.checks) == sorted(c.name for c in doctor.CHECKS)


def test_the_sandbox_ticks_nothing_of_the_live_account_and_shows_the_lines_to_add(yard, as_operator):
    assert "VAST_API_KEY=KEY" in press(as_operator, PAGE)
    assert ticked(as_operator).isdisjoint({QUEUE, MODEL, ALERTS, ACCOUNT, WORKER, LIMITS, TRIAL})


def test_a_setting_that_is_only_filled_in_ticks_nothing(live, as_operator, settings, model, loopback):
    settings.ALERT_URLS, settings.HEARTBEAT_URL = [loopback.url.replace("http", "json")], loopback.url
    assert ticked(as_operator) == set()

    model.script, loopback.script = [fail(401)] * 3, [reply({}, 500)]
    page = press(as_operator, PAGE)

    assert ticked(as_operator).isdisjoint({MODEL, ALERTS, LIMITS, TRIAL}) and QUEUE in ticked(as_operator)
    assert "The test didn't reach" in page and "Nobody has chosen a daily limit" in page


def test_a_tick_shows_its_age_and_goes_when_the_setting_changes_or_fails(live, as_operator, settings, model, loopback):
    settings.ALERT_URLS, settings.HEARTBEAT_URL = [loopback.url.replace("http", "json")], loopback.url
    model.script = [call("report_number", number=NUMBER)]
    live.set(max_usd_per_day=20)
    list(doctor.examine(send_alert=False))
    assert {QUEUE, MODEL, LIMITS} <= ticked(as_operator) and ALERTS not in ticked(as_operator)
    press(as_operator, f"{PAGE}?step=4")
    live.wait(5)
    assert ALERTS in ticked(as_operator) and "Checked 5 min ago" in text_of(as_operator.get("/admin/"))

    live.world.inject(ApiFault.DEMAND_DOWN)
    alerts.raise_alert(Concern(kind=AlertKind.MODEL_UNREACHABLE, text="It fails."))
    settings.ALERT_URLS = []
    live.wait(1)
    assert ticked(as_operator).isdisjoint({QUEUE, MODEL, ALERTS})


def test_the_dashboard_drops_the_list_once_a_live_fleet_acts(live, as_viewer):
    assert as_viewer.get("/admin/").context["checklist"]
    live.set(mode="approve")
    assert not as_viewer.get("/admin/").context["checklist"]
