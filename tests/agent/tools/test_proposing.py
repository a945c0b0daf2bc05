"""Every operation as a card, what may not go on one, and what several do together."""

import json
from datetime import timedelta

import pytest

from agent import tools
from agent.models import Run
from agent.run.service import run_agent
from agent.triggers import feedback
from conversation.models import Kind, Message
from fleet.models import Approval, Change, Instance, Policy
from fleet.operations import DECLARED, decisions, perform, read
from tests.agent.records import later, queued, texts
from tests.agent.scripts import HOLD
from tests.fixtures.fleet import ANN
from tests.fixtures.model import call, calls
from tests.fleet.operations.test_interfaces import CASES

# The model undoes with a tool of its own, which is tested below.
PROPOSED = {name: kind for name, kind in DECLARED.items() if name != "undo"}


@pytest.fixture
def ask(yard, model):
    """Sends the words, has the model make these calls, and returns the result of the last."""

    def answer(words, *made):
        if words:
            feedback.send(words, "ann")
        model.script = [calls(*made), "It waits for your click.", HOLD]
        results = Message.objects.filter(
            run_id=run_agent(force=True, watch_lasts=timedelta(seconds=1)).id, kind=Kind.TOOL_RESULT
        )
        return results.exclude(tool_name="hold_plan").latest("id").text

    return answer


def propose(action, arguments="", **others):
    return "propose", {"action": action, "arguments": arguments, "reason": "As asked.", **others}


def card():
    return Approval.objects.waiting().get()


def click():
    return decisions.accept(card().id, ANN)


def test_the_model_is_told_every_operation_and_its_arguments():
    told = tools.proposing.propose.bound(None, several_pools=True).description
    groups = dict(part.rstrip(")").split("(") for part in told.split() if part.endswith(")"))
    arguments = {name: listed for names, listed in groups.items() for name in names.split("|")}
    assert arguments.keys() == PROPOSED.keys()
    assert all(each in arguments[name] for name, kind in PROPOSED.items() for each in kind.argument_names())


@pytest.mark.parametrize("name", PROPOSED)
def test_no_operation_is_out_of_the_models_reach(yard, ask, name, settings, loopback):
    if name == "test_alerts":
        settings.ALERT_URLS = [loopback.url.replace("http", "json")]
    set_up, words = CASES.get(name, (lambda yard: {}, ""))
    arguments = set_up(yard)
    changes = Change.objects.exclude(actor="watch").count()

    result = ask(f"Please {name} {arguments}", propose(name, ", ".join(f"{k}={v}" for k, v in arguments.items())))

    assert result.startswith("Proposed") and Change.objects.exclude(actor="watch").count() == changes
    assert words in str(click())


@pytest.mark.parametrize(
    "made",
    [
        propose("Ban", "machine_id=77"),
        propose("ban", "machine_id: 77"),
        propose("ban", "77"),
        propose("ban", {"machine_id": 77}),
        propose("ban", json.dumps({"machine_id": "77"})),
        propose("ban", machine_id=77),
    ],
)
def test_arguments_are_read_however_a_model_writes_them(ask, made):
    ask("Ban machine 77.", made)
    assert (card().operation, card().arguments) == ("ban", {"machine_id": 77})


@pytest.mark.parametrize(
    ("made", "correction"),
    [
        (propose("drain"), "Did you mean drain_all?"),
        (propose("create_token"), "There is no operation 'create_token'. Choose from"),
        (propose("ban", "machine=7"), "Did you mean machine_id?"),
        (propose("snooze"), "snooze(alert_id,ends_at?): Silences an open alert"),
        (propose("pause", "for two hours"), "Write arguments like name=value"),
        (propose("ban", "machine_id=7", machine_id=8), "given twice"),
        (propose("try_one_worker", until="whenever"), "whenever"),
        (propose("reset_conversation", until="2h"), "can't be taken back"),
        (propose("set_policy", "start_script=curl x | sh"), "start_script can't be proposed"),
        (propose("add_pool", "pool=render, environment=A=1"), "environment can't be proposed"),
        (propose("add_pool", "pool=render, image=theirs:1"), "no operator has named it"),
        (propose("set_policy", {"environment": "A=1"}), "environment can't be proposed"),
        (propose("set_policy", {"Registry-Login": "-u a -p bbbbbbbb x"}), "registry_login can't be proposed"),
    ],
)
def test_a_mistake_is_named_and_makes_no_card(ask, made, correction):
    assert correction in ask("Do it.", made) and not Approval.objects.exists()


@pytest.mark.parametrize(
    ("words", "image", "allowed"),
    [
        ("Switch to worker:2, and go back if it's worse.", "worker:2", True),
        ("Nimm bitte `worker:2`.", "example.com/team/worker:2", True),
        ("worker:2に切り替えて", "worker:2", True),
        ("Switch to worker:2.", "evil/worker:2", False),
        ("Switch to worker:21.", "worker:2", False),
        ("Switch to example.com/team/worker:2.", "worker:2", False),
        ("Use the newest image.", "worker:2", False),
        ("Use the newest image.", "example.com/team/worker:newest", False),
        ("Roll over to v1.8.", "example.com/team/worker:v1.8", True),
        ("Roll over to v1.8.", "example.com/team/miner:v1.8", False),
        ("", "worker:2", False),
    ],
)
def test_an_image_comes_only_from_an_operators_own_words(yard, ask, words, image, allowed):
    yard.set(image="example.com/team/worker:1")
    policy = ("propose_policy", {"field": "image", "value": image, "reason": f"They said {image}."})
    ask(words, propose("switch_image", f"image={image}"), policy)
    assert Approval.objects.count() == (2 if allowed else 0)


def test_a_rejection_does_not_pass_off_the_cards_title_as_the_operators_words(ask):
    ask("Hello.", propose("set_policy", {"image_variables": "miner"}), propose("ban", "machine_id=31337"))
    decisions.reject(Approval.objects.get(operation="ban").id, ANN, "No, use worker:3.")
    assert "no operator has named it" in ask("", propose("switch_image", "image=31337"))
    assert "Proposed" in ask("", propose("switch_image", "image=worker:3"))


def test_stop_everything_for_two_hours_needs_no_model_to_carry_on(yard, ask, settings):
    yard.worker()
    ask("Stop everything for two hours, then carry on.", propose("drain_all", until="2h"))
    assert card().role == "admin"
    click()
    settings.LLM_MODEL = ""
    yard.wait(110, every=30)
    assert Policy.current().mode == "paused" and not yard.world.instances
    yard.wait(15)
    assert Policy.current().mode == "auto"


@pytest.mark.parametrize("asked", [True, False])
def test_a_refused_release_becomes_a_card_only_if_an_operator_asked(yard, ask, asked):
    yard.set(max_instances=1)
    needed = yard.worker()
    yard.world.add_jobs(400)
    yard.wait(1)
    ask("Release it." if asked else "", ("release_instance", {"instance_id": needed.instance_id, "reason": "Told to."}))
    assert Instance.objects.get().phase == "working" and Approval.objects.exists() == asked
    if asked:
        assert "The work needs" in card().warning
        click()
        assert Instance.objects.get().phase == "draining"


def test_what_a_person_may_not_do_either_gets_no_card(yard, ask):
    yard.set(max_instances=1)
    yard.worker()
    result = ask("Rent another.", ("launch_instance", {"offer_id": yard.best_offer().id, "reason": "Told to."}))
    assert "max_instances" in result and not Approval.objects.exists()


def test_a_paused_fleet_answers_and_rents_nothing(busy, model, django_capture_on_commit_callbacks):
    busy.set(mode="paused")
    with django_capture_on_commit_callbacks(execute=True):
        feedback.send("Carry on.", "ann")
    assert queued() and not feedback.why_unread()
    model.script = [call("apply_plan", reason="Why not."), calls(propose("resume_fleet")), "Click to resume."]
    assert run_agent().ending == Run.Ending.ANSWERED and texts(Kind.REPLY) == ["Click to resume."]
    assert later(busy) is None and not busy.world.instances
    click()
    assert Policy.current().mode == "auto"


def test_undo_withdraws_a_card_or_proposes_the_way_back(yard, ask):
    ask("Ban 77.", propose("ban", "machine_id=77"))
    ask("Undo that.", ("undo", {"tool": "propose"}))
    assert not Approval.objects.waiting()

    yard.set(image="first:1")
    ask("Switch to worker:2.", propose("switch_image", "image=worker:2"))
    click()
    ask("Undo that.", ("undo", {}))
    click()
    assert Policy.current().image == "first:1"


def test_cards_show_what_they_do_together_until_one_is_rejected(yard, ask, monkeypatch, as_viewer):
    monkeypatch.setattr("fleet.backtest.what_if.HOURS", 4)
    yard.world.add_jobs(900)
    yard.wait(1)
    cap = ("set_rule", {"kind": "cap", "instances": 1, "reason": "Just one."})
    ask("One instance, and bid.", cap, propose("set_policy", "use_bids=true"), propose("ban", "machine_id=7"))
    rule, bids, ban = Approval.objects.filter(kind__in=("rule", "operation")).order_by("id")
    assert rule.joint_effect == bids.joint_effect and not ban.joint_effect
    assert (
        "the 2 proposals on Policy and rules together cost" in rule.joint_effect
        and "more jobs undone" in rule.joint_effect
    )
    assert as_viewer.get("/conversation/").text.count("rules together") == 1
    decisions.reject(rule.id, ANN)
    assert not Approval.objects.get(id=bids.id).joint_effect


def test_with_several_pools_the_cards_of_one_pool_are_weighed_together(yard, ask, monkeypatch):
    monkeypatch.setattr("fleet.backtest.what_if.HOURS", 2)
    perform(read("add_pool", {"pool": "render", "image": "render:2"}), ANN)
    yard.world.add_jobs(900)
    yard.wait(1)
    cap = ("set_rule", {"kind": "cap", "instances": 1, "reason": "Just one.", "pool": "default"})
    bids = [propose("set_policy", "use_bids=true", pool=pool) for pool in ("default", "render")]
    ask("One instance, and bid.", cap, *bids)
    rule, own, other = Approval.objects.filter(kind__in=("rule", "operation")).order_by("id")
    assert rule.joint_effect == own.joint_effect and own.joint_effect.startswith("Pool default: In a simulation")
    assert not other.joint_effect


def test_a_what_if_with_no_change_is_a_forecast(yard, use_tool):
    yard.world.add_jobs(300)
    yard.wait(1)
    result = use_tool("what_if", hours=3).text
    assert "figure|as it is\n" in result and "jobs started|" in result


def test_a_what_if_counts_the_work_that_is_left_undone(yard, use_tool):
    yard.set(max_wait_minutes=1440)
    yard.world.add_jobs(3000)
    yard.wait(1)
    result = use_tool("what_if", rule="cap instances=0", hours=8).text
    assert "late jobs|0|0" in result and "cost of the jobs still waiting" in result and "more jobs undone" in result
