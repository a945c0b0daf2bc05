from datetime import UTC, datetime, timedelta
from io import StringIO

import pytest
from django.core.management import call_command

from agent.run.service import run_agent
from fleet import clock, store
from fleet.account import offers
from fleet.controls import operations, rule_input, rules
from fleet.core.rules import schedule
from fleet.core.values.steps import ActorKind, StepKind
from fleet.errors import FleetError
from fleet.ledger.actors import Actor
from fleet.models import Alert, Instance, Policy, Rule
from fleet.sandbox.faults import ApiFault
from tests.fixtures.fleet import ANN


def add(kind, actor=ANN, **terms):
    return rules.add(rule_input.unsaved(kind, terms), actor)


def live(yard, minutes):
    for _ in range(0, minutes, 10):
        yard.wait(10, every=10)
        yard.run_planner()


@pytest.mark.parametrize(
    ("kind", "terms", "words"),
    [
        ("avoid", {"gpu_name": "3090, 4090"}, "Rent nothing with RTX 3090 or RTX 4090"),
        ("only", {"gpu_names": ["rtx4090 and 5090s"]}, "Rent only with RTX 4090 or RTX 5090"),
        ("Only", {"country": "european union; the UK"}, "Rent only in the EU or United Kingdom (GB)"),
        ("avoid", {"country": "Bosnia and Herzegovina"}, "Rent nothing in Bosnia & Herzegovina (BA)"),
        ("avoid", {"machine_ids": "11 #12, 11"}, "Rent nothing on machine 11 or 12"),
        ("cap", {"usd_per_day": "$120,50"}, "Stay within $120.50 in any 24 hours"),
        (
            "cap",
            {"instances": "2", "days": "Weekends", "zone": "oslo"},
            "Stay within 2 instances (Sat, Sun, Europe/Oslo time)",
        ),
        (
            "floor",
            {"instances": "1", "hours": "9am to 5:30pm"},
            "Keep ready at least 1 instance (every day, 09:00-17:30, UTC time)",
        ),
    ],
)
def test_terms_are_read_as_people_type_them(yard, kind, terms, words):
    assert str(add(kind, **terms)) == words


@pytest.mark.parametrize(
    ("kind", "terms", "cause"),
    [
        ("only", {"gpu_name": "RTX 4900"}, "Did you mean RTX 4090"),
        ("avoid", {"country": "Polland"}, r"Did you mean Poland \(PL\)"),
        ("avoid", {"host_id": "twelve"}, "twelve is not an id"),
        ("keep", {"vast_id": 5, "ends_at": "1h"}, "No instance 5 is rented here"),
        ("no_launches", {}, "needs an end"),
        ("cap", {"instances": 2, "hours": "25:00-06:00"}, "not a time of day"),
        ("cap", {"instances": 2, "days": "mon-fry"}, "'fry' is not a day"),
        ("cap", {"instances": 2, "existing": "replace"}, "Only an avoid or only rule"),
        ("cap", {"instanses": 2}, "Did you mean instances"),
        ("expect", {"jobs": 10, "starts_at": "01/02/2026"}, "is not a time"),
    ],
)
def test_terms_that_would_match_nothing_are_refused_with_the_cause(yard, kind, terms, cause):
    with pytest.raises(FleetError, match=cause):
        add(kind, **terms)
    assert not Rule.objects.exists()


def test_an_id_that_was_never_seen_is_questioned_and_an_instances_id_is_refused(yard):
    assert "Is that the right id?" in add("avoid", machine_id=1).effect
    instance = yard.worker()
    with pytest.raises(FleetError, match=f"Did you mean its machine {instance.machine_id}"):
        add("avoid", machine_id=instance.instance_id)


@pytest.mark.parametrize("typed", ["4090", "rtx 4090", "RTX4090", "NVIDIA GeForce RTX_4090"])
def test_policys_gpu_names_find_offers_however_they_are_typed(yard, typed):
    yard.set(gpu_names=typed)
    assert yard.best_offer().host.gpu_name == "RTX 4090" and Policy.current().gpu_names == typed


def test_a_gpu_name_that_vast_ai_does_not_know_is_not_saved_in_policy(yard):
    with pytest.raises(FleetError, match="Did you mean RTX 4090"):
        yard.set(gpu_names="5090, RTX 409")


@pytest.mark.parametrize(("night", "hours"), [("2026-03-28", 7), ("2026-10-24", 9), ("2026-06-06", 8)])
def test_a_repeating_rule_goes_by_the_wall_clock_when_that_is_changed(night, hours):
    noon = datetime.fromisoformat(f"{night}T12:00Z")
    rule = Rule(kind="cap", instances=2, days=["sat"], hours="22:00-06:00", zone="Europe/Oslo", starts_at=noon)
    (period,) = schedule.expanded([rule.terms], noon, noon)
    assert period.ends_at - period.starts_at == timedelta(hours=hours)
    assert [rule.local(at)[11:16] for at in (period.starts_at, period.ends_at)] == ["22:00", "06:00"]


def test_whole_days_in_a_row_are_one_period_which_ends_with_the_rule():
    friday, end = datetime(2026, 3, 6, 12, tzinfo=UTC), datetime(2026, 3, 8, 15, tzinfo=UTC)
    rule = Rule(kind="cap", instances=2, days=["sat", "sun"], starts_at=friday, ends_at=end)
    periods = schedule.expanded([rule.terms], friday, friday + timedelta(days=30))
    assert [(each.starts_at, each.ends_at) for each in periods] == [(datetime(2026, 3, 7, tzinfo=UTC), end)]


def test_a_rule_for_later_says_when_it_starts(yard):
    assert rules.state(add("cap", instances=2, starts_at="7d")) == "starts at 2026-03-09 12:00 UTC"
    assert rules.state(add("cap", instances=3)) == "is in force"


def test_rules_apply_before_the_cheapest_offers_are_taken(yard, monkeypatch):
    monkeypatch.setattr("fleet.core.planner.ranking.DEEPEST_ROWS", 3)
    offers.refresh()
    cheapest = {quote.host.country for quote in store.load().quotes}
    assert "A new search found" in add("avoid", countries=list(cheapest)).effect
    yard.world.add_jobs(200, waited_minutes=30)
    live(yard, 20)
    rented = set(Instance.objects.values_list("country", flat=True))
    assert rented and not rented & cheapest


def test_rules_that_leave_nothing_say_so_when_written_and_raise_an_alert_later(yard):
    first = add("only", gpu_name="4090")
    assert f"and rule {first.id}, it leaves no offer at all" in add("only", gpu_name="5090").effect
    yard.world.add_jobs(200, waited_minutes=30)
    live(yard, 30)
    assert f"and the rules ({first.id}, " in yard.alerts()["plan_blocked"].text


def test_a_failing_search_is_no_quiet_run_and_its_alert_ends_with_it(yard):
    yard.world.add_jobs(1500)
    yard.world.inject(ApiFault.SEARCH_500)
    live(yard, 30)
    assert run_agent().ending == "blocked" and "The search for offers failed" in yard.alerts()["plan_blocked"].text
    yard.world.clear()
    live(yard, 20)
    assert "plan_blocked" not in yard.alerts() and Instance.objects.exists()


def test_a_cap_and_a_floor_conflict_only_if_they_meet(yard):
    floor = add("floor", instances=5, days="mon-fri", hours="09:00-17:00")
    assert "conflicts" not in add("cap", instances=2, hours="22:00-06:00").effect
    assert f"conflicts with rule {floor.id}" in add("cap", instances=2, days="wed").effect
    assert f"conflicts with rule {floor.id}" in add("cap", usd_per_hour="0.30").effect


def test_a_daily_cap_holds_the_days_spend_under_its_own_name(yard):
    rule = add("cap", usd_per_day=4)
    yard.world.add_jobs(5000)
    live(yard, 240)
    assert 0 < yard.world.spent_usd <= 4
    assert f"cap rule {rule.id}" in operations.rent(yard.best_offer().id, ANN).outcome


def test_a_money_limit_sheds_a_kept_worker_last(yard):
    workers = sorted((yard.worker() for _ in range(3)), key=lambda each: each.price.per_hour)
    add("keep", vast_id=workers[-1].instance_id, ends_at="2d")
    yard.set(max_instances=1)
    yard.wait(10)
    assert list(Instance.objects.live()) == [workers[-1]]
    yard.set(max_usd_per_hour=0.01)
    yard.wait(10)
    assert not Instance.objects.live().exists()


def test_no_launches_holds_a_person_back_too(yard):
    rule = add("no_launches", ends_at="1d")
    assert f"Rule {rule.id} forbids launches" in yard.rent().outcome


def test_many_drafts_open_one_alert(yard):
    for number in range(10):
        add("cap", Actor(kind=ActorKind.MODEL), instances=number + 1)
    yard.wait(1)
    assert "and 7 more" in Alert.objects.get(kind="approval_waiting").text


def test_the_command_adds_a_rule_and_says_its_effect(yard):
    printed = StringIO()
    call_command("rule", "add", "cap", "instances=2", "days=mon-fri", "hours=22:00-06:00", stdout=printed)
    assert "It starts at 2026-03-02 22:00 UTC. The fleet has 0 instances" in printed.getvalue()


def test_a_rollout_gets_its_canary_although_the_work_wants_all_the_room(yard):
    old = [yard.worker(), yard.worker()]
    # A slow GPU model would rightly halt the rollout.
    yard.set(max_instances=4, image="example/prover:2", gpu_names="RTX 3090, RTX 5090")
    yard.world.add_jobs(3000)
    operations.start_rollout()
    live(yard, 240)
    assert not set(old) & set(Instance.objects.live()) and store.load().rollout is None


def test_a_halted_rollout_has_a_way_back_to_the_image_that_worked(yard, client_as):
    yard.world.add_jobs(300)
    yard.set(max_instances=1)
    yard.worker()
    yard.wait(10)
    good = Policy.current().image
    yard.world.bad_images.add("broken:1")
    yard.set(image="broken:1", max_instances=2)
    operations.start_rollout()
    while not store.load().rollout.halted:
        live(yard, 10)
        assert clock.now().day < 3
    admin = client_as("admin")
    assert "/admin/do/go_back/" in admin.get("/admin/").text
    assert "will still use the settings that failed" in admin.post("/admin/do/cancel_rollout/", follow=True).text
    assert good in admin.get("/admin/do/go_back/").text
    admin.post("/admin/do/go_back/")
    assert Policy.current().image == good and "/admin/do/go_back/" not in admin.get("/admin/").text


def test_nothing_is_rented_where_a_rule_is_about_to_replace_it(yard):
    cheapest = yard.best_offer().host.country
    add("avoid", country=cheapest, existing="replace", starts_at="30m")
    assert yard.best_offer().host.country != cheapest


def test_a_batch_holds_the_fleet_only_for_the_allowed_wait(yard):
    for later_end in ({"ends_at": "tomorrow 23:00"}, {"hours": "09:00-17:00"}):
        with pytest.raises(FleetError, match=r"lasts 120 minutes.*add a floor rule"):
            add("expect", jobs=1000, starts_at="tomorrow 09:00", **later_end)
    once = add("expect", jobs=1000, starts_at="tomorrow 09:00")
    assert once.ends_at - once.starts_at == timedelta(hours=2)
    assert add("expect", jobs=1000, days="mon", hours="9:00").hours == "09:00-11:00"


def test_a_keep_starts_now_and_ends_with_its_instance(yard):
    worker = yard.worker()
    with pytest.raises(FleetError, match="starts now"):
        add("keep", vast_id=worker.instance_id, starts_at="3h", ends_at="6h")
    rule = add("keep", vast_id=worker.instance_id, ends_at="6h")
    operations.act_on(worker, StepKind.DESTROY, ANN)
    yard.wait(5)
    assert Rule.objects.get(id=rule.id).status == "ended"
