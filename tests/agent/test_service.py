from dataclasses import replace
from datetime import timedelta

import pytest
from django_q.exceptions import TimeoutException

from agent import feedback, plans, queueing
from agent.models import Run
from agent.service import run_agent
from conversation.models import Kind, Message
from fleet import alerts, leases, performance, proposals, store
from fleet.core import need
from fleet.core.alert_kinds import AlertKind, Concern, Severity
from fleet.models import Action, Alert, Rule
from fleet.sandbox.faults import ApiFault
from tests.agent.records import queued, texts
from tests.agent.scripts import accepting
from tests.fixtures.model import KEY, call, calls, fail, say

Ending = Run.Ending
APPLY = call("apply_plan", reason="It fits.")
CRITICAL = Concern(kind=AlertKind.ROLLOUT_HALTED, severity=Severity.CRITICAL, text="The canary died.")


@pytest.fixture
def busy(yard):
    """Work that needs workers, with time to spare."""
    yard.world.add_jobs(100)
    return yard


def later(yard, minutes=5):
    yard.clock.advance(minutes=minutes)
    return run_agent()


def test_a_quiet_run_calls_no_model_and_writes_no_message(yard, model, data_dir):
    run = run_agent()
    assert (run.ending, model.requests, Message.objects.count()) == (Ending.QUIET, [], 0)
    assert "Nothing more is needed" in run.plan_reason
    assert (data_dir / performance.FILE_NAME).exists()


def test_with_no_model_the_planner_acts_and_says_so(busy):
    run = run_agent()
    assert run.ending == Ending.PLANNER
    assert len(busy.world.instances) == len(run.plan) == Action.objects.filter(run_id=run.id).count() > 0
    assert "No model is set" in texts(Kind.NOTE)[0]


def test_the_model_applies_the_plan_and_its_tokens_are_counted(busy, model):
    model.script = [APPLY, "Rented."]
    run = Run.objects.get(id=run_agent().id)
    assert (run.ending, run.model, run.model_calls, run.error) == (Ending.APPLIED, "fake", 2, "")
    assert run.prompt_tokens > run.completion_tokens > 0
    assert len(busy.world.instances) == len(run.plan)
    assert {action.message_id for action in Action.objects.all()} == {Message.objects.get(kind=Kind.TOOL_CALL).id}


@pytest.mark.parametrize("reply", [fail(401, f"Bad key {KEY}."), say(""), call("no_such_tool")])
def test_the_planner_stands_in_for_a_model_that_fails(busy, model, reply):
    model.script = lambda body: reply
    run = run_agent()
    assert run.ending == Ending.FALLBACK and busy.world.instances
    assert run.error and KEY not in run.error + "".join(texts(Kind.NOTE))
    assert "planner applied its plan" in texts(Kind.NOTE)[-1]
    assert AlertKind.MODEL_UNREACHABLE in busy.alerts()


def test_the_planner_stands_in_when_the_conversation_itself_breaks(busy, model, meanwhile):
    meanwhile(lambda: 1 / 0)
    assert run_agent().ending == Ending.FALLBACK and busy.world.instances


def test_a_model_that_fails_after_applying_the_plan_does_not_get_it_twice(busy, model):
    model.script = [APPLY, fail(401, "Bad key.")]
    run = run_agent()
    assert (run.ending, len(busy.world.instances)) == (Ending.APPLIED, len(run.plan))
    assert "Bad key" in run.error


def test_the_alert_about_the_model_resolves_even_in_a_calm_fleet(yard, model):
    model.script = [fail(401, "Bad key."), "I am back."]
    run_agent(force=True)
    assert later(yard).ending == Ending.QUIET and AlertKind.MODEL_UNREACHABLE in yard.alerts()
    assert later(yard, 30).ending == Ending.ANSWERED and not yard.alerts()


def test_the_alert_about_the_model_resolves_when_the_model_is_unset(yard, model, settings):
    model.script = [fail(401, "Bad key.")]
    run_agent(force=True)
    settings.LLM_MODEL = ""
    run_agent()
    assert not yard.alerts()


def test_a_held_plan_is_not_put_to_the_model_again_for_15_minutes(busy, model):
    busy.set(max_launches_per_run=1)
    endings = [run_agent().ending, *(later(busy).ending for _ in range(3))]
    assert endings == [Ending.HELD, Ending.WAITING, Ending.WAITING, Ending.HELD]
    assert len(model.requests) == 2 and not busy.world.instances
    assert "Quiet runs since the last observation: 2." in texts(Kind.OBSERVATION)[-1]


@pytest.mark.parametrize(
    "change",
    [
        lambda yard: yard.world.add_jobs(400),
        lambda yard: yard.set(mode="approve"),
        lambda yard: feedback.reset_conversation("ann"),
        lambda yard: feedback.send("Go ahead.", "ann"),
    ],
    ids=["a larger plan", "another mode", "a reset", "feedback"],
)
def test_a_hold_ends_early_when_things_change(busy, model, change):
    assert run_agent().ending == Ending.HELD
    change(busy)
    model.script = accepting
    assert later(busy).ending == Ending.APPLIED


def test_holds_are_overruled_before_they_make_work_late(busy, model):
    endings = [run_agent().ending]
    while not busy.world.instances and len(endings) < 12:
        endings.append(later(busy, 10).ending)
    assert endings[0] == Ending.HELD and endings[-1] == Ending.OVERRULED
    assert AlertKind.HOLD_OVERRULED in busy.alerts() and "hold can't go on" in texts(Kind.NOTE)[-1]
    later(busy, 10)
    busy.wait(110, every=110)
    assert busy.world.books.on_time_share(120) > 0.9


def test_a_hold_that_keeps_an_idle_worker_for_an_hour_is_overruled(yard, model):
    yard.worker()
    endings = [later(yard, 10).ending for _ in range(9)]
    assert Ending.OVERRULED in endings and not yard.world.instances


def test_in_observe_mode_nothing_is_sent_and_the_same_plan_is_not_recorded_every_run(yard, model):
    yard.set(mode="observe")
    yard.world.add_jobs(100, waited_minutes=60)
    model.script = [APPLY, "Recorded.", "I would wait."]
    run_agent()
    yard.wait(1)
    asked = len(model.requests)
    assert run_agent().ending in (Ending.WAITING, Ending.HELD)
    assert run_agent().ending == Ending.WAITING and len(model.requests) <= asked + 1
    assert {action.status for action in Action.objects.all()} == {Action.Status.OBSERVED}
    assert not yard.world.instances


def test_a_rejected_plan_is_not_proposed_again_at_once(busy, model):
    busy.set(mode="approve")
    model.script = accepting
    run_agent()
    rejected = [proposals.reject(action.id, "ann") for action in proposals.waiting()]
    run = later(busy)
    assert run.ending == Ending.QUIET and "A person rejected" in run.plan_reason

    model.script = [call("launch_instance", offer_id=rejected[0].offer_id, reason="Please."), "Sorry."]
    run_agent(force=True)
    assert "has just rejected" in texts(Kind.TOOL_RESULT)[-1] and not proposals.waiting()

    model.script = accepting
    later(busy, plans.REJECTION_STANDS / timedelta(minutes=1))
    assert proposals.waiting()


def test_a_plan_that_a_person_has_met_meanwhile_is_not_applied(busy, model, meanwhile):
    meanwhile(lambda: [busy.rent() for _ in range(4)])
    model.script = [APPLY, "Oh."]
    run_agent()
    assert len(busy.world.instances) == 4
    assert "Things have changed" in texts(Kind.TOOL_RESULT)[0]


def test_a_plan_follows_the_rule_that_the_model_has_just_set(busy, model):
    busy.wait(1)
    planned = [step.quote.host.machine_id for step in plans.current()[1].steps]
    model.script = [call("set_rule", kind="avoid", machine_id=planned[0], reason="Not that one."), APPLY, "Done."]
    run_agent()
    rented = [instance.machine_id for instance in busy.world.instances.values()]
    assert 0 < len(rented) <= len(planned) and planned[0] not in rented


def test_apply_plan_does_no_more_than_the_model_was_shown(yard, model, meanwhile):
    meanwhile(lambda: (yard.world.add_jobs(300), yard.wait(1)))
    model.script = [APPLY, "Done."]
    assert run_agent(force=True).ending == Ending.ANSWERED and not yard.world.instances


def test_a_model_that_fills_the_gap_with_its_own_choice_has_not_held(yard, model):
    yard.set(min_instances=1)
    model.script = [call("launch_instance", offer_id=yard.best_offer().id, reason="This one."), "Rented."]
    assert (run_agent().ending, len(yard.world.instances)) == (Ending.ANSWERED, 1)


def test_a_paused_fleet_is_watched_but_has_no_run(busy, model):
    busy.set(mode="paused")
    lists = busy.world.calls["list"]
    assert run_agent(force=True) is None
    assert busy.world.calls["list"] > lists and not Run.objects.exists() and not model.requests


def test_a_run_under_way_stops_another_but_not_the_watch(busy):
    lists = busy.world.calls["list"]
    with leases.held(queueing.RUN_LEASE, queueing.RUN_LEASE_DURATION):
        assert run_agent() is None
    assert busy.world.calls["list"] > lists and not busy.world.instances


def test_a_run_that_froze_past_its_lease_cannot_act(busy, model, meanwhile):
    def freeze_while_another_runs():
        busy.clock.advance(minutes=6)
        model.script = accepting
        run_agent()

    meanwhile(freeze_while_another_runs)
    model.script = [APPLY]
    frozen = run_agent()
    second = Run.objects.first()
    assert (frozen.ending, second.ending) == (Ending.ABANDONED, Ending.APPLIED)
    assert set(Action.objects.values_list("run_id", flat=True)) == {second.id}
    assert AlertKind.MODEL_UNREACHABLE not in busy.alerts()


def test_an_abandoned_run_is_closed_and_the_thread_told(yard, clock):
    dead = Run.objects.create(started_at=clock.now())
    run_agent()
    dead.refresh_from_db()
    assert dead.ending == Ending.ABANDONED and dead.ended_at
    assert f"{dead} was cut off" in texts(Kind.NOTE)[0]


def test_a_task_that_times_out_leaves_a_failed_run_and_a_free_lease(busy, model, meanwhile):
    def time_out():
        raise TimeoutException("Task exceeded maximum timeout value")

    meanwhile(time_out)
    with pytest.raises(TimeoutException):
        run_agent()
    assert Run.objects.get().ending == Ending.FAILED and not leases.is_held(queueing.RUN_LEASE)


def test_a_slow_model_is_stopped_in_time_for_the_planner_to_act(busy, model, meanwhile, settings):
    meanwhile(lambda: busy.clock.advance(seconds=200))
    model.script = [call("get_demand")]
    run = run_agent()
    assert run.ending == Ending.FALLBACK and busy.world.instances
    assert (run.ended_at - run.started_at).total_seconds() < settings.Q_CLUSTER["timeout"]


def test_a_new_alert_is_put_to_the_model_once(yard, model):
    yard.world.inject(ApiFault.DEMAND_DOWN)
    assert [later(yard).ending for _ in range(3)] == [Ending.QUIET, Ending.ANSWERED, Ending.QUIET]
    assert "New alert (warning): Demand has been unknown" in texts(Kind.OBSERVATION)[0]
    assert Alert.objects.get().observed_at


def test_feedback_during_a_run_is_read_before_money_moves(busy, model, meanwhile):
    meanwhile(lambda: feedback.send("Stop, those jobs are a mistake.", "ann"))
    model.script = [APPLY, "I will wait."]
    assert run_agent().ending == Ending.HELD and not busy.world.instances
    assert "those jobs are a mistake" in model.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("arrives", "trigger"),
    [(lambda: feedback.send("Hello?", "ann"), "feedback"), (lambda: alerts.raise_alert(CRITICAL), "alert")],
)
def test_news_that_a_run_missed_queues_one_more(
    yard, model, meanwhile, django_capture_on_commit_callbacks, arrives, trigger
):
    meanwhile(arrives)
    model.script = [say(""), fail(401), fail(401)]
    with django_capture_on_commit_callbacks() as callbacks:
        run = run_agent(force=True)
    callbacks[-1]()
    assert queued() == [("agent.tasks.run_queued", trigger, run.id)]

    with django_capture_on_commit_callbacks(execute=True):
        assert run_agent(force=True).ending == Ending.FALLBACK
    assert len(queued()) == 1, "a model that is down must not be asked again without a pause"


def test_a_reset_during_a_run_is_no_hold(busy, model, meanwhile):
    meanwhile(lambda: feedback.reset_conversation("ann"))
    model.script = [APPLY]
    run_agent()
    assert not busy.world.instances
    model.script = accepting
    assert later(busy).ending == Ending.APPLIED


def test_the_observation_tells_what_became_of_earlier_actions(yard, model):
    proposed = yard.proposals(jobs=100)[0]
    run_agent(force=True)
    instance = proposals.approve(proposed.id, "ann").instance
    yard.wait(90, every=30)
    run_agent(force=True)
    observation = texts(Kind.OBSERVATION)[-1]
    assert f"Launch instance {instance.instance_id}: done." in observation
    assert f"Began to work since: {instance.instance_id}." in observation


# Four failures of an earlier agent of this kind.


def test_the_first_request_after_a_reset_holds_the_observation(yard, model):
    run_agent(force=True)
    feedback.reset_conversation("ann")
    run_agent(force=True)
    assert [message["role"] for message in model.requests[-1]["messages"]] == ["system", "user"]
    assert "Plan: no change" in model.requests[-1]["messages"][1]["content"]


def test_unknown_demand_is_not_read_as_none(yard, model):
    workers = [yard.worker(), yard.worker()]
    yard.world.add_jobs(59)
    yard.world.inject(ApiFault.DEMAND_EMPTY)
    releases = [("release_instance", {"instance_id": each.instance_id, "reason": "No demand."}) for each in workers]
    model.script = [calls(*releases), "They were refused."]
    run_agent(force=True)
    assert "Demand: unknown" in texts(Kind.OBSERVATION)[0] and "need unknown" in texts(Kind.OBSERVATION)[0]
    assert all("Demand is unknown" in result for result in texts(Kind.TOOL_RESULT))
    yard.wait(40, every=20)
    assert len(yard.world.instances) == 2


def test_it_holds_at_97_percent_of_the_need_with_three_loading(yard, model):
    for _ in range(3):
        yard.rent()
    yard.wait(1)
    snapshot, now = store.load(), yard.clock.now()

    def share_covered(jobs):
        outlook = need.outlook(replace(snapshot, demand=replace(snapshot.demand, pending=jobs)), now)
        return outlook.booting / outlook.need

    yard.world.add_jobs(next(jobs for jobs in range(50, 2000) if share_covered(jobs) <= 0.97))
    run = run_agent()
    assert run.ending == Ending.QUIET and "97% of the need" in run.plan_reason
    assert len(yard.world.instances) == 3 and not model.requests


# A model that fails late, and news that doesn't fit.


def test_feedback_is_put_again_when_the_model_fails_before_its_answer(yard, model):
    said = feedback.send("Never rent in Norway.", "ann")
    model.script = [
        call("get_demand"),
        fail(401),
        call("set_rule", kind="avoid", country="NO", reason="Told."),
        "Done.",
    ]
    assert [later(yard).ending for _ in range(3)] == [Ending.FALLBACK, Ending.ANSWERED, Ending.QUIET]
    assert "before you had answered" in texts(Kind.OBSERVATION)[-1]
    assert Rule.objects.get().message_id == said.id


def test_alerts_that_do_not_fit_one_observation_are_in_the_next(yard, model):
    for number in range(4):
        alerts.raise_alert(
            Concern(kind=AlertKind.INSTANCE_FOUND, subject=str(number), text=f"No. {number} {'я' * 300}")
        )
    assert [run_agent().ending for _ in range(3)] == [Ending.ANSWERED, Ending.ANSWERED, Ending.QUIET]
    assert "".join(texts(Kind.OBSERVATION)).count("New alert") == 4


def test_no_step_starts_when_the_tasks_time_is_nearly_up(busy, model, meanwhile):
    meanwhile(lambda: busy.clock.advance(seconds=240))
    model.script = [say("")]
    assert run_agent().ending == Ending.FALLBACK and not busy.world.instances
    assert "no time was left" in texts(Kind.NOTE)[-1]
