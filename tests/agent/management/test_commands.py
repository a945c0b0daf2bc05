import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from agent import tasks
from agent.models import Run
from agent.triggers import feedback
from conversation.models import Kind, Message, Thread
from fleet import watch
from fleet.controls import operations
from fleet.core.values.steps import StepKind
from fleet.errors import FleetError
from fleet.models import Action, Sample
from fleet.sandbox.faults import ApiFault
from tests.agent.records import texts
from tests.fixtures.fleet import ANN
from tests.fixtures.model import call


def output(*arguments):
    call_command(*arguments, stdout=(printed := StringIO()))
    return printed.getvalue()


def test_run_agent_prints_the_run_as_plain_text(yard, model):
    yard.world.add_jobs(100)
    model.script = [call("apply_plan", reason="It fits."), "Rented.\x1b[2J"]
    printed = output("run_agent", "--force")
    assert all(part in printed for part in ("100 pending", "> apply_plan", "Rented as instance", "model: Rented."))
    assert "the model applied the plan" in printed and "\x1b" not in printed


def test_force_skips_the_fast_path(yard, model):
    assert "nothing to do" in output("run_agent") and not model.requests
    output("run_agent", "--force")
    assert len(model.requests) == 1


def test_a_dry_run_shows_the_plan_and_changes_nothing(yard, model):
    drained = yard.worker()
    operations.act_on(drained, StepKind.RELEASE, ANN)
    yard.clock.advance(hours=1)
    yard.world.advance(yard.clock.now())
    yard.world.add_jobs(500)
    feedback.send("Hello.", "ann")
    actions = Action.objects.count()

    assert "would be sent" in output("run_agent", "--dry-run")
    assert list(yard.world.instances) == [drained.instance_id] and Action.objects.count() == actions
    assert not model.requests and not Run.objects.exists() and Message.objects.get().is_unread


@pytest.mark.parametrize(("fault", "cause"), [(ApiFault.DEMAND_DOWN, "Demand"), (ApiFault.LIST_HTML, "vast.ai")])
def test_run_agent_fails_if_it_could_not_observe(yard, fault, cause):
    yard.world.inject(fault)
    with pytest.raises(CommandError, match=f"{cause} can't be read"):
        output("run_agent")
    assert Run.objects.count() == 1


def test_the_loop_watches_every_minute_and_runs_every_five_or_on_feedback(yard, model, clock, monkeypatch):
    start, sleep = clock.now(), clock.sleep

    def sleep_until_interrupted(seconds):
        sleep(seconds)
        if (minutes := (clock.now() - start).total_seconds() / 60) == 7:
            feedback.send("Hello.", "ann")
        elif minutes == 9:
            raise KeyboardInterrupt

    monkeypatch.setattr(clock, "sleep", sleep_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        output("run_agent", "--loop")
    assert [(run.started_at - start).seconds / 60 for run in Run.objects.order_by("id")] == [0, 5, 7]
    assert Sample.objects.count() == 1 + 9


def test_the_loop_goes_on_watching_while_the_model_thinks(transactional_db, yard, model, meanwhile, monkeypatch):
    watched, samples = threading.Event(), []

    def watch_and_tell(watch=watch.watch):
        if done := watch():
            watched.set()
        return done

    def think_until_watched():
        samples.append(Sample.objects.count())
        watched.clear()
        watched.wait(20)
        watched.clear()
        watched.wait(20)  # the first may have been recorded before the count
        samples.append(Sample.objects.count())
        raise KeyboardInterrupt

    monkeypatch.setattr(watch, "watch", watch_and_tell)
    monkeypatch.setattr(tasks, "WATCH_EVERY", timedelta(seconds=0.2))
    meanwhile(think_until_watched)
    with pytest.raises(KeyboardInterrupt):
        output("run_agent", "--loop", "--force")
    assert samples[1] > samples[0]


def test_feedback_says_whether_a_model_will_read_it(db, settings):
    assert "No model is set" in output("feedback", "Never", "rent in Norway.")
    settings.LLM_MODEL, settings.VAST_API_KEY = "some", "canary-key-0123456789"
    assert "next run reads it" in output("feedback", "My key is canary-key-0123456789\x00")
    assert texts(Kind.FEEDBACK) == ["Never rent in Norway.", "My key is [redacted]\ufffd"]


@pytest.mark.parametrize(("text", "cause"), [(" ", "empty"), ("x" * 4001, "4,000")])
def test_unfit_feedback_is_refused(db, text, cause):
    with pytest.raises(FleetError, match=cause):
        output("feedback", text)


def test_a_reset_carries_over_only_unread_feedback(yard, model):
    feedback.send("Read.", "ann")
    output("run_agent")
    feedback.send("Unread.", "ann")
    assert "carried over: 1" in output("reset_conversation", "--noinput")
    assert [message.text for message in Thread.objects.get(archived_at=None).messages.all()] == ["Unread."]


@pytest.mark.parametrize(("typed", "cause"), [("n\n", "Nothing was reset"), ("", "--noinput")])
def test_a_reset_asks_first(db, monkeypatch, typed, cause):
    monkeypatch.setattr("sys.stdin", StringIO(typed))
    with pytest.raises(CommandError, match=cause):
        output("reset_conversation")
    assert not Thread.objects.exists()
    monkeypatch.setattr("sys.stdin", StringIO("Yes\n"))
    assert "has begun" in output("reset_conversation")


def test_eight_concurrent_processes_act_as_one(installation):
    # Far more is wanted than one run may launch, so a second run would show.
    installation.output("policy", "min_instances=20", "max_launches_per_run=2")
    with ThreadPoolExecutor(8) as pool:
        printed = list(pool.map(lambda _: installation.output("run_agent"), range(8)))
    assert sum("the planner acted alone" in text for text in printed) == 1
    world = json.loads((installation.data_dir / "sandbox-world.json").read_text())
    assert len(world["instances"]) == 2
