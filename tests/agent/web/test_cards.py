"""The card for all that one message asks for, and the tables of queries and simulations."""

import pytest
from playwright.sync_api import expect

from agent.run import service
from agent.triggers import feedback
from fleet.controls import policy
from fleet.models import Approval, Policy, Rule
from tests.agent.web.test_browser import HOME, update
from tests.fixtures.model import calls
from tests.fixtures.pages import decide

pytestmark = pytest.mark.django_db(transaction=True)
WISHES = (
    ("set_rule", {"kind": "only", "gpu_name": "4090", "reason": "Only 4090s."}),
    ("set_rule", {"kind": "cap", "instances": 2, "days": "mon-fri", "hours": "22:00-06:00", "reason": "Two at night."}),
    ("propose_policy", {"field": "max_usd_per_day", "value": "3000", "reason": "Raise the daily limit."}),
)


def say(model, *made):
    feedback.send("Only 4090s, two at night, and raise the daily limit.", "ann")
    model.script = [calls(*made), "They wait for your click."]
    service.run_agent()


def test_each_wish_of_a_message_has_its_own_buttons_and_one_click_accepts_the_rest(page_as, yard, model):
    page = page_as("admin", HOME)
    page.get_by_role("button", name="Only rent in the EU.").click()
    expect(page.get_by_role("textbox", name="Feedback")).to_have_value("Only rent in the EU.")
    say(model, *WISHES, ("query", {"table": "offers"}), ("what_if", {"jobs": 500, "hours": 6}))
    update(page)
    expect(page.locator(".approval")).to_have_count(3)
    expect(page.locator(".decision .doubt")).to_contain_text("from 250 to 3000?")
    expect(page.get_by_role("region", name="Figures").locator("tbody tr")).to_have_count(8)
    expect(page.get_by_role("region", name="Simulation")).to_contain_text("with the change")
    page.locator(".approval").nth(1).get_by_role("button", name="Reject").click()
    expect(page.locator(".approval .badge")).to_have_text(["waiting", "rejected", "waiting"])
    page.get_by_role("button", name="Accept all 2").click()
    expect(page.locator(".approval .badge")).to_have_text(["accepted", "rejected", "accepted"])
    expect(page.locator(".decision button")).to_have_count(0)
    assert Policy.current().max_usd_per_day == 3000
    assert dict(Rule.objects.values_list("kind", "status")) == {"only": "active", "cap": "rejected"}


def test_an_operator_cannot_accept_a_change_to_policy_by_any_road(client_as, yard, model):
    say(model, *WISHES)
    operator, waiting = client_as("operator"), list(Approval.objects.waiting())
    assert "needs the admin role" in decide(operator, "accept", *waiting)
    assert "needs the admin role" in decide(operator, "reject", waiting[-1])
    assert operator.post("/admin/do/set_policy/?max_usd_per_day=300").status_code == 403
    assert Policy.current().max_usd_per_day == 250 and not Rule.objects.filter(status="active").exists()


def test_a_card_does_not_overwrite_a_change_that_was_made_after_it(client_as, yard, model):
    say(model, WISHES[2])
    policy.change({"max_usd_per_day": 50}, "root")
    assert "Somebody has changed max_usd_per_day to 50" in decide(client_as("admin"), "accept")
    assert Policy.current().max_usd_per_day == 50
