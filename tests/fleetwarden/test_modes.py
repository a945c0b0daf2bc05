"""In each mode, and with no model or alert address, every message claims only what happened."""

import re
from io import StringIO

import pytest
from django.core.management import call_command

from agent import diagnosis, tasks
from agent.models import Run
from agent.run import service
from agent.triggers import feedback, wakeups
from conversation.models import Kind, Message
from fleet import store
from fleet.account import offers
from fleet.controls import operations, rule_input, rules
from fleet.core.money import limits
from fleet.core.values.steps import StepKind
from fleet.models import Action, Instance
from fleet.reports.status import status
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import State
from fleet.watch import watch
from tests.fixtures.fleet import ANN
from tests.fixtures.model import call
from tests.fixtures.pages import press, text_of
from tests.fleet.test_pools import add_jobs, command, do, two, worker_in  # noqa: F401 (a fixture)

CONVERSATION = "/conversation/"
SLIPS = re.compile(
    r"(?<![\d.,:$-])\b1 (instances|jobs(?!/h| an hour)|launches|workers|machines|offers|pools|hours|minutes|days|are)\b"
    r"|\brule (0|None)\b"
)


def read(client, url="/admin/"):
    return text_of(client.get(url, follow=True))


def late_work(yard, mode):
    yard.set(mode=mode)
    yard.world.add_jobs(600, waited_minutes=200)
    yard.wait(2, every=1)


def notes():
    return " ".join(Message.objects.filter(kind=Kind.NOTE).values_list("text", flat=True))


@pytest.mark.parametrize(
    ("mode", "ending", "note", "cause"),
    [
        ("observe", "the plan was only recorded", "nothing was rented", "The mode is observe, so nothing is rented"),
        ("approve", "the plan was put up for approval", "up for approval", "launches wait for a click"),
    ],
)
def test_a_run_that_rented_nothing_says_so_and_late_work_names_the_mode(yard, as_viewer, mode, ending, note, cause):
    late_work(yard, mode)
    run = service.run_agent()
    yard.wait(1)

    assert run.plan and not yard.world.instances and note in notes()
    for url in ("/admin/", CONVERSATION, "/admin/agent/run/", f"/admin/agent/run/{run.id}/change/"):
        assert ending in read(as_viewer, url)
    assert "acted alone" not in read(as_viewer) + read(as_viewer, CONVERSATION)
    assert cause in read(as_viewer) and cause in yard.alerts()["work_late"].text and cause in command("status")


def test_a_model_that_applies_a_plan_in_observe_mode_is_told_that_nothing_was_rented(yard, model):
    late_work(yard, "observe")
    model.script = [call("apply_plan", reason="Late."), "Recorded."]
    run = service.run_agent()
    assert run.get_ending_display() == "the model agreed, and the plan was only recorded"
    assert "Observe mode only records it" in Message.objects.get(kind=Kind.TOOL_RESULT).text


def test_launches_that_failed_are_counted_beside_the_plan(yard, as_viewer):
    late_work(yard, "auto")
    yard.world.inject(ApiFault.CREATE_OFFER_GONE)
    service.run_agent()
    assert f"Its steps: {Action.objects.count()} failed." in read(as_viewer)
    assert "mode" not in yard.alerts()["work_late"].text and not status().mode_effect


@pytest.mark.parametrize("mode", ["observe", "paused"])
def test_what_the_planner_would_rent_is_said_everywhere_without_a_search(yard, as_admin, api, mode):
    late_work(yard, mode)
    pages = [read(as_admin), read(as_admin, "/admin/do/set_mode/?mode=auto")]
    for text in (*pages, command("status"), api.get("/status")["mode_effect"]):
        assert re.search(r"the planner would try to rent workers for about [\d,]+ more jobs an hour", text)
    assert store.load().quoted_at is None and not Action.objects.exists()


def test_a_paused_fleet_says_what_would_be_released_and_that_is_what_is_released(yard):
    yard.worker()
    yard.set(mode="paused")
    yard.wait(180, every=15)
    assert "would release 1 instance, and save $" in status().mode_effect
    yard.set(mode="auto")
    assert [action.kind for action in yard.run_planner()] == [StepKind.RELEASE]


def test_only_the_pool_that_is_held_back_is_named(two):  # noqa: F811
    two.set(mode="paused")
    assert status().mode_effect == ""
    add_jobs(two, "render", 500)
    two.wait(2, every=1)
    assert "For pool render" in status().mode_effect and "default" not in status().mode_effect


def test_observe_over_a_limit_names_the_instances_that_another_mode_releases(yard):
    for _ in range(3):
        yard.worker()
    yard.set(mode="observe", max_instances=2)
    yard.wait(1)
    text = yard.alerts()["budget_reached"].text

    yard.set(mode="paused")
    yard.wait(1)
    released = Action.objects.get(kind=StepKind.RELEASE).instance
    assert f"would release instance {released.instance_id}, and save ${released.price.per_hour:.2f}/h" in text


def test_observe_over_the_accounts_limit_names_them_too(two):  # noqa: F811
    workers = [worker_in(two, name) for name in ("default", "render")]
    two.set(mode="observe", max_instances=1)
    two.wait(1)
    [named] = re.findall(r"would release instance (\d+),", two.alerts()["budget_reached"].text)
    assert int(named) in [worker.instance_id for worker in workers]


def test_a_limit_that_counts_an_outbid_bid_gives_the_real_bill_too(yard):
    yard.worker()
    yard.world.evict(yard.worker(bid=True).instance_id)
    yard.set(mode="observe")
    yard.wait(2, every=1)
    bill = limits.usd_per_hour(store.load())
    yard.set(max_usd_per_hour=f"{bill + 0.01:.2f}")
    yard.wait(1)
    text = yard.alerts()["budget_reached"].text
    assert f"The fleet costs ${bill:.2f}/h now. It counts as $" in text and "may start again by themselves" in text


def test_with_no_model_a_question_gets_the_next_step_and_then_the_first_runs_answer(yard, model, settings, as_operator):
    name = settings.LLM_MODEL
    settings.LLM_MODEL = ""
    yard.worker()
    yard.wait(24 * 60, every=8 * 60)
    assert "OPENAI_BASE_URL" not in read(as_operator, CONVERSATION)
    assert "Set LLM_MODEL, OPENAI_BASE_URL" in command("feedback", "What did yesterday cost?")
    tasks.run_scheduled()
    page = read(as_operator, CONVERSATION)
    assert "OPENAI_BASE_URL=" in page and re.search(r"Yesterday \(.*?\) cost \$\d", page)

    settings.LLM_MODEL = name  # and the server restarts at once
    model.script = ["It cost a few dollars."]
    yard.clock.advance(minutes=1)
    tasks.run_scheduled()
    page = read(as_operator, CONVERSATION)
    assert "It cost a few dollars." in page and "and answered" in page and "OPENAI_BASE_URL" not in page


@pytest.mark.parametrize("seconds", [0, 20])
def test_run_now_plans_for_the_jobs_that_were_just_added(yard, seconds):
    yard.wait(10)
    yard.clock.advance(seconds=seconds)
    yard.world.add_jobs(600, waited_minutes=30)
    tasks.run_queued("person", 0)
    run = Run.objects.get()
    assert run.plan_reason.startswith("600 pending") and run.plan


def test_a_message_is_answered_from_a_fresh_reading(yard, model):
    yard.clock.advance(seconds=20)
    yard.world.add_jobs(7)
    feedback.send("How many jobs wait?", "ann")
    model.script = ["Seven.", "Seven."]
    tasks.run_queued("feedback", 0)
    assert "7 pending" in Message.objects.get(kind=Kind.OBSERVATION).text


def test_a_wake_up_with_no_alert_address_claims_no_delivery(yard, model):
    wakeups.add("in 10 minutes", "Look at the queue.", "ann")
    yard.clock.advance(minutes=11)
    model.script = ["The queue is empty."]
    service.run_agent()
    assert "came, and its message holds the model's reply. No alert channel is set" in notes()
    assert "Your reply goes to" not in Message.objects.get(kind=Kind.OBSERVATION).text


def test_an_instance_that_has_gone_is_diagnosed_in_the_past(yard, as_viewer):
    instance = yard.rent().instance
    yard.world.force(instance.instance_id, State.PULLING)
    yard.wait(1)
    operations.act_on(instance, StepKind.DESTROY, ANN, "Too slow.")
    yard.wait(10)
    instance = Instance.objects.get(phase="gone", status="loading")

    said = diagnosis.request(instance, "ann").messages.first().text
    assert "It has been gone for" in said and "It never became ready." in said
    for text in (said, read(as_viewer, f"/admin/fleet/instance/{instance.pk}/change/")):
        assert "reports it" not in text and "would go on billing" not in text


def test_offers_stand_in_the_order_of_a_figure_that_is_shown(yard, as_viewer):
    yard.world.add_jobs(20_000)
    yard.wait(2, every=1)
    rules.add(rule_input.unsaved("prefer", {"where": "gpus=1"}), ANN)
    offers.refresh(force=True)
    ranked = [offer for offer in offers.ranked() if offer.in_time and not offer.excluded]
    costs = [offer.usd_per_job for offer in ranked]
    shown = [offer.ranked_at_usd for offer in ranked]
    assert costs != sorted(costs) and shown == sorted(shown)
    page = read(as_viewer, "/admin/fleet/offer/")
    assert f"${costs[0]:.4f} ${shown[0]:.4f} ${ranked[0].place_usd:.4f} for its place" in page and "preferred" in page


@pytest.mark.parametrize(
    "terms",
    [
        {"kind": "cap", "instances": 0},
        {"kind": "cap", "usd_per_hour": "0.01"},
        {"kind": "cap", "usd_total": 1, "ends_at": "61m"},
        {"kind": "floor", "instances": 1},
        {"kind": "expect", "jobs": 1},
        {"kind": "avoid", "where": "gpus>0"},
        {"kind": "no_launches", "ends_at": "1h"},
    ],
)
def test_a_rules_effect_names_no_rule_0(yard, terms):
    yard.worker()
    yard.world.add_jobs(1)
    yard.wait(1)
    assert not SLIPS.search(str(do("add_rule", **terms)))


def test_a_drain_of_many_is_told_in_a_few_lines(yard, as_operator):
    yard.set(max_usd_per_hour=50, max_usd_per_day=1000)
    workers = [yard.worker() for _ in range(7)]
    for worker in workers[:3]:
        operations.act_on(worker, StepKind.RELEASE, ANN, "Too slow for its price.")
    lines = command("drain_all", "--sandbox", "--no-wait").splitlines()
    assert len(lines) == 4 and all(str(worker.instance_id) in " ".join(lines) for worker in workers)

    response = as_operator.post("/admin/do/drain_all/", follow=True)
    assert sum(len(str(message)) for message in response.context["messages"]) < 300


def test_an_assistants_token_comes_with_the_address_that_takes_it(two, as_admin, client, settings):  # noqa: F811
    add = "/pools/render/admin/fleetwarden/apitoken/add/"
    page = press(as_admin, add, name="laptop", role="viewer", for_assistant="on")
    assert "http://testserver/mcp" in page and "API's reference" not in page
    link = re.search(r'href="http://testserver([^"]+)"', as_admin.post(add, {"name": "x", "role": "viewer"}).text)
    assert as_admin.get(link[1]).status_code == 200

    settings.PUBLIC_URL = "https://fleet.example.com"
    token = StringIO()
    advice = StringIO()
    call_command("token", "create", "desk", "--assistant", stdout=token, stderr=advice)
    assert len(token.getvalue().split()) == 1 and "https://fleet.example.com/mcp" in advice.getvalue()


@pytest.mark.parametrize("mode", ["observe", "approve", "auto", "paused"])
def test_one_of_everything_is_never_a_plural(yard, as_admin, mode):
    instance = yard.worker()
    yard.set(mode=mode, max_instances=1, max_wait_minutes=5)
    yard.world.add_jobs(2, waited_minutes=300)
    watch()
    service.run_agent(force=True)
    menu = as_admin.get("/admin/").context["menu"]
    urls = [f"/admin/fleet/instance/{instance.pk}/change/", *(entry.url for part in menu.values() for entry in part)]

    said = [command("status"), *Message.objects.values_list("text", flat=True), *(read(as_admin, url) for url in urls)]
    assert [text[slip.start() - 30 : slip.end()] for text in said for slip in SLIPS.finditer(text)] == []


@pytest.mark.parametrize("fault", [ApiFault.VAST_DOWN, ApiFault.DEMAND_DOWN])
def test_a_run_that_cant_see_doesnt_say_that_there_is_nothing_to_do(yard, as_viewer, fault):
    assert service.run_agent().ending == "quiet"
    yard.world.inject(fault)
    yard.wait(20, every=10)
    assert service.run_agent().ending == "blind" and "nothing to do" not in read(as_viewer)


def test_a_profit_says_which_cost_it_leaves_out(two, as_viewer):  # noqa: F811
    two.set(usd_earned_per_job="0.02")
    worker_in(two, "default")
    add_jobs(two, "default", 50)
    two.wait(30, every=15)
    assert "Margin per job" in read(as_viewer) and "leaves out" not in read(as_viewer)

    worker_in(two, "render")
    two.wait(30, every=15)
    cost = status().pools[1].last_day_usd
    for text in (read(as_viewer), read(as_viewer, "/admin/costs/"), command("status")):
        assert f"leaves out ${cost:.2f}" in text


def test_the_conversation_names_the_pool_whose_policy_changed(two):  # noqa: F811
    do("set_policy", pool="render", max_wait_minutes=7)
    assert "by ann, in pool render: max_wait_minutes from" in notes()


def test_a_rollout_and_a_lower_limit_say_what_observe_mode_makes_of_them(yard):
    yard.worker()
    yard.set(mode="observe", image="new:2")
    assert "The mode is observe, so nothing is rented for it" in str(do("start_rollout"))
    assert "nothing is released" in str(do("set_policy", max_usd_per_hour="0.05"))


def test_both_faults_of_a_wake_up_show_at_once(yard, as_operator):
    page = press(as_operator, "/admin/do/add_wake_up/", when="soonish")
    assert "soonish" in page and "Say what the wake-up is about" in page


def test_a_rule_for_all_pools_counts_the_workers_of_all_and_releases_what_it_said(two):  # noqa: F811
    workers = [worker_in(two, name) for name in ("default", "render", "render")]
    assert "excludes 1 instance" in str(do("add_rule", kind="avoid", machine_id=workers[1].machine_id))
    assert "stays at 3 instances" in str(do("add_rule", kind="no_launches", ends_at="1h"))
    assert "fleet has 2 instances" in str(do("add_rule", kind="cap", instances=5, pool="render"))

    said = str(do("add_rule", kind="cap", instances=1))
    two.wait(1)
    assert "The fleet has 3 instances" in said and "would release 2," in said
    assert Action.objects.filter(kind=StepKind.RELEASE).count() == 2


@pytest.mark.parametrize(
    ("mode", "terms", "caveat"),
    [
        ("observe", {"kind": "floor", "instances": 3}, "The mode is observe, so nothing is rented for it"),
        ("paused", {"kind": "expect", "jobs": 900}, "The mode is paused, so nothing is rented for it"),
        ("approve", {"kind": "floor", "instances": 3}, "each launch waits for a click"),
        ("observe", {"kind": "cap", "instances": 0}, "In observe mode it only raises an alert"),
    ],
)
def test_a_rules_effect_says_what_the_mode_makes_of_it(yard, mode, terms, caveat):
    yard.worker()
    yard.set(mode=mode)
    assert caveat in str(do("add_rule", **terms))
