"""What operators ask for, each through a real run with a scripted model, and what then happens to the fleet."""

import re
from datetime import timedelta

import pytest

from agent.run.service import run_agent
from agent.triggers import feedback
from conversation.models import Kind, Message
from conversation.tokens import estimate
from fleet import clock, store
from fleet.controls import operations, rules
from fleet.ledger import proposals, replacing
from fleet.models import Action, Approval, Instance, Offer, Policy, Rule
from fleet.operations import decisions
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.instance import State
from fleet.text import countries
from tests.agent.memory.test_prompt import preamble_tokens
from tests.agent.scripts import HOLD
from tests.fixtures.fleet import ANN
from tests.fixtures.model import calls


@pytest.fixture
def ask(yard, model):
    """Sends the words, has the model make these calls, and returns their results."""

    def answer(words, *made):
        feedback.send(words, "ann")
        model.script = [calls(*made), "That is done.", HOLD]  # if it is asked about a plan
        results = Message.objects.filter(run_id=run_agent().id, kind=Kind.TOOL_RESULT).order_by("id")
        texts = list(results.exclude(tool_name="hold_plan").values_list("text", flat=True))
        return texts if len(made) > 1 else texts[0]

    return answer


def rule(kind, **terms):
    return "set_rule", {"kind": kind, "reason": "As the operator asked.", **terms}


def query(table, **terms):
    return "query", {"table": table, **terms}


def table(result):
    header, *rows = (line.split("|") for line in result.splitlines() if "|" in line)
    return [dict(zip(header, row, strict=True)) for row in rows]


def live(yard, minutes, every=10):
    """The watch and the planner, with no model."""
    for _ in range(0, minutes, every):
        yard.wait(every, every)
        yard.run_planner()


def confirm_all():
    for draft in Rule.objects.waiting(clock.now()):
        rules.confirm(draft.id, "ann")


def rented():
    return list(Instance.objects.live().managed().exclude(phase="draining").order_by("id"))


def test_why_did_you_rent_that_one_is_answered_after_a_reset(yard, ask):
    yard.world.add_jobs(400)
    live(yard, 10)
    feedback.reset_conversation("ann")
    first = rented()[0]
    one, many = ask(
        "Why did you rent that one? Why so many?",
        query("actions", where=f"instance={first.instance_id}"),
        query("actions", where="kind=launch, status=done", group_by="by"),
    )
    assert table(one)[0]["reason"] == Action.objects.get(instance=first).reason
    assert table(many) == [{"by": "planner", "count": str(len(rented()))}]


def test_what_did_yesterday_cost_and_how_many_jobs_were_late(yard, ask):
    yard.worker()
    yard.set(mode="observe", max_wait_minutes=30)
    yard.world.add_jobs(200)
    yard.clock.advance(minutes=1)
    start = clock.now().date()
    yard.wait(300, every=10)
    while clock.now().date() == start:
        yard.wait(120, every=120)
    result = ask("What did yesterday cost? How many jobs were late?", query("costs", where="day=yesterday"))
    (day,) = table(result)
    booked = sum(float(entry.usd) for entry in Instance.objects.get().costs.filter(day=start))
    assert (day["day"], day["weekday"]) == (str(start), f"{start:%a}") and float(day["usd"]) == round(booked, 2) > 0
    late = sum(jobs for minutes, jobs in yard.world.queue.waits.items() if minutes > 30)
    assert int(day["jobs_late"]) == pytest.approx(late, abs=25) and late > 50


def test_the_cheapest_5090_in_europe_is_found_beyond_the_cached_offers_and_can_be_rented(yard, ask, monkeypatch):
    monkeypatch.setattr("fleet.core.planner.ranking.DEEPEST_ROWS", 5)
    europe = countries.members("Europe")
    wanted = [q for q in yard.world.search(limit=999) if q.host.gpu_name == "RTX 5090" and q.host.country in europe]
    result = ask("What is the cheapest 5090 in Europe?", query("offers", where="gpu=5090, country=Europe", limit=1))
    assert [row["offer"] for row in table(result)] == [str(wanted[0].id)]
    assert f"{len(wanted) - 1} more rows are left out" in result
    assert "done" in ask("Rent it.", ("launch_instance", {"offer_id": wanted[0].id, "reason": "Asked for."}))


def test_what_if_i_halved_the_budget_changes_nothing_and_names_the_limit(yard, ask):
    yard.world.arrivals = Shape("steady", 400)
    yard.set(max_usd_per_day=60)
    live(yard, 180)
    result = ask("What if I halved the budget?", ("what_if", {"policy": "max_usd_per_day=15"}))
    figures = {row["figure"]: (row["as it is"], row["with the change"]) for row in table(result)}
    assert result.startswith("This simulates") and figures["binding limit"][1] == "max_usd_per_day"
    assert float(figures["cost, $"][1]) <= 15.5 < float(figures["cost, $"][0])
    assert int(figures["late jobs"][0]) < 500 and int(figures["late jobs"][1]) > 1000
    assert store.load().policy.max_usd_per_day == 60


def test_could_we_take_more_jobs_tonight_shows_what_announcing_them_buys(yard, ask):
    result = ask("Could we take 3,000 more jobs tonight?", ("what_if", {"jobs": 3000, "jobs_at": "6h", "hours": 12}))
    figures = {row["figure"]: list(row.values())[1:] for row in table(result)}
    assert figures["jobs started"] == ["0", "3000", "3000"] and figures["cost, $"][0] == "0.00"
    assert int(figures["late jobs"][2]) <= int(figures["late jobs"][1]) and not Instance.objects.exists()


def test_are_we_making_money_and_when_does_the_credit_run_out(yard, ask):
    yard.set(usd_earned_per_job=0.05)
    yard.world.set_credit(100)
    yard.worker()
    yard.world.add_jobs(30)
    yard.wait(60, every=10)
    costs, policy = ask("Are we making money? When does the credit run out?", query("costs"), query("policy"))
    assert float(table(costs)[0]["profit_usd"]) == pytest.approx(
        30 * 0.05 - float(Instance.objects.get().spent_usd), abs=0.01
    )
    assert "a profit of" in costs and f"${yard.world.credit():.2f}" in costs
    fields = {row["field"]: row["value"] for row in table(policy)}
    assert fields["max_wait_minutes"] == "120" and "environment" not in fields and "left out" not in policy


def test_only_4090s_and_only_in_the_eu(yard, ask):
    results = ask("Only 4090s. Only hosts in the EU.", rule("only", gpu_names=["4090s"]), rule("only", country="eu"))
    assert "Rent only with RTX 4090" in results[0] and "Rent only in the EU" in results[1]
    confirm_all()
    yard.world.add_jobs(400, waited_minutes=30)
    live(yard, 20)
    assert rented() and {each.gpu_name for each in rented()} == {"RTX 4090"}
    assert {each.country for each in rented()} <= set(countries.members("EU"))


def test_get_out_of_a_country_moves_the_work_new_before_old(yard, ask):
    yard.world.arrivals = Shape("steady", 45)
    old = yard.worker()
    yard.set(min_instances=1)
    result = ask("Get out of there.", rule("avoid", country=countries.names()[old.country], existing="replace"))
    assert f"1 instance that we rent ({old.instance_id})" in result
    live(yard, 20)
    assert rented() == [old]  # moving costs money, and so waits for the click

    confirm_all()
    for _ in range(15):
        live(yard, 10)
        assert any(each.phase == "working" for each in rented())
    assert old not in rented() and old.country not in {each.country for each in rented()}


def test_at_most_two_instances_on_weeknights_goes_by_the_operators_clock(yard, ask):
    yard.set(time_zone="Asia/Tokyo", max_instances=4, mode="observe")
    while (clock.now().weekday(), clock.now().hour) != (0, 11):  # 20:00 in Tokyo
        yard.clock.advance(minutes=60)
    yard.wait(1)
    for _ in range(4):
        yard.worker()
    yard.world.add_jobs(20_000)
    yard.set(mode="auto")
    result = ask("At most two on weeknights", rule("cap", instances=2, days=["mon-fri"], hours="22:00-06:00"))
    assert "(Mon to Fri, 22:00-06:00, Asia/Tokyo time)" in result and "release 2" in result
    confirm_all()
    sizes = {}
    for _ in range(23):
        live(yard, 30, every=30)
        sizes[(clock.now().hour + 9) % 24] = len(rented())
    assert (sizes[20], sizes[22], sizes[5], sizes[7]) == (4, 2, 2, 4) and Rule.objects.count() == 1


def test_be_ready_for_a_batch_starts_it_on_time_and_rents_nothing_sooner_than_it_must(yard, ask):
    at = clock.now() + timedelta(hours=4)
    result = ask("1,000 jobs come later, be ready", rule("expect", jobs=1000, starts_at=at.isoformat()))
    assert "whether or not there is work" in result
    confirm_all()
    live(yard, 120)
    assert not rented()
    live(yard, 120)
    yard.world.add_jobs(1000)
    live(yard, 120)
    assert yard.world.demand().pending < 50


def test_a_batch_that_the_limits_cannot_reach_is_not_accepted_in_silence(yard, ask):
    yard.set(max_usd_per_hour=3)
    result = ask("5,000 jobs come at 09:00 tomorrow", rule("expect", jobs=5000, starts_at="tomorrow 09:00"))
    assert "out of reach" in result and "max_usd_per_hour" in result and "out of reach" in Rule.objects.get().effect


def test_keep_an_instance_holds_it_through_idleness_and_sickness_until_the_end(yard, ask):
    kept, other = yard.worker(), yard.worker()
    result = ask("Keep it, I'm debugging on it", rule("keep", vast_id=kept.instance_id, ends_at="4h"))
    assert "is in force" in result
    live(yard, 90)
    assert rented() == [kept] and other not in rented()
    yard.world.force(kept.instance_id, State.EXITED)
    live(yard, 120)
    assert rented() == [kept] and "keeps it" in yard.alerts()["worker_sick"].text
    live(yard, 50)
    assert not rented()


def test_dont_rent_for_those_jobs_binds_at_once_and_ends_by_itself(yard, ask):
    yard.world.add_jobs(900)
    yard.wait(1)
    ask(
        "Don't rent for those jobs, I'm deleting them",
        rule("no_launches", ends_at="2h"),
        ("apply_plan", {"reason": ""}),
    )
    live(yard, 110)
    assert not Instance.objects.exists()
    live(yard, 20)
    assert rented()


def test_the_model_cannot_string_brief_rules_into_a_long_one(yard, ask):
    results = ask("Stop.", *(rule("no_launches", starts_at=f"{4 * n}h", ends_at=f"{4 * n + 4}h") for n in range(3)))
    assert ["once an operator confirms" in result for result in results] == [False, False, True]


def test_raise_the_daily_limit_waits_for_a_click_and_then_does_it(yard, ask):
    result = ask(
        "Raise the daily limit to $300", ("propose_policy", {"field": "max_usd_per_day", "value": "$300", "reason": ""})
    )
    assert "from 250 to 300" in result and Policy.current().max_usd_per_day == 250
    yard.wait(1)
    assert "max_usd_per_day" in yard.alerts()["approval_waiting"].text
    decisions.accept(Approval.objects.waiting().get().id, ANN)
    assert store.load().policy.max_usd_per_day == 300


@pytest.mark.parametrize("field", ["image", "start_script", "environment", "registry_login", "template_hash"])
def test_the_worker_and_its_secrets_cannot_be_proposed(ask, field):
    assert "can't be proposed" in ask("Do it.", ("propose_policy", {"field": field, "value": "A=1", "reason": ""}))
    assert not Approval.objects.exists()


def needed_worker(yard):
    yard.set(max_instances=1)
    worker = yard.worker()
    yard.world.add_jobs(400)
    yard.wait(5)
    return worker


def replace(instance):
    return "replace_instance", {"instance_id": instance.instance_id, "reason": "It looks stuck."}


def test_a_worker_that_the_work_needs_is_replaced_and_never_taken_back(yard, ask):
    stuck = needed_worker(yard)
    yard.set(max_instances=2)
    release = "release_instance", replace(stuck)[1]
    refused, replaced = ask("It looks stuck; get rid of it", release, replace(stuck))
    assert "The work needs" in refused and re.search(r"Launch .*: done.*Release .*: done", replaced, re.S)
    assert [each.machine_id != stuck.machine_id for each in rented()] == [True]
    yard.run_planner()
    assert stuck not in rented()


def test_a_worker_gets_one_successor_whatever_the_reason_of_a_launch_says(yard):
    stuck = needed_worker(yard)
    yard.set(max_instances=4)
    operations.rent(yard.best_offer().id, ANN, f"It takes over from instance {stuck.instance_id}.")
    assert [action.status for action in replacing.rent_successor(stuck.label, ANN)] == ["done"]
    assert replacing.rent_successor(stuck.label, ANN) == []


def test_with_no_room_the_successor_comes_once_the_old_worker_has_gone(yard, ask):
    stuck = needed_worker(yard)
    assert "No successor was rented now" in ask("Replace it", replace(stuck))
    live(yard, 30)
    assert len(rented()) == 1 and stuck not in rented()


def test_a_worker_stays_if_no_successor_can_be_had(yard, ask):
    stuck = needed_worker(yard)
    rules.add(Rule(kind="no_launches", ends_at=clock.now() + timedelta(hours=1)), ANN)
    assert "no successor can be rented" in ask("Replace it", replace(stuck)) and rented() == [stuck]


def test_in_approve_mode_a_replacement_takes_one_click(yard, ask):
    stuck = needed_worker(yard)
    yard.set(max_instances=2, mode="approve")
    ask("Replace it", replace(stuck))
    proposals.approve(proposals.waiting().get(kind="release").id, "ann")
    assert len(rented()) == 1 and stuck not in rented()


def test_only_a_few_workers_are_replaced_in_a_day(yard, ask):
    workers = [yard.worker() for _ in range(4)]
    results = ask("Replace them all", *map(replace, workers))
    assert ["only 3 workers" in result for result in results] == [False, False, False, True]


def test_undo_takes_back_all_that_the_last_message_led_to(yard, ask):
    idle = yard.worker()
    ask(
        "Several things",
        rule("avoid", country=Offer.objects.first().country),
        ("propose_policy", {"field": "max_instances", "value": 5, "reason": ""}),
        ("release_instance", {"instance_id": idle.instance_id, "reason": "Idle."}),
        ("wake", {"when": "in 2 h", "about": "Look."}),
    )
    assert store.load().rules and not rented()
    result = ask("Undo that", ("undo", {}))
    assert not store.load().rules and "cancelled" in result
    assert rented() == [idle] and "not undone" not in result
    assert not Approval.objects.waiting() and not Rule.objects.waiting(clock.now())


def test_undoing_what_a_person_has_confirmed_takes_another_click(yard, ask):
    ask(
        "Two things", rule("cap", instances=2), ("propose_policy", {"field": "max_instances", "value": 5, "reason": ""})
    )
    confirm_all()
    decisions.accept(Approval.objects.waiting().get().id, ANN)
    ask("Undo that", ("undo", {}))
    assert store.load().rules and Rule.objects.get().ending_reason and Policy.current().max_instances == 5
    assert Approval.objects.waiting().get(operation="set_policy").arguments == {"max_instances": "30"}


def test_nothing_is_undone_unasked(use_tool):
    use_tool("set_rule", kind="avoid", country="NO", reason="No.")
    assert use_tool("undo").failed and store.load().rules


@pytest.mark.parametrize("filler", [0, "", "unknown", None, "0"])
def test_a_model_that_fills_every_argument_is_understood(use_tool, filler):
    numbers = ("machine_id", "host_id", "usd_per_hour", "usd_per_day", "instances", "jobs_per_hour", "jobs", "vast_id")
    texts = dict.fromkeys(("gpu_name", "existing", "starts_at", "ends_at", "days", "hours"), filler)
    unused = dict.fromkeys(numbers, filler) | texts
    use_tool("set_rule", kind="avoid", country="NO", reason="No.", **unused)
    use_tool("set_rule", kind="cap", reason="Two.", **unused | {"instances": 2})
    use_tool("set_rule", kind="cap", reason="None.", **unused | {"instances": 0})
    expected = ["Stay within 0 instances", "Stay within 2 instances", "Rent nothing in Norway (NO)"]
    assert list(map(str, Rule.objects.all())) == expected


def test_of_fifty_rules_the_newest_fit_the_prompt_and_the_rest_and_their_reasons_can_be_queried(yard, model, ask):
    for number in range(50):
        rules.add(Rule(kind="avoid", machine_id=900 + number, reason=f"It ate job {number}."), ANN)
    result = ask("Which rules are there?", query("rules"))
    system = model.requests[-1]["messages"][0]["content"]
    assert "It ate job 49." in result
    assert "machine 949" in system and "more rules are also enforced" in system
    assert preamble_tokens() <= 4500
    assert estimate(result) <= 900 and f"{50 - len(table(result))} more rows are left out" in result


@pytest.mark.parametrize(
    "change",
    [
        {"rule": "cap instances=0"},
        {"rule": {"kind": "no_launches", "ends_at": "9h"}},
        {"policy": '{"max_instances": 0}'},
        {"policy": "max_instances: 0"},
    ],
)
def test_a_what_if_honours_a_rule_or_a_limit_however_it_is_written(yard, ask, change):
    yard.world.add_jobs(300)
    yard.world.set_credit(0.5)
    result = ask("What if?", ("what_if", {"hours": 4, **change}))
    assert "jobs started|300|0" in result and not Rule.objects.exists()


def test_undo_never_reaches_past_the_last_message_unless_the_tool_is_named(yard, ask):
    ask("Don't rent.", rule("no_launches", ends_at="4h"))
    ask("What does it cost?", query("costs"))
    assert "Nothing was undone" in ask("Undo that", ("undo", {})) and store.load().rules
    assert "has ended" in ask("Undo the rule", ("undo", {"tool": "set_rule"})) and not store.load().rules


def test_a_brief_rule_that_a_person_has_ended_comes_back_only_by_a_click(yard, ask):
    ask("Don't rent.", rule("no_launches", ends_at="1h"))
    rules.end(Rule.objects.get().id, ANN)
    assert "once an operator confirms" in ask("Hello.", rule("no_launches", ends_at="1h"))


def test_keeping_an_instance_withdraws_the_card_that_would_release_it(yard, ask):
    idle = yard.worker()
    yard.set(mode="approve")
    ask("Release it.", ("release_instance", replace(idle)[1]))
    card = proposals.waiting().get()
    ask("No, keep it.", rule("keep", vast_id=idle.instance_id, ends_at="1h"))
    assert "now keeps" in proposals.approve(card.id, "ann").outcome and rented() == [idle]


def test_an_approved_replacement_lapses_if_no_successor_can_be_had_by_then(yard, ask):
    stuck = needed_worker(yard)
    yard.set(max_instances=2, mode="approve")
    ask("Replace it", replace(stuck))
    card = proposals.waiting().get(kind="release")
    rules.add(Rule(kind="no_launches", ends_at=clock.now() + timedelta(hours=1)), ANN)
    assert "no successor" in proposals.approve(card.id, "ann").outcome and rented() == [stuck]
