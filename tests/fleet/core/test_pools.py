"""Several pools under one account's limits."""

from dataclasses import replace
from datetime import timedelta

import pytest

from fleet.backtest.engine import Engine, Pools
from fleet.core import guard, planner, pools
from fleet.core.guard import transitions
from fleet.core.money import limits
from fleet.core.planner import sharing
from fleet.core.values.alert_kinds import AlertKind
from fleet.core.values.demand import Demand, QueueWorker
from fleet.core.values.market import Rental, RentalStatus
from fleet.core.values.policy import Mode, PolicyValues, RuleKind, RuleTerms
from fleet.core.values.records import LaunchHealth
from fleet.core.values.snapshot import Reading, own_workers
from fleet.core.values.spend import Spend, with_spent
from fleet.core.values.steps import ActorKind, StepKind
from fleet.core.values.worker import Output, Phase
from fleet.core.watch import shedding, sight
from fleet.core.watch.concerns import concerns
from fleet.core.watch.observe import observe
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.world import World
from tests.conftest import START
from tests.fleet.core.desk import Desk
from tests.fleet.core.scene import launch_of, offer, step_on


class Account:
    def __init__(self, **limits):
        self.limits = limits
        self.desks = {}

    def pool(self, name, workers=0, usd=1.0, *, spent=0.0, pending=0, **policy):
        """What it has spent was spent in the last hour."""
        desk = self.desks[name] = Desk(**self.limits, **policy)
        base = 1000 * len(self.desks)
        desk.offers(*(offer(base + 900 + index, usd) for index in range(10)))
        if workers:
            desk.working(workers, usd)
        own = (
            replace(
                worker,
                label=f"{name}-{number}",
                instance_id=base + number,
                host=replace(worker.host, machine_id=base + number),
            )
            for number, worker in enumerate(desk.snapshot.workers, 1)
        )
        desk.change(
            pool=name,
            label_prefix=f"fw-ours-{name}-".replace("default-", ""),
            workers=tuple(own),
            spend=with_spent(Spend(), spent, START - timedelta(hours=1), START),
            notes=replace(desk.snapshot.notes, watched_at=START),
        )
        desk.read(pending=pending, oldest_pending_seconds=6000 if pending else 0)
        return desk

    def rule(self, kind, **terms):
        rule = RuleTerms(**{"id": 7, "kind": kind, "starts_at": START, **terms})
        for name, desk in self.desks.items():
            if rule.pool in ("", name):
                desk.change(rules=(*desk.snapshot.rules, rule))

    def __getitem__(self, name):
        return next(each for each in pools.joined(desk.snapshot for desk in self.desks.values()) if each.pool == name)

    def watch(self):
        for name, desk in self.desks.items():
            desk.change(notes=sharing.with_want(self[name], START).notes)

    def refusal(self, name, usd=1.0):
        return guard.judge(self[name], launch_of(offer(77, usd)), ActorKind.PERSON, START).refusal

    def cuts(self):
        counts = {name: len(shedding.cuts(self[name], START)) for name in self.desks}
        return {name: count for name, count in counts.items() if count}

    def releases(self):
        self.watch()
        plans = {name: planner.plan(self[name], START) for name in self.desks}
        return [name for name, plan in plans.items() for step in plan.steps if "and no worker" in step.reason]


@pytest.mark.parametrize(
    ("limit", "value"),
    [("max_instances", 3), ("max_usd_per_hour", 3.5), ("max_usd_per_day", 30), ("max_usd_per_month", 90)],
)
def test_the_sum_keeps_each_limit_and_the_refusal_names_who_holds_the_room(limit, value):
    account = Account(**{limit: value})
    account.pool("render", 3)
    account.pool("speech")
    refusal = account.refusal("speech")
    assert limit in refusal and "pool render holds" in refusal and "reserved_share" in refusal
    account.pool("render", 2)
    assert not account.refusal("speech")


def test_a_siblings_traffic_counts():
    account = Account(max_usd_per_hour=2.5)
    render = account.pool("render", 1)
    account.pool("speech")
    assert not account.refusal("speech")
    render.put(transitions.with_tally(render.snapshot.workers[0], traffic_per_hour=0.6))
    assert "pool render holds $1.60/h" in account.refusal("speech")


@pytest.mark.parametrize(("hours", "cuts"), [(3, 1), (None, 0)])
def test_money_is_kept_back_for_the_longest_drain_and_for_a_dead_server(hours, cuts):
    account = Account(max_usd_per_day=100, max_unattended_hours=hours)
    account.pool("render", 1, spent=44, max_drain_minutes=180)
    account.pool("speech", 1, spent=44)
    assert sum(account.cuts().values()) == cuts


def test_only_the_accounts_one_worker_may_run_the_day_down():
    account = Account(max_usd_per_day=100)
    account.pool("render", spent=82)
    account.pool("speech")
    assert not account.refusal("speech")
    account.pool("render", 1, spent=82)
    assert "max_usd_per_day" in account.refusal("speech")


def test_a_pools_cap_meets_its_own_use_and_the_accounts_cap_the_sum():
    account = Account()
    account.pool("render", 3)
    account.pool("speech", 1)
    account.rule(RuleKind.CAP, pool="speech", usd_per_hour=2)
    assert not account.refusal("speech") and not account.refusal("render") and not account.cuts()
    assert "cap rule 7" in account.refusal("speech", 1.5)
    account.rule(RuleKind.CAP, id=8, usd_per_hour=3)
    assert "cap rule 8" in account.refusal("speech")
    assert account.cuts() == {"render": 1}


def test_a_daily_cap_that_starts_later_binds_the_sum_already():
    account = Account()
    account.pool("render", 1, spent=20)
    account.pool("speech", spent=20)
    account.rule(RuleKind.CAP, usd_per_day=50, starts_at=START + timedelta(hours=10))
    assert "cap rule 7" in account.refusal("speech")


@pytest.mark.parametrize(
    ("limit", "value"),
    [("max_instances", 4), ("max_usd_per_hour", 4), ("max_usd_per_day", 40), ("max_usd_per_month", 120)],
)
def test_a_reserve_is_never_lent(limit, value):
    account = Account(**{limit: value})
    account.pool("render", 2, priority=9)
    account.pool("speech", reserved_share=0.5)
    assert "pool speech has" in account.refusal("render") and "in reserve" in account.refusal("render")
    assert not account.refusal("speech")


def test_a_reserve_is_there_although_a_siblings_forecast_reaches_into_it():
    account = Account(max_usd_per_day=100)
    account.pool("render", 10, spent=40)
    account.pool("speech", reserved_share=0.1)
    assert not account.cuts()
    assert not account.refusal("speech")
    assert account.refusal("speech", 2)


def test_a_reserve_never_passes_the_limit_when_others_spent_the_money_before_it_was_set():
    account = Account(max_usd_per_day=100)
    account.pool("render", spent=96)
    account.pool("speech", reserved_share=0.5)
    assert "pool render holds $96.00" in account.refusal("speech")


def test_a_pool_that_has_spent_its_reserve_does_not_hold_it_a_second_time():
    account = Account(max_usd_per_day=100)
    account.pool("render", 1, spent=30)
    account.pool("speech", reserved_share=0.5).change(
        spend=with_spent(Spend(), 45, START - timedelta(hours=23), START, until=START - timedelta(hours=22))
    )
    assert not account.refusal("render") and not account.cuts()


def test_a_new_reserve_is_cleared():
    account = Account(max_instances=4)
    account.pool("render", 4, priority=9)
    account.pool("speech", reserved_share=0.5)
    assert account.cuts() == {"render": 2}


@pytest.mark.parametrize(
    ("speech", "cuts"),
    [
        ({}, {"render": 3, "speech": 1}),
        ({"priority": 1}, {"render": 4}),
        ({"priority": -1}, {"render": 1, "speech": 3}),
        ({"priority": -1, "reserved_share": 0.5}, {"render": 3, "speech": 1}),
    ],
)
@pytest.mark.parametrize("limit", ["max_instances", "max_usd_per_hour"])
def test_the_account_sheds_the_lowest_priority_down_to_its_reserve_and_equals_alike(limit, speech, cuts):
    account = Account(**{limit: 4})
    account.pool("render", 5)
    account.pool("speech", 3, **speech)
    assert account.cuts() == cuts


def test_what_a_pool_sheds_for_its_own_cap_spares_the_others():
    account = Account(max_instances=4)
    account.pool("render", 3, priority=1)
    account.pool("speech", 3)
    account.rule(RuleKind.CAP, pool="render", instances=1)
    assert account.cuts() == {"render": 2}


def test_the_excess_over_an_accounts_total_is_shed_once_and_by_priority():
    account = Account(max_usd_per_hour=99, max_usd_per_day=9999)
    account.pool("render", 12)
    account.pool("speech", 4, priority=1)
    account.rule(RuleKind.CAP, usd_total=75, ends_at=START + timedelta(hours=100))
    assert account.cuts() == {"render": 12}


def test_a_kept_worker_goes_last_whatever_its_pools_priority():
    account = Account(max_instances=1)
    account.pool("render", 1, priority=1)
    speech = account.pool("speech", 1)
    account.rule(RuleKind.KEEP, vast_id=speech.snapshot.workers[0].instance_id)
    assert account.cuts() == {"render": 1}


def test_after_a_cut_for_the_day_no_pool_rents_straight_back():
    account = Account(max_usd_per_day=100)
    render = account.pool("render", 4, spent=40)
    account.pool("speech", 4, spent=30)
    assert account.cuts()
    notes = shedding.with_cutbacks(account["render"], START).notes
    render.change(workers=render.snapshot.workers[:1])
    account.pool("speech", spent=30)
    assert not account.refusal("speech")
    render.change(notes=notes)
    assert "max_usd_per_day" in account.refusal("speech")


def test_a_job_outlasts_its_drain_only_while_the_account_has_room():
    account = Account(max_instances=2)
    render = account.pool("render", 1)
    worker = transitions.released(replace(render.snapshot.workers[0], running=1), START - timedelta(minutes=31))
    render.put(transitions.with_tally(worker, may_finish=True, output=Output(cordoned=True)))
    account.pool("speech", 1)
    assert shedding.overtime(account["render"], START) == {"render-1": ""}
    account.pool("speech", 2)
    assert "max_instances" in shedding.overtime(account["render"], START)["render-1"]


def test_free_room_is_held_for_a_higher_priority_that_needs_more_than_is_free():
    account = Account(max_usd_per_hour=3)
    account.pool("render", 4, usd=0.5)
    account.pool("speech", usd=1.5, pending=500, priority=1)
    assert not account.refusal("render", 0.5)
    account.watch()
    assert "Pool speech needs workers and comes first" in account.refusal("render", 0.5)


@pytest.mark.parametrize("hindrance", ["no_launches", "cap", "no offer", "too dear", "paused", "broken image"])
def test_a_pool_that_could_not_use_the_room_takes_none(hindrance):
    account = Account(max_instances=3, max_usd_per_hour=1.5, mode=Mode.PAUSED if hindrance == "paused" else Mode.AUTO)
    account.pool("render", 3, usd=0.5, pending=500)
    speech = account.pool("speech", usd=1.9 if hindrance == "too dear" else 0.5, pending=500)
    if hindrance == "no offer":
        speech.offers()
    if hindrance == "broken image":
        speech.change(health=LaunchHealth(halted_at=START - timedelta(days=1), next_probe_at=START))
    if hindrance in ("no_launches", "cap"):
        account.rule(RuleKind(hindrance), pool="speech", instances=0)
    assert not account.releases()
    assert speech.snapshot.notes.want is None


@pytest.mark.parametrize(
    ("render", "givers"),
    [
        ({}, ["render"]),
        ({"priority": -1}, ["render"]),
        ({"priority": 1}, []),
        ({"reserved_share": 0.75}, []),
        ({"min_instances": 3}, []),
    ],
)
def test_a_pool_with_due_work_and_no_worker_gets_room_from_one_that_has_several(render, givers):
    account = Account(max_instances=4)
    account.pool("render", 3, pending=500, **render)
    account.pool("index", 1, pending=500)
    account.pool("speech", pending=500)
    assert account.releases() == givers


def test_room_is_given_once_and_is_not_taken_back():
    account = Account(max_usd_per_hour=2.5)
    render = account.pool("render", 5, usd=0.5, pending=5000)
    account.pool("speech", usd=1.0, pending=500)
    assert account.releases() == ["render", "render"]
    plan = planner.plan(account["render"], START)
    assert "Pool speech" in planner.overdue(account["render"], plan, START)
    for step in plan.steps:
        render.snapshot = transitions.with_step(render.snapshot, step, START)
    account.watch()
    assert not planner.plan(account["render"], START).steps


def test_plans_are_made_by_priority_and_each_sees_the_launches_before_it():
    account = Account(max_instances=4)
    account.pool("index", 1, pending=500)
    account.pool("render", pending=500)
    account.pool("speech", 1, pending=500, priority=1, max_launches_per_run=1)
    order = pools.in_planning_order(account[name] for name in account.desks)
    steps = []
    for snapshot in order:
        plan = planner.plan(pools.with_drafted(snapshot, steps), START)
        steps += [replace(step, pool=snapshot.pool) for step in plan.steps]
    assert [snapshot.pool for snapshot in order] == ["speech", "render", "index"]
    assert [step.pool for step in steps] == ["speech", "render"]
    assert steps[0].key != steps[1].key


def test_no_pool_acts_on_anothers_worker_or_rents_its_gpus():
    account = Account()
    render = account.pool("render", 1)
    account.pool("speech")
    destroy = step_on(StepKind.DESTROY, "render-1")
    assert "belongs to pool render" in guard.judge(account["speech"], destroy, ActorKind.PERSON, START).refusal
    launch = launch_of(offer(render.snapshot.workers[0].host.machine_id))
    assert "shares GPUs" in guard.judge(account["speech"], launch, ActorKind.PERSON, START).refusal


def test_launches_in_doubt_are_counted_over_all_pools():
    account = Account()
    render = account.pool("render", 3)
    account.pool("speech")
    for worker in render.snapshot.workers:
        render.put(worker, instance_id=None, phase=Phase.REQUESTED)
    assert "3 launches may or may not" in account.refusal("speech")


def test_each_rental_that_nobody_knows_goes_to_one_pool():
    account = Account()
    for name in ("default", "render", "render-hd"):
        account.pool(name)
    labels = ["fw-ours-1", "fw-ours-render-2", "fw-ours-render-hd-3", "fw-ours-unheard-4", "fw-theirs-render-5"]
    rentals = tuple(
        Rental(id=index, label=label, status=RentalStatus.RUNNING, host=offer().host, price=offer().price)
        for index, label in enumerate(labels, 1)
    )
    reading = Reading(started_at=START, rentals=rentals, demand=None)
    found = {name: observe(account[name], reading, START).snapshot.workers for name in account.desks}
    ids = {name: [worker.instance_id for worker in workers] for name, workers in found.items()}
    assert ids == {"default": [1, 4], "render": [2], "render-hd": [3]}


def test_the_accounts_concerns_are_raised_once_and_count_every_pool():
    account = Account(max_usd_per_hour=3)
    account.pool("default", 2).change(credit=80.0)
    account.pool("render", 2, pending=500).change(credit=80.0)
    assert limits.runway_hours(account["render"], START) == 20
    raised = [(each.kind, each.pool) for name in account.desks for each in concerns(account[name], START)]
    assert raised.count((AlertKind.CREDIT_LOW, "")) == raised.count((AlertKind.BUDGET_REACHED, "")) == 1


@pytest.mark.parametrize("limit", [{"max_instances": 3}, {"max_usd_per_hour": 1}, {"max_usd_per_day": 24}], ids=str)
def test_a_latecomer_is_served_although_an_equal_has_work_for_the_whole_budget(limit):
    world = World(1, START, conditions=Conditions(bad_share=0, patience_hours=6))
    world.add_pool("render", Shape("steady", 2000))
    account = Pools(Engine(world, PolicyValues(**limit), pool=name) for name in ("render", "speech"))
    for minutes in range(0, 38 * 60, 10):
        world.advance(START + timedelta(minutes=minutes))
        if minutes == 30 * 60:
            world.add_jobs(20, pool="speech")
        account.tick()
    assert world.queue_of("speech").completed == 20
    assert world.books.on_time_share(180, "speech") == 1
    assert world.books.spent(world.now - timedelta(days=1)) <= limit.get("max_usd_per_day", 250)


@pytest.mark.parametrize(("first", "cuts"), [("speech", {"render": 5}), ("render", {"render": 3, "speech": 2})])
def test_only_the_excess_is_shed_for_the_accounts_total_and_by_priority(first, cuts):
    account = Account()
    account.pool("render", 6, priority=int(first == "render"), spent=4)
    account.pool("speech", 2, priority=int(first == "speech"), spent=2)
    account.rule(RuleKind.CAP, usd_total=60, starts_at=START - timedelta(hours=1), ends_at=START + timedelta(hours=11))
    assert not account.cuts()

    account.pool("render", 6, priority=int(first == "render"), spent=12)
    account.desks["render"].change(rules=account["speech"].rules)
    assert account.cuts() == cuts
    assert "$14.00 of $60.00 is spent" in account.refusal("speech")


def test_a_pools_total_counts_and_cuts_only_that_pool():
    account = Account()
    account.pool("render", 2, spent=5)
    account.pool("speech", 2, spent=50)
    period = {"starts_at": START - timedelta(hours=1), "ends_at": START + timedelta(hours=11)}
    account.rule(RuleKind.CAP, pool="render", usd_total=5, **period)
    assert account.cuts() == {"render": 2}
    assert "$5.00 of $5.00" in account.refusal("render") and not account.refusal("speech")


@pytest.mark.parametrize(("viewer", "other"), [("default", "render"), ("render", "default"), ("render", "speech")])
def test_on_one_cluster_another_pools_workers_are_neither_the_operators_nor_dead(viewer, other):
    account = Account()
    for name in ("default", "render", "speech"):
        account.pool(name, 2)
    desk = account.desks[other]
    prefix = desk.snapshot.label_prefix
    names = (f"{prefix}0000000a", "adopted-rig")
    desk.change(workers=tuple(replace(w, name=name) for w, name in zip(desk.snapshot.workers, names, strict=True)))
    listed = tuple(QueueWorker(name=name) for name in (*names, f"{prefix}00000bad", "basement"))
    demand = Demand(pending=0, running=1, workers=listed, held_by=((names[0], 1),))

    assert [worker.name for worker in own_workers(account[viewer], demand)] == ["basement"]
    assert sight.with_orphans_pending(demand, account[viewer]).pending == 0
