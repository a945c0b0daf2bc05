"""The log of changes, what is taken back from it, and the one list of what waits for a click."""

from datetime import timedelta

import pytest

from agent.memory import knowledge
from fleet.controls import rule_input, rules
from fleet.core.values.steps import ActorKind
from fleet.errors import FleetError
from fleet.ledger.actors import Actor, person
from fleet.models import Approval, Change, Instance, Machine, Policy, Rule
from fleet.operations import decisions, perform, read
from fleetwarden.access import tokens
from tests.fixtures.fleet import ANN
from tests.fixtures.pages import scrape, text_of

BOB = person("bob")
MODEL = Actor(kind=ActorKind.MODEL)


def do(actor, name, **arguments):
    return perform(read(name, arguments), actor, confirmed=True)


def test_undo_takes_back_the_callers_own_last_change_and_nothing_else(yard):
    do(ANN, "set_policy", max_instances=7)
    do(ANN, "set_policy", max_usd_per_day=90, min_instances=1)
    do(BOB, "set_policy", max_usd_per_hour=9)
    do(ANN, "undo")
    policy = Policy.current()
    assert (policy.max_instances, policy.max_usd_per_day, policy.min_instances, policy.max_usd_per_hour) == (
        7,
        250,
        0,
        9,
    )
    with pytest.raises(FleetError, match="ann has changed it since"):
        do(ANN, "undo")


def test_undo_says_first_what_it_would_take_back(yard, as_admin):
    as_admin.post("/admin/do/set_policy/?max_instances=7")
    assert "max_instances: 30 → 7" in text_of(as_admin.get("/admin/do/undo/")).partition("This takes back")[2]
    as_admin.post("/admin/do/undo/")
    assert Policy.current().max_instances == 30


def test_undo_never_puts_a_stale_value_back(yard):
    do(ANN, "set_policy", max_usd_per_day=90)
    do(BOB, "set_policy", max_usd_per_day=40)
    with pytest.raises(FleetError, match="bob has changed it since"):
        do(ANN, "undo")
    assert Policy.current().max_usd_per_day == 40


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("add_wake_up", {"when": "daily 08:00", "about": "Look."}),
        ("add_note", {"text": "Lisbon."}),
        ("add_rule", {"kind": "cap", "instances": 2}),
    ],
)
def test_undo_spares_what_two_colleagues_asked_for_whoever_was_first(yard, name, arguments):
    do(ANN, "set_policy", max_instances=7)
    for actor in (BOB, ANN):
        do(actor, name, **arguments)
    logged = Change.objects.count()
    for actor, why in ((ANN, "can't be taken back"), (BOB, "ann has changed it since")):
        with pytest.raises(FleetError, match=why):
            do(actor, "undo")
    assert Change.objects.count() == logged and Policy.current().max_instances == 7


def test_undo_does_only_what_its_page_showed(yard, as_admin):
    as_admin.post("/admin/do/set_policy/?max_instances=7")
    shown = as_admin.get("/admin/do/undo/").context["form"]["shown"].value()
    as_admin.post("/admin/do/pause/")
    assert "Nothing was done." in text_of(as_admin.post("/admin/do/undo/", {"shown": shown}, follow=True))
    assert (Policy.current().mode, Policy.current().max_instances) == ("paused", 7)


def test_a_dry_run_of_undo_promises_only_what_it_can_do(yard, api):
    api.post("/pause")
    assert "needs the admin role" in api.post("/operations/undo?dry_run=true", status=409)["error"]
    api.post("/operations/reset_conversation")
    assert "can't be taken back" in api.post("/operations/undo?dry_run=true", status=409)["error"]


def test_no_card_offers_undo(yard):
    with pytest.raises(FleetError, match="can't be proposed"):
        decisions.propose(read("undo", {}), MODEL)


def test_undoing_go_back_starts_no_rollout(yard):
    yard.worker()
    yard.world.add_jobs(50)
    yard.wait(10)
    do(BOB, "switch_image", image="prover:2")
    do(ANN, "go_back")
    assert set(Change.objects.filter(author="ann", subject="rollout").values_list("operation", flat=True)) == {
        "go_back"
    }
    with pytest.raises(FleetError, match="can't be taken back"):
        do(ANN, "undo")


def test_undoing_the_end_of_a_draft_never_confirms_it(yard):
    draft = rules.add(Rule(kind="floor", instances=2), MODEL)
    do(ANN, "end_rule", rule_id=draft.id)
    with pytest.raises(FleetError, match="can't be taken back"):
        do(ANN, "undo")
    assert not Rule.objects.filter(status="active").exists()


def test_undo_needs_the_role_of_the_inverse(yard, api):
    api.post("/pause")
    assert "needs the admin role" in api.post("/operations/undo", status=409)["error"]


def test_an_ended_rule_and_an_edited_note_come_back(yard):
    rule = do(BOB, "add_rule", kind="cap", usd_per_hour="2.5", days="mon-fri", hours="22:00-06:00", ends_at="3d").row
    do(ANN, "end_rule", rule_id=rule.id)
    do(ANN, "undo")
    again = Rule.objects.get(status="active")
    assert (str(again), again.ends_at) == (str(rule), rule.ends_at)

    note = do(BOB, "add_note", text="Lisbon.").row
    do(ANN, "edit_note", note_id=note.id, text="Porto.", pinned=True)
    do(ANN, "undo")
    assert (knowledge.find(note.id).text, knowledge.find(note.id).pinned) == ("Lisbon.", False)


def test_the_log_has_what_nobody_clicked_and_never_a_secret(yard, api):
    do(ANN, "add_rule", kind="no_launches", ends_at="5m")
    do(ANN, "set_policy", environment="PASSWORD=hunter2-hunter2")
    tokens.create("deploys", "viewer", "ann")
    yard.wait(10)
    yard.world.add_jobs(300, waited_minutes=30)
    yard.wait(1)
    yard.run_planner()

    logged = api.items("/changes")
    seen = {(each["operation"], each["actor"], each["via"]) for each in logged}
    assert {
        ("end_rule", "watch", "automatic"),
        ("rent", "planner", "automatic"),
        ("create_token", "person", "python"),
    } <= seen
    assert "hunter2" not in str(logged) + str(list(Change.objects.values()))


def stop_for_two_hours(yard):
    card = decisions.propose(read("drain_all", {}), MODEL, until=yard.clock.now() + timedelta(hours=2))
    assert card.role == "admin"  # resuming needs it
    decisions.accept(card.id, ANN)


def test_a_timed_change_is_taken_back_by_the_watch(yard):
    yard.worker()
    stop_for_two_hours(yard)
    yard.wait(115, every=23)
    assert Policy.current().mode == "paused" and not Instance.objects.live().exists()
    yard.wait(10)
    assert Policy.current().mode == "auto" and "not_taken_back" not in yard.alerts()


@pytest.mark.parametrize("later", [("pause", {}), ("drain_all", {}), ("set_mode", {"mode": "observe"})])
def test_a_later_change_of_the_same_thing_cancels_the_inverse(yard, later):
    stop_for_two_hours(yard)
    do(BOB, later[0], **later[1])
    yard.wait(130, every=65)
    assert Policy.current().mode != "auto"


def for_minutes(yard, minutes, name, **arguments):
    card = decisions.propose(read(name, arguments), MODEL, until=yard.clock.now() + timedelta(minutes=minutes))
    decisions.accept(card.id, ANN)


def test_a_timed_change_on_top_of_another_goes_back_to_the_lasting_value(yard):
    for minutes, usd in ((5, 500), (10, 600), (15, 700)):
        for_minutes(yard, minutes, "set_policy", max_usd_per_day=usd)
    yard.wait(12, every=6)
    assert Policy.current().max_usd_per_day == 700
    yard.wait(6, every=6)
    assert Policy.current().max_usd_per_day == 250


def test_a_timed_mode_that_is_extended_still_ends(yard):
    yard.set(mode="approve")
    for minutes in (5, 10):
        for_minutes(yard, minutes, "set_mode", mode="auto")
    yard.wait(6, every=6)
    assert Policy.current().mode == "auto"
    yard.wait(6, every=6)
    assert Policy.current().mode == "approve"


def test_a_value_that_a_person_set_between_two_timed_changes_lasts(yard):
    for_minutes(yard, 5, "set_policy", max_usd_per_day=500)
    do(BOB, "set_policy", max_usd_per_day=100)
    for_minutes(yard, 5, "set_policy", max_usd_per_day=600)
    yard.wait(6, every=6)
    assert Policy.current().max_usd_per_day == 100


def test_a_slip_that_was_undone_leaves_a_timed_change_timed(yard):
    for_minutes(yard, 5, "set_policy", max_usd_per_day=500)
    do(BOB, "set_policy", max_usd_per_day=400)
    do(BOB, "undo")
    assert Policy.current().max_usd_per_day == 500
    yard.wait(6, every=6)
    assert Policy.current().max_usd_per_day == 250


def test_a_later_change_of_one_field_leaves_the_others_timed(yard):
    for_minutes(yard, 5, "set_policy", max_usd_per_day=500, max_instances=40)
    do(BOB, "set_policy", max_instances=35)
    yard.wait(6, every=6)
    assert (Policy.current().max_usd_per_day, Policy.current().max_instances) == (250, 35)


def test_every_kind_waits_in_one_list_with_one_count(yard, api, as_operator):
    yard.set(max_launches_per_run=1)
    yard.proposals()
    rules.add(Rule(kind="cap", instances=9), MODEL)
    rules.end(rules.add(Rule(kind="cap", instances=8), ANN).id, MODEL, "Stale.")
    knowledge.propose(knowledge.add("Lisbon.", "ann"), text="Porto.")
    decisions.propose(read("ban", {"machine_id": 5}), MODEL)

    waiting = api.items("/approvals")
    assert sorted(each["kind"] for each in waiting) == sorted(Approval.Kind.values)
    assert api.get("/status")["approvals_waiting"] == 5
    assert sum(value for name, value in scrape(api).items() if name.startswith("waiting_approvals")) == 5
    assert "5 waiting for a click" in text_of(as_operator.get("/conversation/"))
    assert "2 more wait for a click" in text_of(as_operator.get("/admin/"))
    assert text_of(as_operator.get("/admin/fleet/approval/")).count("Accept Reject") == 5

    for each in waiting:
        assert api.post(f"/approvals/{each['id']}/accept")["status"] == "accepted"
        api.post(f"/approvals/{each['id']}/accept", status=409)
        api.post(f"/approvals/{each['id']}/reject", status=409)
    assert Change.objects.exclude(approval=None).count() == 5


def test_one_that_has_expired_never_answers_200(yard, program_as):
    admin = program_as("admin")
    stale = decisions.propose(read("set_policy", {"max_instances": 5}), MODEL)
    old = decisions.propose(read("pause", {}), MODEL)
    yard.set(max_instances=6)
    assert "changed max_instances to 6" in admin.post(f"/policy/proposals/{stale.id}/accept", status=409)["error"]
    yard.clock.advance(hours=25)
    assert "expired" in admin.post(f"/approvals/{old.id}/accept", status=409)["error"]
    assert (Policy.current().max_instances, Policy.current().mode) == (6, "auto")


def test_undo_doesnt_make_a_lifted_ban_last_for_good(yard):
    Machine.objects.create(id=7, ban_reason="It failed twice.", banned_until=yard.clock.now() + timedelta(days=1))
    do(ANN, "unban", machine_id=7)
    with pytest.raises(FleetError, match="can't be"):
        do(ANN, "undo")
    assert not Machine.objects.banned(yard.clock.now()).exists()


def test_one_undo_takes_back_all_cards_that_were_accepted_together(yard):
    values = ({"max_instances": 7}, {"max_usd_per_day": 90})
    decisions.accept_all([decisions.propose(read("set_policy", each), MODEL).id for each in values], ANN)
    do(ANN, "undo")
    assert (Policy.current().max_instances, Policy.current().max_usd_per_day) == (30, 250)


@pytest.mark.parametrize(
    ("kind", "terms"), [("avoid", {"where": "usd_per_gpu_hour>0.9"}), ("cap", {"usd_total": "20", "ends_at": "2d"})]
)
def test_a_rule_that_is_lifted_for_a_while_comes_back(yard, kind, terms):
    rule = rules.add(rule_input.unsaved(kind, terms), ANN)
    for_minutes(yard, 30, "end_rule", rule_id=rule.id)
    yard.wait(20, every=20)
    assert not Rule.objects.standing(yard.clock.now())
    yard.wait(20, every=20)
    assert list(map(str, Rule.objects.standing(yard.clock.now()))) == [str(rule)]


def test_no_card_promises_to_bring_back_a_released_instance(yard):
    release = read("release", {"instance": str(yard.worker().instance_id)})
    with pytest.raises(FleetError, match="propose stop"):
        decisions.propose(release, MODEL, until=yard.clock.now() + timedelta(hours=2))


def test_a_pool_for_a_while_ends_without_an_alert(yard):
    for_minutes(yard, 5, "add_pool", pool="render")
    yard.wait(6, every=6)
    assert Change.objects.first().operation == "archive_pool" and "not_taken_back" not in yard.alerts()
