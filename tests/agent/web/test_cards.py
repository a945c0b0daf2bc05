"""The card for all that one message asks for, and the tables of queries and simulations."""

import pytest
from playwright.sync_api import expect

from agent.run import service
from agent.triggers import feedback
from fleet.controls import policy
from fleet.models import Policy, PolicyProposal, Rule
from tests.agent.web.test_browser import HOME, update
from tests.fixtures.model import calls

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


def test_one_message_makes_one_card_whose_one_click_decides_what_is_ticked(page_as, yard, model):
    page = page_as("admin", HOME)
    page.get_by_role("button", name="Only rent in the EU.").click()
    expect(page.get_by_role("textbox", name="Feedback")).to_have_value("Only rent in the EU.")
    say(model, *WISHES, ("query", {"table": "offers"}), ("what_if", {"jobs": 500, "hours": 6}))
    update(page)
    expect(page.locator(".decision")).to_have_count(1)
    expect(page.locator(".decision .doubt")).to_contain_text("from 250 to 3000?")
    expect(page.get_by_role("region", name="Figures").locator("tbody tr")).to_have_count(8)
    expect(page.get_by_role("region", name="Simulation")).to_contain_text("with the change")
    page.get_by_role("checkbox").nth(1).uncheck()
    page.get_by_role("button", name="Confirm the ticked ones").click()
    expect(page.locator(".decision .badge")).to_have_text(["active", "draft", "accepted"])
    assert Policy.current().max_usd_per_day == 3000
    page.get_by_role("button", name="Reject", exact=True).click()
    expect(page.locator(".decision .badge")).to_have_text(["active", "rejected", "accepted"])


def test_an_operator_cannot_accept_a_change_to_policy_by_any_road(client_as, yard, model):
    say(model, *WISHES)
    operator, change = client_as("operator"), PolicyProposal.objects.get()
    items = [f"rule-{Rule.objects.first().pk}", f"policy-{change.pk}"]
    assert "Only an admin" in operator.post(f"{HOME}decide/", {"item": items, "accept": "1"}).text
    assert operator.post(f"/admin/fleet/policy/proposals/{change.pk}/accept/").status_code == 403
    assert Policy.current().max_usd_per_day == 250 and not Rule.objects.filter(status="active").exists()


def test_a_card_does_not_overwrite_a_change_that_was_made_after_it(client_as, yard, model):
    say(model, WISHES[2])
    policy.change({"max_usd_per_day": 50}, "root")
    url = f"/admin/fleet/policy/proposals/{PolicyProposal.objects.get().pk}/accept/"
    assert "Somebody has changed it to 50" in client_as("admin").post(url, follow=True).text
    assert Policy.current().max_usd_per_day == 50
