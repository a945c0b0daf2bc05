import json
import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from agent.models import Run
from agent.run import service
from agent.triggers import feedback
from agent.web import feed, urls, views
from conversation import requests, threads
from conversation.models import Kind, Message, Speaker, Thread
from fleet.controls import rules
from fleet.ledger import proposals
from fleet.models import Action, Approval, Instance, Rule
from tests.fixtures.model import call, calls
from tests.fixtures.pages import DECIDE, press, text_of

HOME = "/conversation/"


def url(name, *args):
    return reverse(f"conversation:{name}", args=args)


def ids_in(response):
    return [int(pk) for pk in re.findall(r'data-message="(\d+)"', response.text)]


def is_accepted(response):
    return response.status_code == 204 and "accepted" in response["HX-Trigger"]


def every_address(thread, message):
    for pattern in urls.urlpatterns:
        given = {"pk": message.pk if pattern.name == "message" else thread.pk, "before": 9, "extension": "md"}
        yield pattern.name, url(pattern.name, *(given[name] for name in pattern.pattern.converters))


def test_nobody_is_sent_to_the_login_page(client, writer):
    for _, address in every_address(writer.thread, writer.observe()):
        assert client.get(address)["Location"].startswith("/admin/login/")


def test_a_viewer_reads_everything_and_changes_nothing(as_viewer, writer):
    for name, address in every_address(writer.thread, writer.observe()):
        if name in ("thread", "older", "updates", "export", "message", "search"):
            assert as_viewer.get(address).status_code == 200
        elif name == "table":  # tests/agent/tools/test_show.py downloads one as a viewer
            assert as_viewer.get(address).status_code == 404
        else:
            assert as_viewer.post(address, {"text": "hello"}).status_code == 403


def test_a_viewer_sees_cards_without_buttons_or_a_box(as_viewer, proposal):
    page = as_viewer.get(HOME)
    assert str(proposal) in text_of(page)
    assert "hx-post" not in page.text


def test_a_get_decides_nothing(as_operator, proposal):
    assert as_operator.get(DECIDE).status_code == 405
    assert as_operator.get("/admin/do/reset_conversation/").status_code == 200
    assert list(proposals.waiting()) == [proposal]
    assert Thread.objects.count() == 1


@pytest.mark.parametrize("path", ["threads/999/", f"messages/{10**30}/", "threads/{}/export.exe"])
def test_what_does_not_exist_is_not_found(as_viewer, writer, path):
    assert as_viewer.get(HOME + path.format(writer.thread.pk)).status_code == 404


def test_odd_numbers_in_an_address_are_ignored(as_viewer, writer):
    odd = {"after": "-1", "watch": ["x", "9" * 30, "²"], "before": "9" * 30, "q": "*"}
    assert as_viewer.get(url("updates", writer.thread.pk), odd).status_code == 200
    assert as_viewer.get(url("search"), odd).status_code == 200
    assert as_viewer.get(url("older", writer.thread.pk, 10**30)).status_code == 200


@pytest.mark.parametrize(
    ("text", "cause"), [(" \n", "is empty"), ("x" * 4001, "this has 4,001")], ids=["empty", "long"]
)
def test_unfit_feedback_is_refused_with_the_cause(as_operator, text, cause):
    assert cause in as_operator.post(url("feedback"), {"text": text}).text
    assert not Message.objects.exists()


def test_feedback_says_when_no_model_is_set(as_operator):
    assert is_accepted(as_operator.post(url("feedback"), {"text": "Hello\x00"}))
    assert "Not read: no model is set" in text_of(as_operator.get(HOME))


def test_quiet_runs_fold_into_lines_between_the_messages(as_viewer, writer, quiet_runs):
    writer.feedback("first")
    quiet_runs(12)
    writer.feedback("second")
    quiet_runs(1)
    shown = text_of(as_viewer.get(HOME))
    assert re.search("first.* 12 quiet runs .*second.* 1 quiet run .*The fleet suffices", shown)


def test_quiet_runs_belong_to_the_thread_of_their_time(as_viewer, writer, quiet_runs):
    writer.feedback("carried over")
    quiet_runs(2)
    feedback.reset_conversation("ann")
    quiet_runs(3)
    assert re.findall(r"(\d+) quiet", as_viewer.get(url("thread", writer.thread.pk)).text) == ["2"]
    assert re.findall(r"(\d+) quiet", as_viewer.get(HOME).text) == ["3"]


def test_a_run_that_failed_without_a_word_is_shown(as_viewer, clock):
    Run.objects.create(started_at=clock.now(), ending=Run.Ending.FAILED, error="The disk is full.")
    assert "didn't finish. The disk is full." in text_of(as_viewer.get(HOME))


def test_paging_in_either_direction_meets_each_message_and_run_once(as_viewer, writer, clock):
    run = Run.objects.create(started_at=clock.now(), ending=Run.Ending.ANSWERED)
    written = [writer.reply(f"reply {n}", run_id=run.pk).pk for n in range(feed.PAGE + 5)]
    newest = as_viewer.get(HOME)
    older = as_viewer.get(url("older", writer.thread.pk, ids_in(newest)[0]))
    assert ids_in(older) + ids_in(newest) == written
    assert (older.text + newest.text).count(f'id="run-{run.pk}"') == 1
    first = as_viewer.get(url("updates", writer.thread.pk), {"after": 0})
    second = as_viewer.get(url("updates", writer.thread.pk), {"after": ids_in(first)[-1]})
    assert ids_in(first) + ids_in(second) == written
    assert ("data-behind" in first.text, "data-behind" in second.text) == (True, False)


def test_a_tool_result_is_shown_whole(as_viewer, writer):
    result = " ".join(f"row{n}" for n in range(5000))
    writer.call(result=result)
    assert result in as_viewer.get(HOME).text


def test_a_link_to_a_result_leads_to_its_call(as_viewer, writer):
    called = writer.call(result="59 pending")
    assert f'data-linked="{called.pk}"' in as_viewer.get(url("message", called.result.pk)).text


def test_the_meter_shows_the_latest_request(as_viewer, draft):
    tokens = requests.latest(Thread.objects.get()).prompt_tokens
    assert f"{tokens:,} of 30,000 tokens" in text_of(as_viewer.get(HOME))


def test_a_card_shows_price_reason_and_expiry(as_operator, proposal):
    shown = text_of(as_operator.get(HOME))
    assert "expires in 30 min" in shown and f"${proposal.usd_per_hour:.3f}/h" in shown
    assert proposal.reason in shown


def click(client, verb, approval):
    return client.post(DECIDE, {"approval": approval.pk, verb: "1"}, headers={"HX-Request": "true"})


def test_a_second_approval_is_refused(as_operator, proposal):
    assert is_accepted(click(as_operator, "accept", Approval.objects.get()))
    refusal = click(as_operator, "accept", Approval.objects.get())
    assert refusal.status_code == 409 and "isn't waiting for a click" in refusal.text
    assert Instance.objects.count() == 1


def test_a_proposal_from_before_a_reset_still_asks_for_its_click(as_operator, proposal):
    feedback.reset_conversation("ann")
    assert f"1 waiting for a click {proposal}" in text_of(as_operator.get(HOME))


@pytest.mark.parametrize(("button", "status"), [("accept", "active"), ("reject", "rejected")])
def test_a_drafted_rule_is_decided_on_its_card(as_operator, draft, button, status):
    assert DECIDE in as_operator.get(HOME).text
    assert is_accepted(click(as_operator, button, Approval.objects.get()))
    assert f"Stay within $3.00/h {button}ed decided by operator" in text_of(as_operator.get(HOME))
    assert Rule.objects.get().status == status


def test_a_drafts_card_cannot_end_the_rule(as_operator, draft, model):
    rules.confirm(draft.pk, "ann")
    model.script = [call("end_rule", rule_id=draft.pk, reason="It is Monday."), "Asked."]
    service.run_agent(force=True)
    ending, drafted = Approval.objects.all()
    assert "isn't waiting for a click" in click(as_operator, "accept", drafted).text
    assert is_accepted(click(as_operator, "reject", ending))
    assert f"End rule {draft.pk}: Stay within $3.00/h rejected" in text_of(as_operator.get(HOME))
    assert Rule.objects.get().status == Rule.Status.ACTIVE


def test_tool_calls_link_to_what_they_touched(as_viewer, yard, model):
    instance = yard.worker()
    model.script = [call("diagnose_instance", instance_id=instance.instance_id), "Healthy.", "It is fine."]
    service.run_agent(force=True)
    child, page = Thread.objects.get(is_main=False), as_viewer.get(HOME).text
    assert url("thread", child.pk) in page
    assert reverse("admin:fleet_instance_change", args=[instance.pk]) in page
    assert "Healthy." in as_viewer.get(url("thread", child.pk)).text


def test_a_reset_archives_the_thread_which_stays_readable(as_operator, writer):
    writer.reply("An old answer.")
    assert "An old answer." not in press(as_operator, "/admin/do/reset_conversation/", back=HOME)
    archived = as_operator.get(url("thread", writer.thread.pk))
    assert re.search("An old answer.*archived by operator", text_of(archived))
    assert "<textarea" not in archived.text


def test_search_covers_archived_threads_and_pages(as_viewer, writer):
    written = [writer.reply(f"Norway {n}").pk for n in range(views.RESULTS + 2)]
    writer.reply("Sweden")
    feedback.reset_conversation("ann")
    first = as_viewer.get(url("search"), {"q": "norway"})
    second = as_viewer.get(url("search"), {"q": "norway", "before": first.context["continue_before"]})
    assert re.findall(r"/messages/(\d+)/", first.text + second.text) == [str(pk) for pk in reversed(written)]
    assert "Older results" not in second.text


def test_an_export_streams_the_thread(as_viewer, writer):
    writer.reply("Grüße")
    download = as_viewer.get(url("export", writer.thread.pk, "jsonl"))
    assert download.streaming
    assert json.loads(download.getvalue())["text"] == "Grüße"


def test_queries_do_not_grow_with_the_history(as_operator, yard, model, quiet_runs):
    thread = threads.active_thread(yard.clock.now())

    def add_history(n):
        action = yard.rent()
        model.script = [calls(("get_fleet", {}), ("set_rule", {"kind": "avoid", "host_id": n, "reason": "x"})), "Done."]
        feedback.send(f"Avoid host {n}.", "ann")
        service.run_agent()
        refs = {"actions": [action.pk], "instances": [action.instance_id]}
        threads.append(thread, Speaker.PLANNER, Kind.NOTE, "Rented.", yard.clock.now(), refs=refs)
        Action.objects.filter(pk=action.pk).update(status=Action.Status.PROPOSED)
        yard.clock.advance(seconds=1)

    def queries():
        ids = list(Message.objects.values_list("id", flat=True))
        with CaptureQueriesContext(connection) as captured:
            as_operator.get(HOME)
            as_operator.get(url("message", ids[-1]))
            as_operator.get(url("updates", thread.pk), {"after": 0, "watch": ids})
            as_operator.get(url("search"), {"q": "host"})
            for name in ("agent_run", "conversation_thread", "conversation_message"):
                as_operator.get(reverse(f"admin:{name}_changelist"))
        return len(captured)

    add_history(1)
    few = queries()
    quiet_runs(2)
    add_history(2)
    add_history(3)
    assert queries() == few
