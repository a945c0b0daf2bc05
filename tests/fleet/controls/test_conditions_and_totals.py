"""Rules with a condition on an offer, preferences, and caps on a total."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from io import StringIO

import pytest
from django.core.management import call_command

from fleet import clock, store
from fleet.account import offers
from fleet.backtest.engine import Engine
from fleet.controls import operations, rule_input, rules
from fleet.core.money import totals
from fleet.core.planner import ranking
from fleet.core.rules import hosts
from fleet.core.values import spend
from fleet.core.values.conditions import Condition
from fleet.core.values.market import Charge
from fleet.core.values.policy import PolicyValues, RuleKind, RuleTerms
from fleet.core.values.steps import ActorKind, StepKind
from fleet.errors import FleetError
from fleet.ledger.actors import Actor
from fleet.models import Instance, Rule
from fleet.reports import query
from fleet.reports.tables import TABLES
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.world import World
from tests.fixtures.fleet import ANN, Yard

START = datetime(2026, 3, 2, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


def add(kind, actor=ANN, **terms):
    return rules.add(rule_input.unsaved(kind, terms), actor)


def launched(engine):
    return [step.quote for _, step in engine.sent if step.kind is StepKind.LAUNCH]


@pytest.mark.parametrize(
    ("kind", "where", "allowed"),
    [
        ("avoid", "usd_per_gpu_hour>$0,30", lambda q: q.price.per_hour / q.host.num_gpus <= 0.3),
        (
            "only",
            "vram_gb ≥ 30 GB and reliability>97%",
            lambda q: q.host.gpu_ram_gb >= 30 and q.host.reliability > 0.97,
        ),
        ("only", "num_gpus>1", lambda q: q.host.num_gpus > 1),
        ("avoid", "gpu=3090, usd_per_hour<1", lambda q: q.host.gpu_name != "RTX 3090" or q.price.per_hour >= 1),
        (
            "only",
            "gpu~A5000, country not in (US, CA)",
            lambda q: "A5000" in q.host.gpu_name and q.host.country not in ("US", "CA"),
        ),
    ],
)
def test_the_planner_rents_only_what_a_condition_allows(yard, kind, where, allowed):
    rule = add(kind, where=where)
    assert where in str(rule) and "A job on the best one should cost" in rule.effect
    yard.world.add_jobs(400, waited_minutes=30)
    yard.wait(1)
    yard.run_planner()
    rented = [each.worker.quote for each in Instance.objects.all()]
    assert rented and all(map(allowed, rented))


@pytest.mark.parametrize("where", ["usd_per_gpu_hour>0.25", "ram_gb>=256, cores<64", "verified=yes, jobs_per_hour>60"])
def test_a_rule_and_a_query_mean_the_same_offers(yard, where):
    asked = {row["offer"] for row in query.run(TABLES["offers"], where=where, limit=999).rows}
    before = store.load()
    rule = rule_input.unsaved("avoid", {"where": where})
    rules.complete(rule)
    assert asked and asked == {q.id for q in before.quotes if hosts.rules_out(before, rule.confirmed_terms(), q)}


def test_the_guard_refuses_an_offer_that_a_condition_rules_out(yard):
    offer = yard.best_offer()
    rule = add("avoid", where=f"usd_per_hour>{offer.price.per_hour - 0.01:.2f}")
    action = operations.rent(offer.id, ANN, "")
    assert action.status == "refused" and f"rule {rule.id}" in action.outcome


def test_the_search_applies_what_it_can_before_it_takes_the_cheapest(yard):
    add("avoid", where="gpus<2")
    add("only", where="vram_gb>24, usd_per_hour>0.5, compute_capability>=8.9")
    offers.refresh(force=True)
    found = store.load().quotes
    assert found and all(q.host.num_gpus >= 2 and q.host.gpu_ram_gb > 24 and q.price.per_hour > 0.5 for q in found)


@pytest.mark.parametrize(("kind", "is_bid"), [("avoid", False), ("only", True)])
def test_a_rule_on_the_rental_picks_the_form_that_it_allows(yard, kind, is_bid):
    yard.set(use_bids=True)
    add(kind, where="rental=bid")
    offers.refresh(force=True)
    assert {each.quote.price.is_bid for each in offers.ranked() if not each.excluded} == {is_bid}


@pytest.mark.parametrize(
    ("kind", "terms", "cause"),
    [
        ("avoid", {"where": "colour=red"}, "There is no column colour. The columns are offer"),
        ("avoid", {"where": "expensive"}, "as conditions like"),
        ("avoid", {"where": "gpus>1 or cores>8"}, "All conditions must hold"),
        ("only", {"where": "gpu>4090"}, "isn't a number"),
        ("only", {"where": "gpu="}, "has no value"),
        ("only", {"where": "rental=spot"}, "bid, on-demand"),
        ("only", {"where": "reliability>99"}, "as a share"),
        ("only", {"where": "gpus=1", "country": "NO"}, "exactly one of"),
        ("prefer", {"country": "NO", "existing": "replace"}, "Only an avoid or only rule"),
        ("cap", {"usd_total": "20"}, "needs an end"),
        ("cap", {"usd_total": "20", "ends_at": "7d", "days": "mon"}, "can't repeat"),
        ("cap", {"usd_total": "20", "starts_at": "2026-02-01", "ends_at": "2d"}, "in the past"),
    ],
)
def test_what_cannot_be_enforced_is_refused_with_its_cause(yard, kind, terms, cause):
    with pytest.raises(FleetError, match=cause):
        add(kind, **terms)


def test_a_preference_wins_unless_it_costs_much_more(yard):
    yard.best_offer()
    snapshot = store.load()
    plain = [each for each in ranking.ranked(snapshot, clock.now()) if not each.excluded and each.in_time]

    def first_when_preferring(offer):
        terms = RuleTerms(
            kind=RuleKind.PREFER, starts_at=clock.now(), conditions=(Condition("offer", "=", (offer.quote.id,)),)
        )
        return ranking.ranked(replace(snapshot, rules=(terms,)), clock.now())[0].quote.id

    assert plain[1].usd_per_job < 1.2 * plain[0].usd_per_job and plain[-1].usd_per_job > 1.5 * plain[0].usd_per_job
    assert first_when_preferring(plain[1]) == plain[1].quote.id
    assert first_when_preferring(plain[-1]) == plain[0].quote.id
    assert "other offers win for now" in add("prefer", where=f"offer={plain[-1].quote.id}").effect


def test_a_condition_can_move_running_workers(yard):
    yard.set(min_instances=1)
    old = yard.worker()
    add("avoid", where=f"gpu={old.gpu_name}, gpus>=1", existing="replace")
    yard.wait(1)
    yard.run_planner()
    assert Instance.objects.exclude(pk=old.pk).get().gpu_name != old.gpu_name


@pytest.mark.parametrize(("seed", "usd", "hours", "starts_in"), [(1, 20, 60, 0), (2, 6, 72, 0), (3, 30, 12, 5)])
def test_a_total_is_never_passed_and_lasts(seed, usd, hours, starts_in):
    world = World(seed, START, arrivals=Shape("steady", 900))
    start = START + starts_in * HOUR
    cap = RuleTerms(id=1, kind=RuleKind.CAP, starts_at=start, ends_at=start + hours * HOUR, usd_total=usd)
    engine = Engine(world, PolicyValues(), (cap,))
    billed = []
    for _ in range((starts_in + hours) * 6 + 1):
        engine.tick()
        billed.append(world.books.spent())
        world.advance(world.now + timedelta(minutes=10))
    billed = [total - billed[starts_in * 6] for total in billed[starts_in * 6 :]]
    assert 0.6 * usd < billed[-1] <= usd
    assert billed[len(billed) // 2] < 0.8 * usd
    assert len(launched(engine)) < 40


def test_the_watch_holds_a_total_with_no_planner_and_no_queue(yard):
    workers = [yard.worker() for _ in range(3)]
    before = yard.world.books.spent()
    rule = add("cap", usd_total="$2", ends_at="2d")
    assert "on average for 48 hours" in rule.effect and "would release" in rule.effect
    yard.world.inject(ApiFault.DEMAND_DOWN, times=10_000)
    yard.set(max_blind_minutes=1440)
    yard.wait(8 * 60, every=15)
    assert not Instance.objects.live().exists() and yard.world.books.spent() - before <= 2
    assert f"cap rule {rule.id}" in workers[0].actions.get(kind="release").reason


@pytest.mark.parametrize(("every", "minutes_paid"), [(1, 25), (5, 25), (5, 50)])
def test_a_total_that_cannot_pay_for_the_drain_ends_it_early(make_world, db, clock, every, minutes_paid):
    yard = Yard(make_world(gpu_jobs_per_hour=0.25), clock)
    yard.set(expected_jobs_per_hour=0.25, max_drain_minutes=120)
    workers = [yard.worker() for _ in range(3)]
    yard.world.add_jobs(50)
    yard.wait(12, every=12)  # into the next quarter of an hour, or a share of the downloads would count too
    usd = round(sum(worker.price.per_hour for worker in workers) * minutes_paid / 60, 2)
    before = yard.world.books.spent()
    rule = add("cap", usd_total=usd, ends_at="2d")
    assert "are cut off" in rule.effect
    yard.wait(minutes_paid + 5, every=every)
    assert not Instance.objects.live().exists()
    assert usd / 2 < yard.world.books.spent() - before <= usd
    assert f"cap rule {rule.id}" in workers[0].actions.get(kind="destroy").reason


def test_a_draft_counts_from_its_start_once_it_is_confirmed(yard):
    worker = yard.worker()
    yard.wait(30, every=15)
    before = yard.world.books.spent()
    draft = add("cap", Actor(kind=ActorKind.MODEL), usd_total=50, ends_at="3d")
    yard.wait(120, every=30)
    rules.confirm(draft.id, ANN)
    yard.wait(60, every=30)
    (total,) = totals.caps(store.load(), clock.now())
    assert total.spent == pytest.approx(yard.world.books.spent() - before, abs=worker.price.per_hour / 10)


def test_a_total_outlives_the_day_the_month_and_a_restore():
    cap = RuleTerms(id=1, kind=RuleKind.CAP, starts_at=START, ends_at=START + 2000 * HOUR, usd_total=100)
    counted = spend.with_spent(spend.counting(spend.Spend(), [cap], START), 8, START - HOUR, START + HOUR)
    later = START + 1000 * HOUR
    assert spend.spent_under(spend.counting(counted, [], later), cap, later) == 4
    missed = [Charge(instance_id=1, label="", start=later - HOUR, end=later, usd=3)]
    assert spend.spent_under(spend.with_charges(counted, missed, missed, later), cap, later) == pytest.approx(7)


def test_the_form_the_command_and_the_api_take_the_new_terms(yard, as_operator, api):
    as_operator.post("/admin/fleet/rule/add/", {"terms": "prefer where", "value": "gpus>=2"})
    call_command("rule", "add", "only", "where=vram_gb>=16, cuda=13,13.1", stdout=StringIO())
    made = api.post("/rules", {"kind": "cap", "usd_total": 20, "ends_at": "monday"}, 201)
    assert made["usd_total"] == 20
    assert list(map(str, Rule.objects.order_by("id"))) == [
        "Prefer offers where gpus>=2",
        "Rent only where vram_gb>=16, cuda=13,13.1",
        "Stay within $20.00 in all",
    ]
