from datetime import timedelta

import pytest
from django.utils.module_loading import import_string
from django_q.models import Schedule

from agent import tasks
from agent.models import Run
from agent.triggers import feedback, queueing
from conversation.models import Kind, Message
from fleet import alerts
from fleet.controls import rules
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.steps import ActorKind
from fleet.errors import FleetError
from fleet.ledger import proposals
from fleet.ledger.actors import Actor
from fleet.models import Rule, Sample
from fleet.store import leases
from tests.agent.records import queued, texts


@pytest.fixture
def committing(django_capture_on_commit_callbacks):
    return lambda: django_capture_on_commit_callbacks(execute=True)


def deliver():
    for function, *arguments in queued():
        import_string(function)(*arguments)


def test_the_schedules_are_installed_once_and_call_real_tasks(yard, clock):
    assert tasks.next_run_at() is None
    tasks.install_schedules()
    tasks.install_schedules()
    assert sorted(Schedule.objects.values_list("minutes", flat=True)) == [1, 5]
    clock.advance(minutes=1)
    for schedule in Schedule.objects.all():
        import_string(schedule.func)()
    assert Run.objects.get().trigger == Run.Trigger.SCHEDULE and Sample.objects.count() == 2
    assert tasks.next_run_at() == clock.now() - timedelta(minutes=1)
    yard.set(mode="paused")
    assert tasks.next_run_at() is None


def test_a_backlog_of_scheduled_tasks_is_not_replayed(yard, clock):
    clock.advance(hours=1)
    for _ in range(4):
        tasks.run_scheduled()
        tasks.watch_scheduled()
        clock.advance(seconds=2)
    assert (Run.objects.count(), Sample.objects.count()) == (1, 2)
    clock.advance(minutes=4.5)
    tasks.run_scheduled()
    assert Run.objects.count() == 2


def test_feedback_starts_one_run_however_often_it_is_delivered(yard, model, committing):
    with committing():
        sent = [feedback.send(text, "ann") for text in ("Hello.", "Are you there?")]
    deliver()
    deliver()
    run = Run.objects.get()
    assert run.trigger == Run.Trigger.FEEDBACK
    assert [Message.objects.get(id=message.id).read_in_run for message in sent] == [run.id, run.id]


@pytest.mark.parametrize(
    ("kind", "severity", "runs"),
    [
        (AlertKind.CREDIT_LOW, Severity.CRITICAL, 1),
        (AlertKind.CREDIT_LOW, Severity.WARNING, 0),
        (AlertKind.FROM_MODEL, Severity.CRITICAL, 0),
    ],
)
def test_only_a_new_critical_alert_from_the_fleet_queues_a_run(db, committing, kind, severity, runs):
    with committing():
        for _ in range(2):
            alerts.raise_alert(Concern(kind=kind, severity=severity, text="Trouble."))
    assert len(queued()) == runs


def test_run_now_says_why_no_run_would_come(yard, committing):
    with committing():
        queueing.run_now()
    assert queued() == [("agent.tasks.run_queued", "person", 0)]
    with leases.held(queueing.RUN_LEASE, timedelta(minutes=1)), pytest.raises(FleetError, match="under way"):
        queueing.run_now()
    yard.set(mode="paused")
    with pytest.raises(FleetError, match="paused"):
        queueing.run_now()


def test_the_watch_has_a_run_that_was_cut_off_made_up_for(yard, clock, committing):
    Run.objects.create(started_at=clock.now())
    with leases.held(queueing.RUN_LEASE, timedelta(minutes=1)), committing():
        tasks.watch_scheduled()
    assert not queued()
    with committing():
        tasks.watch_scheduled()
    deliver()
    assert list(Run.objects.values_list("ending", flat=True)) == [Run.Ending.QUIET, Run.Ending.ABANDONED]


def test_decisions_on_proposals_reach_the_thread(yard):
    first, second, third, *_ = yard.proposals(jobs=600)
    proposals.approve(first.id, "ann")
    proposals.reject(second.id, "bob")
    proposals.reject(third.id, "eve", "Not in that country.")
    assert texts(Kind.NOTE)[-2:] == [
        f"ann approved the proposal to launch offer {first.offer_id}.",
        f"bob rejected the proposal to launch offer {second.offer_id}, and gave no reason.",
    ]
    said = Message.objects.get(kind=Kind.FEEDBACK)
    assert said.author == "eve" and said.is_unread and said.text.endswith("Not in that country.")


def test_rule_decisions_and_policy_changes_reach_the_thread_without_secrets(yard):
    rule = rules.add(Rule(kind="cap", instances=2), Actor(kind=ActorKind.MODEL))
    rules.confirm(rule.id, "ann")
    yard.set(max_instances=7, environment="TOKEN=canary-0123456789")
    decision, change = texts(Kind.NOTE)
    assert decision.startswith(f"ann confirmed rule {rule.id}: Stay within 2 instances")
    assert "max_instances from 30 to 7" in change and "canary" not in change
