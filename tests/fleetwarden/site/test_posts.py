"""What a person sends is carried out once, or they are told that it wasn't, and what they typed is kept."""

import pytest
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from agent.models import KnowledgeEntry
from fleet.controls import policy
from fleet.models import Action, Machine, Policy
from fleet.text import redaction
from tests.fixtures.browser import PASSWORD
from tests.fixtures.pages import press, text_of

POLICY = "/admin/fleet/policy/"


def token_of(client, url):
    return {"csrfmiddlewaretoken": str(client.get(url).context["csrf_token"])}


def log_in(page):
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()


def test_a_form_that_is_sent_again_is_carried_out_once(yard, as_operator):
    url = f"/admin/do/rent/?offer_id={yard.best_offer().id}"
    sent = token_of(as_operator, url) | {"reason": ""}
    assert "Rented as instance" in press(as_operator, url, **sent)
    assert "had already arrived" in press(as_operator, url, **sent)
    assert Action.objects.count() == 1


def test_the_same_words_on_a_fresh_form_are_no_repeat(yard, as_operator):
    url = "/admin/do/add_note/"
    sent = token_of(as_operator, url) | {"text": "Batches come on Fridays."}
    press(as_operator, url, **sent)
    KnowledgeEntry.objects.all().delete()
    press(as_operator, url, **sent | token_of(as_operator, url))
    assert KnowledgeEntry.objects.count() == 1


def test_a_button_pressed_after_the_login_ended_says_that_it_did_nothing(yard, as_operator):
    Session.objects.all().delete()
    assert "Your login had ended, so nothing was done" in press(as_operator, "/admin/do/pause/")
    assert Policy.current().mode == "auto"


def test_a_second_ban_keeps_the_first_reason_and_a_masked_secret_is_told(yard, as_operator):
    policy.change({"environment": "DB_PASSWORD=hunter2-hunter2"}, "ann")
    url = f"/admin/do/ban/?machine_id={yard.worker().machine_id}"
    long = "It overheats. " * 70 + "> 2*3*4"
    for reason in (long, "It leaked hunter2-hunter2", long):
        page = press(as_operator, url, reason=reason, **token_of(as_operator, url))
        assert (redaction.NOTICE in page) == ("leaked" in reason)
    kept = Machine.objects.get().ban_reason
    assert kept == f"Banned by operator. {long}\nBanned by operator. It leaked [redacted]"


def test_no_form_has_a_box_that_changes_what_is_typed(yard, as_admin):
    forms = ("fleet/policy/", "fleet/rule/add/", "fleetwarden/apitoken/add/", "do/add_note/")
    for path in (*forms, f"do/rent/?offer_id={yard.best_offer().id}"):
        page = as_admin.get(f"/admin/{path}").text
        assert "data-keep" in page and 'type="number"' not in page and "maxlength" not in page, path


def test_a_reactivated_user_must_log_in_again(as_admin, as_viewer):
    url = f"/admin/auth/user/{User.objects.get(username='viewer').pk}/change/"
    for active in ({}, {"is_active": "on"}):
        press(as_admin, url, username="viewer", role="viewer", **active)
    assert User.objects.get(username="viewer").is_active
    assert "Log in" in text_of(as_viewer.get("/admin/", follow=True))
    assert as_admin.get("/admin/").status_code == 200


@pytest.mark.django_db(transaction=True)
def test_policy_is_typed_with_a_comma_and_survives_the_end_of_the_login(page_as):
    page = page_as("admin", POLICY)
    hourly = page.get_by_label("Limit per hour")
    hourly.clear()
    hourly.press_sequentially("2,50")
    page.get_by_label("Verified hosts only").uncheck()
    Session.objects.all().delete()
    policy.change({"mode": "paused"}, "ann")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Your login had ended")).to_be_visible()

    log_in(page)
    expect(page.get_by_text("What you typed is back")).to_be_visible()
    expect(hourly).to_have_value("2,50")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved.").first).to_be_visible()
    expect(page.get_by_text("What you typed is back")).to_be_hidden()
    saved = Policy.current()
    assert (saved.max_usd_per_hour, saved.verified_only, saved.mode) == (2.5, False, "paused")

    page.locator("[name=max_instances]").fill("300")
    other_tab = page.context.new_page()
    Session.objects.all().delete()
    other_tab.goto("/admin/")
    log_in(other_tab)
    expect(other_tab.get_by_text("Latest actions")).to_be_visible()
    page.get_by_role("button", name="Save").click()
    page.locator("[name=max_instances]").press("Enter")
    page.get_by_role("button", name="Yes, save").click()
    expect(page.get_by_text("Saved. max_instances: 30 → 300")).to_be_visible()
