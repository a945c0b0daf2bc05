"""A person's message stays open until the model has answered it in words, and is stored once."""

from importlib import import_module

from django.apps import apps

from agent.models import Run
from agent.run.service import run_agent
from agent.triggers import feedback, news
from conversation import requests, threads
from conversation.models import Kind, Message, Request
from fleet.core.values.alert_kinds import AlertKind
from tests.agent.records import later
from tests.agent.scripts import APPLY
from tests.fixtures.model import call, calls, fail, say
from tests.fixtures.pages import text_of

Ending = Run.Ending
DOWN = [fail(500)] * 3  # a request and its two retries


def test_a_model_that_applies_the_plan_and_then_fails_is_asked_again(busy, model, as_viewer):
    said = feedback.send("Why so many?", "ann")
    model.script = [APPLY, *DOWN, "Because 100 jobs wait."]
    assert (run_agent().ending, news.unread().feedback) == (Ending.APPLIED, {said.id})
    page = text_of(as_viewer.get("/conversation/"))
    assert "not answered yet" in page and "applied the plan, but gave no answer" in page

    asked = len(model.requests)
    assert later(busy).reply_id and not news.unread().feedback
    last_words = [body["messages"][-1]["content"] for body in model.requests[asked:]]
    assert last_words[0].endswith("UTC]\nWhy so many?")
    assert requests.rebuilt(Request.objects.latest("id"))["messages"] == model.requests[-1]["messages"]
    assert "and answered" in text_of(as_viewer.get("/conversation/"))


def test_ten_calls_and_no_words_are_a_failure(busy, model):
    said = feedback.send("How is the fleet?", "ann")
    model.script = lambda body: call("get_fleet")
    assert run_agent().ending == Ending.FALLBACK and busy.world.instances
    assert AlertKind.MODEL_UNREACHABLE in busy.alerts() and news.unread().feedback == {said.id}


def test_an_answer_closes_only_what_was_read_before_it(yard, model, meanwhile):
    feedback.send("First.", "ann")
    meanwhile(lambda: feedback.send("Second.", "ann"))
    model.script = ["To the first.", call("get_fleet"), fail(401)]
    run_agent()
    assert [message.text for message in news.unanswered(threads.active_thread(yard.clock.now()))] == ["Second."]


def test_the_migration_finds_the_replies_that_were_answers(yard, model):
    for script in (
        ["In words."],
        [say("I think that", "length"), "At the second try."],
        [calls(("get_fleet", {}), text="Let me look."), fail(401)],
        [call("apply_plan", reason="Yes."), say("Cut o", "length"), fail(401)],
    ):
        model.script = script
        run_agent(force=True)
    stored = list(Run.objects.order_by("id").values_list("reply_id", flat=True))
    Run.objects.update(reply_id=None)
    import_module("agent.migrations.0003_run_reply").find_replies(apps, None)
    assert list(Run.objects.order_by("id").values_list("reply_id", flat=True)) == stored
    assert [bool(each) for each in stored] == [True, True, False, False]


def test_a_model_that_never_answers_is_not_paid_for_every_five_minutes(yard, model):
    feedback.send("How is the fleet?", "ann")
    model.script = [call("get_demand"), fail(401)] * 3 + ["Fine."]
    asked = [bool(later(yard).model) for _ in range(7)]
    assert asked == [True, True, True, False, False, False, True] and not news.unread().feedback


def test_the_last_step_is_kept_for_words(yard, model):
    feedback.send("How is the fleet?", "ann")
    model.script = lambda body: "Fine." if "last reply" in body["messages"][-1]["content"] else call("get_demand")
    assert run_agent().ending == Ending.ANSWERED


def test_a_reset_carries_over_what_was_read_but_not_answered(yard, model):
    feedback.send("Answered.", "ann")
    run_agent()
    feedback.send("Only read.", "ann")
    model.script = [call("get_demand"), fail(401)]
    run_agent()
    feedback.send("Unread.", "bob")
    new = feedback.reset_conversation("ann")
    assert [message.text for message in threads.unread_feedback(new)] == ["Only read.", "Unread."]
    assert run_agent().ending == Ending.ANSWERED and "may already have been done" in str(model.requests[-1])


def test_a_message_that_is_sent_again_under_its_key_is_stored_once(yard, model, api):
    def send(key, text="Rent one more."):
        body, headers = {"text": text}, {"Idempotency-Key": key}
        return api.client.post("/api/v1/conversation/messages", body, "application/json", headers=headers).json()["id"]

    first = send("a")
    run_agent()
    assert send("a") == first
    feedback.reset_conversation("ann")
    assert send("a") == first
    assert len({first, send("b"), send("a", "Other words are never dropped.")}) == 3


def test_without_a_key_the_same_words_are_a_repeat_only_while_they_are_open(yard, model, api):
    first, second = (api.post("/conversation/messages", {"text": "Yes."}, 201) for _ in range(2))
    assert first == second
    feedback.send("Yes.", "somebody else")
    run_agent()
    api.post("/conversation/messages", {"text": "Yes."}, 201)
    assert Message.objects.filter(kind=Kind.FEEDBACK).count() == 3


def test_the_writer_is_told_when_a_secret_is_taken_out(api, as_operator, settings):
    settings.VAST_API_KEY, settings.VAST_URL = "canary-key-0123456789", "http://127.0.0.1:9"
    for path in ("/conversation/messages", "/knowledge"):
        assert not api.post(path, {"text": "No secret."}, 201)["notice"]
        assert (notice := api.post(path, {"text": "It is canary-key-0123456789."}, 201)["notice"])
    assert notice in as_operator.post("/conversation/feedback/", {"text": "canary-key-0123456789"})["HX-Trigger"]
