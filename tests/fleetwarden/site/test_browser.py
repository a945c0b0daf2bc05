"""In Chromium. The `page` fixture fails a test on any console error, or any request to another origin."""

import re

from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from fleet.models import Action, Instance, LogLine, Policy, Sample
from tests.fixtures.browser import PASSWORD

HOSTILE = """<img src="https://elsewhere.invalid/x" onerror="document.title='hit'"></pre><script>alert(1)</script>"""


def poll(page):
    expect(page.locator(".htmx-request")).to_have_count(0)  # or the poll would be dropped
    with page.expect_response(lambda reply: "hx-request" in reply.request.headers and "/charts/" not in reply.url):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_logging_in_by_keyboard_shows_times_in_the_viewers_zone(page, yard, user_with):
    yard.rent()
    page.goto("/admin/fleet/action/")
    expect(page.get_by_text("Sandbox")).to_be_visible()
    expect(page.get_by_label("Username")).to_be_focused()
    for text, key in ((user_with("viewer").username, "Tab"), (PASSWORD, "Enter")):
        page.keyboard.insert_text(text)
        page.keyboard.press(key)
    expect(page.locator("time")).to_have_text("2 Mar 21:00")


def test_a_proposal_appears_by_itself_and_a_double_click_approves_it_once(page_as, yard):
    page = page_as("operator", "/")
    page.get_by_role("button", name="Run now").focus()
    yard.proposals()
    poll(page)
    expect(page.locator("#mode")).to_have_text("approve")
    expect(page.get_by_role("button", name="Run now")).to_be_focused()
    page.get_by_role("button", name="Accept", exact=True).first.dblclick()
    expect(page.get_by_role("status")).to_contain_text("Rented as instance")
    assert len(yard.world.instances) == 1


def test_the_charts_outlast_the_polls_of_the_rest_and_refresh_each_minute(page, page_as, yard):
    Sample.objects.all().delete()
    Sample.objects.create(at=yard.clock.now(), lasting=True, pending=7)
    page.clock.install()
    page_as("viewer", "/admin/?span=week")
    newest = page.locator(".slots").first.locator("div").last
    expect(page.get_by_role("img", name="over the last week")).to_have_count(2)
    Sample.objects.update(pending=9)

    yard.set(mode="paused")
    page.clock.fast_forward(11_000)
    expect(page.locator("#mode")).to_have_text("paused")
    expect(page.locator(".htmx-request")).to_have_count(0)
    expect(newest).to_have_attribute("data-tip", re.compile("7 jobs waiting"))

    page.clock.fast_forward(50_000)
    expect(newest).to_have_attribute("data-tip", re.compile("9 jobs waiting"))


def test_an_instance_is_released_from_the_list_after_a_confirmation(page_as, yard):
    instance = yard.worker()
    page = page_as("operator", "/admin/fleet/instance/")
    page.locator(".action-select").check()
    page.get_by_label("Action:").select_option("release")
    page.get_by_role("button", name="Go").click()
    expect(page.get_by_text("is then destroyed with its disk")).to_be_visible()
    page.get_by_label("Reason").fill("Not needed tonight.")
    page.get_by_role("button", name="Release").click()
    expect(page.locator("#result_list")).to_contain_text("draining")
    assert Action.objects.get(kind="release", instance=instance).reason == "Not needed tonight."


def test_hostile_text_in_a_status_and_in_logs_stays_text(page_as, yard):
    instance = yard.worker()
    rented = yard.world.instances[instance.instance_id]
    rented.status_message, rented.planted_log = HOSTILE, [HOSTILE]
    yard.wait(1)
    LogLine.objects.create(instance=instance, at=yard.clock.now(), text=HOSTILE)
    Instance.objects.update(gpu_name=HOSTILE, location=HOSTILE, name=HOSTILE)

    page = page_as("operator", f"/admin/fleet/instance/{instance.pk}/change/")
    page.get_by_role("button", name="Fetch").click()
    for place in ("#vast-logs pre", "section:has-text('Log pushed') pre", "dd code:has-text('img')"):
        expect(page.locator(place)).to_contain_text(HOSTILE)
    assert page.locator("main :is(img, script)").count() == 0
    for path in ("fleet/instance/", f"do/release/?instance={instance.instance_id}"):
        page.goto(f"/admin/{path}")
        expect(page.locator("main")).to_contain_text(HOSTILE)
        assert page.locator("main :is(img, script)").count() == 0


def test_a_lost_server_is_shown_and_an_expired_login_leads_to_the_login_page(page_as, yard, browser_problems):
    page = page_as("viewer", "/admin/?span=week")
    expect(page.locator("#plots > div, .htmx-request")).to_have_count(0)  # the charts have come
    page.context.set_offline(True)
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    expect(page.locator(".cut-off")).to_have_count(2)  # the charts poll by themselves
    page.context.set_offline(False)
    page.evaluate("htmx.trigger('#live', 'wake')")  # and it wakes the charts
    expect(page.get_by_role("alert")).to_be_hidden()
    assert all(re.search("ERR_INTERNET_DISCONNECTED|htmx:(sendError|afterRequest)", text) for text in browser_problems)
    browser_problems.clear()

    expect(page.locator(".htmx-request")).to_have_count(0)
    Session.objects.all().delete()
    page.evaluate("htmx.trigger('#live', 'wake')")
    expect(page).to_have_url(re.compile(r"/admin/login/\?next=/admin/%3Fspan%3Dweek$"))


def test_on_a_phone_pages_fit_and_policy_saves_only_the_edit(page_as, yard):
    yard.set(start_script="prove\nwait", environment="A=1\nB=2")
    yard.worker()
    page = page_as("admin", "/admin/fleet/policy/")
    page.set_viewport_size({"width": 360, "height": 740})
    yard.set(mode="paused", start_script="prove faster")
    page.get_by_label("Limit per day").fill("99")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_have_text("Saved. max_usd_per_day: 250 → 99.")
    assert Policy.current().mode == "paused"

    for path in ("", "costs/", "fleet/offer/", "fleet/instance/"):
        page.goto(f"/admin/{path}")
        expect(page.locator("#plots > div")).to_have_count(0)  # any charts have come
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
