"""A person's message stays open until the model has answered it in words, and is stored once."""

from importlib import import_module

from django.apps import apps

from agent.models import Run
from agent.run.service import run_agent
from agent.triggers import feedback, news
from fleet.core.values.alert_kinds import AlertKind
from tests.agent.records import later
from tests.agent.scripts import APPLY
from tests.fixtures.model import call, calls, fail, say

Ending = Run.Ending
DOWN = [fail(500)] * 3  # a request and its two retries


def test_a_model_that_applies_the_plan_and_then_fails_is_asked_again(busy, model):
    said = feedback.send("Why so many?", "ann")
    model.script = [APPLY, *DOWN, "Because 100 jobs wait."]
    assert (run_agent().ending, news.unread().feedback) == (Ending.APPLIED, {said.id})
    assert later(busy).reply_id and not news.unread().feedback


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
    assert [message.text for message in news.unanswered(news.threads.active_thread(yard.clock.now()))] == ["Second."]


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
