import re

import pytest
from django.contrib.sessions.models import Session
from django_q.models import OrmQ
from playwright.sync_api import expect

from agent import tasks
from agent.memory import knowledge
from agent.run import service
from agent.triggers import feedback
from agent.web import feed
from conversation.models import Kind, Message, Speaker
from fleet.controls import rules
from fleet.core.values.steps import ActorKind
from fleet.ledger import proposals
from fleet.ledger.actors import Actor
from fleet.models import Instance, Rule
from tests.fixtures.browser import PASSWORD
from tests.fixtures.model import call

HOME = "/conversation/"
HOSTILE = (
    '<script>document.title = "owned"</script><img src="/nothing" onerror="document.title = \'owned\'"></pre></details>'
    '<b id="tail" data-slot hx-get="/nothing" hx-trigger="load" hx-swap-oob="true">x</b>\n\n'
    "![pixel](http://127.0.0.1:{port}/nothing.png) [click](javascript:alert(1))"
)

pytestmark = pytest.mark.django_db(transaction=True)
expect.set_options(timeout=20_000)


def update(page):
    """Doesn't wait out the page's own interval. One update may be under way already, so this takes two."""
    page.evaluate(
        """async () => {
            const poller = document.getElementById("poller");
            for (const _ of [1, 2]) await new Promise((done) => {
                poller.addEventListener("htmx:afterRequest", () => setTimeout(done), { once: true });
                htmx.trigger(poller, "wake");
            });
        }"""
    )


def top_of(locator):
    return pytest.approx(locator.bounding_box()["y"], abs=1)


def test_feedback_starts_a_run_whose_answer_arrives(page_as, yard, model):
    model.script = [call("get_fleet"), "All is **well**."]
    page = page_as("operator", HOME)
    box = page.get_by_label("Feedback")
    box.fill("How is it going?")
    box.press("Enter")
    box.press("Control+Enter")
    expect(page.locator(".receipt")).to_contain_text("Not read yet")
    expect(box).to_have_value("")

    tasks.run_queued(*OrmQ.objects.get().args())
    expect(page.locator(".reply strong")).to_have_text("well")  # by the page's own polling
    expect(page.locator(".receipt")).to_contain_text("Read in run")
    expect(page.locator("#window")).to_contain_text("of 30,000 tokens")
    assert Message.objects.get(kind=Kind.FEEDBACK).author == "operator"
    page.get_by_role("link", name="What the model saw").click()
    expect(page.locator(".request")).to_contain_text("How is it going?")


def test_a_double_click_approves_once(page_as, proposal, world):
    page = page_as("operator", HOME)
    page.get_by_role("button", name="Accept", exact=True).dblclick()
    expect(page.locator(".decision")).to_contain_text("decided by operator")
    expect(page.locator(".decision .refusal")).to_be_empty()
    expect(page.get_by_role("button", name="Accept", exact=True)).to_have_count(0)
    expect(page.get_by_text("Waiting for a click", exact=True)).to_have_count(0)
    assert (Instance.objects.count(), world.calls["create"]) == (1, 1)


def test_a_refused_click_says_why_on_its_card(page_as, proposal, yard, browser_problems):
    page = page_as("operator", HOME)
    page.route("**/conversation/**", lambda route: route.fulfill(status=204))  # so the card stays as it was drawn
    yard.set(mode="paused")
    with page.expect_response(re.compile("decide")) as click:
        page.get_by_role("button", name="Accept", exact=True).click()
    assert click.value.status == 409
    expect(page.locator(".decision .refusal")).to_contain_text("isn't waiting for a click")
    assert all("409" in problem for problem in browser_problems), browser_problems
    browser_problems.clear()


def test_the_second_half_of_a_double_click_decides_nothing(page_as, proposal):
    page = page_as("operator", HOME)
    page.get_by_role("button", name="Accept", exact=True).dispatch_event("click", {"detail": 2})
    page.get_by_role("button", name="Reject").click()
    expect(page.locator(".decision .badge")).to_have_text("rejected")


def test_a_reason_for_rejecting_outlasts_updates_and_reaches_the_thread(page_as, proposal, clock):
    page = page_as("operator", HOME)
    page.get_by_label("Reason for rejecting").fill("Too dear")
    clock.advance(minutes=5)
    update(page)
    expect(page.locator(".decision")).to_contain_text("expires in 25 min")
    page.keyboard.press("Enter")
    expect(page.locator(".decision .badge")).to_have_text("rejected")
    expect(page.locator(".feedback")).to_contain_text("Too dear")


def test_a_card_follows_a_decision_made_elsewhere(page_as, proposal):
    page = page_as("operator", HOME)
    page.locator(".waiting a").click()
    expect(page.locator(".decision")).to_contain_class("linked")
    proposals.reject(proposal.pk, "ann")
    update(page)
    expect(page.locator(".decision")).to_contain_text("decided by ann")
    expect(page.locator(".decision button")).to_have_count(0)


@pytest.mark.parametrize("width", [360, 1280])
def test_all_that_waits_is_counted_and_the_strip_fits_the_window(page_as, yard, width):
    yard.set(min_instances=2)
    assert len(yard.proposals(jobs=0)) == 2
    for number in range(4):
        rules.add(
            Rule(kind="avoid", machine_ids=[10**12 + number + n * 10 for n in range(5)]), Actor(kind=ActorKind.MODEL)
        )
    page = page_as("operator", HOME)
    page.set_viewport_size({"width": width, "height": 700})
    strip = page.locator(".waiting")
    expect(strip).to_contain_text("6 waiting for a click")
    assert strip.evaluate("strip => strip.scrollWidth <= strip.clientWidth && strip.offsetHeight < innerHeight / 5")
    strip.get_by_role("link", name="and 3 more").click()
    expect(page.get_by_role("button", name="Accept", exact=True)).to_have_count(6)


def test_a_card_that_arrives_ends_a_rule(page_as, draft, model):
    rules.confirm(draft.pk, "ann")
    page = page_as("operator", HOME)
    model.script = [call("end_rule", rule_id=draft.pk, reason="It is Monday."), "Asked."]
    service.run_agent(force=True)
    update(page)
    page.get_by_role("button", name="Accept", exact=True).click()
    expect(page.locator(".decision .badge").last).to_have_text("accepted")
    assert Rule.objects.get().status == Rule.Status.ENDED


def test_a_reset_asks_first(page_as, writer):
    writer.reply("An old answer.")
    page = page_as("operator", HOME)
    page.get_by_text("More", exact=True).click()
    page.get_by_role("link", name="Reset the conversation").click()
    page.get_by_role("button", name="Archive and reset").click()
    expect(page.get_by_text("A new conversation has begun")).to_be_visible()
    expect(page.locator(".entry")).to_have_count(0)
    page.get_by_text("Threads", exact=True).click()
    page.locator(".toolbar").get_by_role("link", name=re.compile(r"\d to \d")).click()
    expect(page.locator(".entry")).to_contain_text("An old answer.")


def test_after_a_reset_elsewhere_a_draft_goes_to_the_new_thread(page_as, writer):
    page = page_as("operator", HOME)
    page.get_by_label("Feedback").fill("Still there?")
    new = feedback.reset_conversation("ann")
    update(page)
    expect(page.locator("#standing")).to_contain_text("archived by ann")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".feedback")).to_contain_text("Still there?")
    expect(page.get_by_label("Feedback")).to_have_value("")
    assert new.messages.count() == 1


def test_hostile_text_stays_text(page_as, writer, live_server):
    text = HOSTILE.format(port=live_server.thread.port)

    def write():
        writer.reply(text, author="<i>fake</i>", reasoning=text)
        return writer.call("<i>tool</i>", text)

    writer.add(Speaker.SYSTEM, Kind.TOOL_RESULT, text, call=write())
    page = page_as("operator", HOME)
    late = write()
    update(page)
    writer.add(Speaker.SYSTEM, Kind.TOOL_RESULT, text, call=late)
    update(page)
    assert page.locator(".output").all_text_contents() == [text, text]
    expect(page.locator(".markdown").last).to_contain_text("<script>")
    expect(page.locator("#feed :is(script, img, i, b[id], [href^=javascript])")).to_have_count(0)
    assert page.title().startswith("Conversation")


def test_updates_keep_a_draft_a_selection_a_fold_and_the_place(page_as, writer):
    replies = [writer.reply(f"Reply {n}.") for n in range(15)]
    pending = writer.call("get_offers")
    for n in range(15):
        writer.reply(f"Later {n}.")
    page = page_as("operator", HOME)
    page.get_by_label("Feedback").fill("Half a thought")
    page.locator(".fold summary").click()
    selected, below = page.locator(f"#m{replies[-1].pk} p"), page.get_by_text("Later 0.")
    below.evaluate("element => element.scrollIntoView()")
    selected.evaluate("element => getSelection().selectAllChildren(element)")
    place = top_of(below)

    writer.add(Speaker.SYSTEM, Kind.TOOL_RESULT, "An offer\n" * 8, call=pending)
    writer.reply("The newest.")
    update(page)
    expect(page.locator(".fold[open] pre")).to_contain_text("An offer")
    expect(page.get_by_label("Feedback")).to_have_value("Half a thought")
    assert page.evaluate("getSelection().toString().trim()") == "Reply 14."
    assert below.bounding_box()["y"] == place

    page.get_by_role("link", name="New messages").click()
    expect(page.get_by_text("The newest.")).to_be_in_viewport()
    page.evaluate("getSelection().empty()")
    writer.reply("A reader at the end follows.")
    update(page)
    expect(page.get_by_text("A reader at the end follows.")).to_be_in_viewport()


def test_scrolling_from_a_linked_message_loads_both_directions(page_as, writer):
    replies = [writer.reply(f"Reply {n}.") for n in range(2 * feed.PAGE)]
    linked = replies[feed.PAGE]
    page = page_as("viewer", f"{HOME}messages/{linked.pk}/")
    expect(page.locator(f"#m{linked.pk}.linked")).to_be_in_viewport()
    update(page)
    expect(page.locator(".entry")).to_have_count(feed.PAGE + 1)

    oldest_shown = page.locator(f"#m{replies[feed.PAGE // 2].pk}")
    page.locator("#scroller").evaluate("element => element.scrollTop = 0")
    expect(page.get_by_text("Reply 0.")).to_be_attached()
    expect(oldest_shown).to_be_in_viewport()
    page.locator("#scroller").evaluate("element => element.scrollTop = element.scrollHeight")
    expect(page.locator(".markdown")).to_have_text([reply.text for reply in replies])
    expect(page.locator(".entry").last).not_to_be_in_viewport()


def test_a_summary_marks_what_it_replaced_but_not_unread_feedback(page_as, writer):
    first, _, last, _ = writer.reply("One."), writer.feedback("Unread."), writer.reply("Two."), writer.reply("Three.")
    page = page_as("viewer", HOME)
    writer.add(Speaker.MODEL, Kind.SUMMARY, "So far.", replaces_from=first.pk, replaces_through=last.pk)
    update(page)
    expect(page.locator(".summarised .markdown")).to_have_text(["One.", "Two."])


def test_a_failed_send_keeps_the_text(page_as, clock, browser_problems):
    page = page_as("operator", HOME)
    box, refusal = page.get_by_label("Feedback"), page.locator("#composer .refusal")
    box.fill("x" * 4001)
    box.press("Control+Enter")
    expect(refusal).to_contain_text("this has 4,001")
    expect(box).to_have_value("x" * 4001)
    assert browser_problems == []

    page.route("**/feedback/", lambda route: route.abort(), times=1)
    box.fill("Please keep this.")
    box.press("Control+Enter")
    expect(refusal).to_contain_text("The server didn't answer")
    expect(box).to_have_value("Please keep this.")
    box.press("Control+Enter")
    expect(page.locator(".feedback")).to_contain_text("Please keep this.")
    expect(refusal).to_be_empty()
    assert all(re.search("ERR_FAILED|htmx:(sendError|afterRequest)", problem) for problem in browser_problems)
    browser_problems.clear()


def test_an_expired_login_leads_to_the_login_page_and_back_to_the_draft(page_as, clock):
    page = page_as("operator", HOME)
    page.get_by_label("Feedback").fill("Half a thought")
    Session.objects.all().delete()
    page.evaluate("document.getElementById('composer')?.requestSubmit()")
    page.wait_for_url("**/login/**")
    page.get_by_label("Username").fill("operator")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_label("Password").press("Enter")
    expect(page.get_by_label("Feedback")).to_have_value("Half a thought")


def test_a_message_whose_response_was_lost_is_stored_once_and_shown_as_typed(page_as, clock, browser_problems):
    typed = "> 2 instances is too many; 2*3*4\n  # _now_"
    page = page_as("operator", HOME)
    page.route("**/feedback/", lambda route: (route.fetch(), route.abort()), times=1)
    page.get_by_label("Feedback").fill(typed)
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#composer .refusal")).to_contain_text("The server didn't answer")
    page.reload()
    expect(page.locator("#composer .refusal")).to_contain_text("may not have arrived")
    for stored in (1, 2):  # the second time it is meant
        page.get_by_label("Feedback").fill(typed)
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_label("Feedback")).to_have_value("")
        assert Message.objects.count() == stored
    assert page.locator(".feedback .verbatim").first.inner_text() == typed
    browser_problems.clear()


def test_a_card_changes_a_persons_note(page_as, use_tool):
    note = knowledge.add("Invoices go to Lisbon.", "ann")
    use_tool("remember", note_id=note.id, text="Invoices go to Porto.")
    page = page_as("operator", HOME)
    expect(page.locator(".waiting")).to_contain_text(f"Edit note {note.id}")
    page.get_by_role("button", name="Accept").click()
    expect(page.locator(".decision")).to_contain_text("decided by operator")
    assert knowledge.find(note.id).text == "Invoices go to Porto."
