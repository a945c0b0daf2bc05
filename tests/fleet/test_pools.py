"""Several pools on one account, through the real store, ledger and watch."""

from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.db.models import Sum

from fleet import operations, pools, store
from fleet.account import adoption, charges, connections, offers
from fleet.backtest import what_if
from fleet.controls import operations as controls
from fleet.controls import policy, rule_input, rules
from fleet.controls import pools as pool_controls
from fleet.core.values import spend
from fleet.core.values.snapshot import Reading
from fleet.core.values.steps import ActorKind, StepKind
from fleet.core.values.worker import Phase
from fleet.errors import FleetError
from fleet.ledger import planning, proposals, unrecorded
from fleet.ledger.actors import Actor
from fleet.models import Action, Alert, Change, CostEntry, FleetState, Instance, Offer, Policy, Pool, Rule, Sample
from fleet.operations import decisions
from fleet.reports.figures import Figures
from fleet.reports.status import status
from fleet.sandbox.instance import State
from fleet.text.redaction import redact
from fleet.vast.client import VastClient
from fleet.watch import readings
from tests.fixtures.fleet import ANN

MODEL = Actor(kind=ActorKind.MODEL)


@pytest.fixture
def two(yard):
    yard.set(environment="SPEECH_TOKEN=speech-secret-1")
    pool_controls.add("render", {"image": "render:2", "environment": "RENDER_TOKEN=render-secret-2"}, ANN)
    yard.wait(1)
    return yard


def worker_in(yard, name):
    with pools.use(name):
        instance = yard.rent().instance
    yard.world.force(instance.instance_id, State.WORKING)
    yard.wait(1)
    return Instance.objects.get(id=instance.id)


def do(name, actor=ANN, **arguments):
    return operations.perform(operations.read(name, arguments), actor, confirmed=True)


def command(*words):
    out = StringIO()
    call_command(*words, stdout=out, stderr=StringIO())
    return out.getvalue()


def add_jobs(yard, name, count):
    yard.world.add_jobs(count, waited_minutes=30, pool=name)


def test_a_pools_settings_are_its_own_and_the_accounts_are_shared(two):
    version = Policy.current().worker_version

    policy.change({"max_wait_minutes": 7, "max_usd_per_job": "0.25"}, ANN, pool="render")
    two.set(max_usd_per_day=99)

    default, render = Policy.of_each_pool()
    assert (default.max_wait_minutes, default.max_usd_per_job, default.worker_version) == (120, None, version)
    assert (render.values.max_wait_minutes, render.values.max_usd_per_job, render.max_usd_per_day) == (7, 0.25, 99)


def test_a_daily_limit_given_to_one_pool_doesnt_change_the_accounts(two):
    for name in ("set_policy", "add_pool"):
        with pytest.raises(FleetError, match="add a cap rule"):
            do(name, pool={"set_policy": "render", "add_pool": "third"}[name], max_usd_per_day=40)

    assert (Policy.current().max_usd_per_day, Pool.names()) == (250, ["default", "render"])


def test_no_worker_gets_another_pools_secrets(two, monkeypatch):
    sent = []
    create = VastClient.create
    monkeypatch.setattr(VastClient, "create", lambda vast, offer, spec: sent.append(spec) or create(vast, offer, spec))
    add_jobs(two, "default", 200)
    add_jobs(two, "render", 200)
    two.wait(1)

    with pools.use("render"):  # as on a page of that pool
        two.run_planner()

    pool_of = dict(Instance.objects.values_list("label", "pool"))
    assert {pool_of[spec.label] for spec in sent} == {"default", "render"}
    for spec in sent:
        is_render = pool_of[spec.label] == "render"
        assert ("RENDER_TOKEN" in spec.environment, "SPEECH_TOKEN" in spec.environment) == (is_render, not is_render)
        assert (spec.image == "render:2") == ("-render-" in spec.label) == is_render


def test_every_pools_secrets_are_redacted(two, settings, monkeypatch):
    settings.POOL_QUEUES = {"DEMAND_URL_RENDER": "rq+redis://:hunter2hunter2@127.0.0.1:1/0"}
    do("archive_pool", pool="render")
    monkeypatch.setattr("fleet.text.redaction._learned", frozenset())

    Policy.learn_secrets()

    assert redact("render-secret-2 hunter2hunter2") == "[redacted] [redacted]"


def test_no_pool_adopts_anothers_worker_and_no_spend_is_lost(two, clock):
    first, second = worker_in(two, "default"), worker_in(two, "render")

    two.wait(60, every=15)

    assert sorted(Instance.objects.values_list("pool", "id")) == [("default", first.id), ("render", second.id)]
    assert "instance_found" not in two.alerts()
    current = status()
    assert all(row.last_day_usd > 0 for row in current.pools)
    booked = float(Instance.objects.aggregate(usd=Sum("spent_usd"))["usd"])
    assert current.spend.last_day_usd == pytest.approx(booked) == sum(row.last_day_usd for row in current.pools)
    period = Figures(clock.now().date() - timedelta(days=1), clock.now().date())
    assert sum(each.usd for each in period.by_pool) == pytest.approx(period.total.usd) == booked
    assert all(two.world.timer_of(each.instance_id) for each in (first, second))


def test_the_sum_keeps_the_limits(two):
    two.set(max_instances=4)
    add_jobs(two, "default", 3000)
    add_jobs(two, "render", 3000)

    for _ in range(3):
        two.wait(5)
        two.run_planner()

    assert set(Instance.objects.live().values_list("pool", flat=True)) == {"default", "render"}
    assert Instance.objects.live().count() == 4
    with pools.use("render"):
        assert two.rent().status == Action.Status.REFUSED


def test_a_step_runs_in_its_workers_pool_whoever_asks(two):
    worker = worker_in(two, "render")

    action = controls.act_on(worker, StepKind.RELEASE, ANN)
    two.wait(10)

    worker.refresh_from_db()
    assert (action.pool, action.status, worker.pool, worker.phase) == ("render", "done", "render", Phase.GONE)


def test_drain_all_empties_every_pool(two):
    worker_in(two, "default")
    worker_in(two, "render")

    assert "Nothing of ours bills" in command("drain_all", "--sandbox")
    assert not Instance.objects.live()


@pytest.mark.parametrize("words", [("--sandbox", "drain_all"), ("pause",), ("set_mode", "observe")])
def test_what_acts_on_all_pools_refuses_the_name_of_one(two, words):
    for naming in ("pool=render", "--pool=render"):
        with pytest.raises(Exception, match="acts on all pools"):
            command("do", *words, naming)
    assert Policy.current().mode == "auto"


def test_without_the_database_every_pools_workers_are_released(two, clock):
    ids = {worker_in(two, name).instance_id for name in ("default", "render")}

    assert sorted(unrecorded.release_all(clock.now()).destroyed) == sorted(ids)


def test_a_failing_queue_blinds_only_its_own_pool(two, settings):
    settings.POOL_QUEUES = {"DEMAND_URL_RENDER": "no queue at all"}

    two.wait(10)

    assert [row.pending is None for row in status().pools] == [False, True]
    (alert,) = Alert.objects.open().filter(kind="demand_unreachable")
    assert alert.pool == "render"
    assert alert.text.startswith("Pool render: ")
    assert "DEMAND_URL_RENDER must" in alert.text


def test_a_queues_driver_that_breaks_stops_no_other_pools_watch(two, settings, monkeypatch):
    settings.POOL_QUEUES = {"DEMAND_URL_RENDER": "rq+redis://127.0.0.1:1/0?queue=renders"}
    monkeypatch.setattr("fleet.demand.rq.RqSource.read", lambda source: 1 / 0)

    two.wait(1)

    assert [row.pending is None for row in status().pools] == [False, True]


def test_a_live_pool_without_a_url_never_gets_the_simulated_queue(two, settings):
    settings.SANDBOX = False

    with pools.use("render"), pytest.raises(FleetError, match="no queue"):
        connections.demand_source()


@pytest.mark.parametrize(
    ("url", "is_refused"),
    [
        ("rq+redis://127.0.0.1:1/0?queue=a", True),
        ("rq+redis://:password@127.0.0.1:1/0?queue=c&queue=b", True),
        ("rq+redis://127.0.0.1:1/0?queue=c", False),
        ("rq+redis://127.0.0.1:1/1?queue=a", False),
    ],
)
def test_two_pools_cant_read_one_queue(db, settings, url, is_refused):
    settings.DEMAND_URL = "rq+redis://127.0.0.1:1/0?queue=a&queue=b"
    settings.POOL_QUEUES = {"DEMAND_URL_RENDER": url}

    if is_refused:
        with pytest.raises(FleetError, match="default reads the same queue"):
            do("add_pool", pool="render")
    else:
        do("add_pool", pool="render")

    assert Pool.several() != is_refused


def test_rejecting_one_pools_launch_leaves_the_others_waiting(two):
    add_jobs(two, "render", 300)
    waiting = two.proposals()
    of_render = [action for action in waiting if action.pool == "render"]
    proposals.reject(next(action.id for action in waiting if action.pool == "default"), "ann")

    two.wait(1)

    assert [bool(snapshot.rejections) for snapshot in store.load_all()] == [True, False]
    assert proposals.approve(of_render[0].id, ANN).instance.pool == "render"


def test_agreeing_to_one_pools_launches_doesnt_cover_anothers(two):
    add_jobs(two, "default", 300)
    two.wait(1)
    agreed = planning.make_plan()[1]
    add_jobs(two, "render", 300)
    two.wait(1)

    assert {step.pool for step in planning.within(planning.make_plan()[1], agreed).steps} == {"default"}


def test_a_rented_offer_leaves_every_pool_and_searches_share_the_rows(two):
    offers.refresh(force=True)
    alone = FleetState.current().search_rows
    with pools.use("render"):
        action = two.rent()

    assert FleetState.current().search_rows - alone <= alone / 2
    assert not Offer.of_all_pools.filter(id=action.offer_id, position__isnull=False)


def test_a_persons_ban_binds_every_pool_and_a_later_one(two):
    do("ban", machine_id=77)
    do("add_pool", pool="third")
    assert [77 in snapshot.bans for snapshot in store.load_all()] == [True] * 3

    do("unban", machine_id=77)
    assert not any(snapshot.bans for snapshot in store.load_all())


def test_rules_bind_their_pool_or_the_account(two):
    command("rule", "add", "cap", "usd_per_day=40", "--pool", "render")
    command("rule", "add", "avoid", "country=NO")
    command("rule", "add", "floor", "instances=1")

    assert [[rule.kind for rule in each.rules] for each in store.load_all()] == [["avoid", "floor"], ["cap", "avoid"]]
    assert "Pool render: Stay within $40.00" in command("rule")


def test_a_restored_database_places_workers_and_spend_by_their_labels(two, clock):
    worker = worker_in(two, "render")
    two.wait(120, every=30)
    for model in (Change, Action, CostEntry, Instance):
        model.objects.all().delete()
    with pools.use("render"):
        FleetState.change(spend={})

    charges.rebuild_spend()
    spent = [spend.spent_today(each.spend, clock.now()) for each in store.load_all()]
    two.wait(1)

    assert spent[0] == 0 < spent[1]
    assert list(Instance.objects.values_list("label", "pool")) == [(worker.label, "render")]


def test_a_worker_of_an_archived_pool_that_turns_up_is_watched_in_default(two):
    worker = worker_in(two, "render")
    for model in (Change, Action, CostEntry, Instance):
        model.objects.all().delete()
    do("archive_pool", pool="render")

    two.wait(1)

    assert list(Instance.objects.values_list("label", "pool")) == [(worker.label, "default")]
    assert "instance_found" in two.alerts()


def test_an_archived_pool_keeps_its_spend_and_its_history(two):
    worker = worker_in(two, "render")
    do("add_rule", kind="cap", instances=1, pool="render")
    with pytest.raises(FleetError, match="still has instances"):
        do("archive_pool", pool="render")
    two.wait(30, every=15)
    do("destroy", instance=worker.label)
    spent = status().spend.last_day_usd

    command("pool", "archive", "render")
    two.wait(1)

    assert status().spend.last_day_usd == pytest.approx(spent)
    assert "Pool render (archived)" in command("pool")
    assert Rule.objects.get().status == Rule.Status.ENDED
    with pytest.raises(FleetError, match="archived"):
        do("try_one_worker", pool="render")
    command("pool", "add", "render")
    with pools.use("render"):
        assert Policy.current().image == "render:2"
        assert Sample.objects.exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["add", "render"], "already is a pool"),
        (["add", "default"], "already is a pool"),
        (["add", "night renders"], "starts with a letter"),
        (["add", "all"], "Choose another name"),
        (["add", "third", "imag=x"], "Did you mean image"),
        (["add", "third", "reserved_share=0.6"], "the others leave 0.5"),
        (["archive", "default"], "can't be archived"),
        (["archive", "rendr"], "Did you mean render"),
    ],
)
def test_bad_input_changes_nothing(two, words, cause):
    two.set(reserved_share=0.5)

    with pytest.raises(FleetError, match=cause):
        command("pool", *words)

    assert Pool.all_names() == ["default", "render"]


def test_a_card_and_its_undoing_stay_with_their_pool(two):
    with pytest.raises(FleetError, match="Say which pool"):
        decisions.propose(operations.read("set_policy", {"max_wait_minutes": 9}), MODEL)
    with pytest.raises(FleetError, match="can't be proposed"):
        decisions.propose(operations.read("add_pool", {"pool": "third", "image": "theirs:1"}), MODEL)
    card = decisions.propose(operations.read("set_policy", {"max_wait_minutes": 9, "pool": "render"}), MODEL)
    assert card.title.startswith("Pool render: ")

    decisions.accept(card.id, ANN)
    policy.change({"max_wait_minutes": 30}, "bob")
    assert [each.max_wait_minutes for each in Policy.of_each_pool()] == [30, 9]

    do("undo")
    assert [each.max_wait_minutes for each in Policy.of_each_pool()] == [30, 120]


def test_a_false_jump_of_the_clock_is_refunded_in_every_pool(two, clock):
    worker_in(two, "default")
    worker_in(two, "render")
    before = [row.last_day_usd for row in status().pools]

    with store.locked():
        clock.advance(hours=10)
        readings.record(blind_report(clock))
        clock.advance(hours=-10, minutes=1)
        readings.record(blind_report(clock))

    assert [row.last_day_usd for row in status().pools] == pytest.approx(before, abs=0.1)


def blind_report(clock):
    return readings.Report(Reading(started_at=clock.now(), rentals=None, demand=None), {})


def test_a_what_if_counts_what_the_other_pools_go_on_spending(two, clock):
    worker = worker_in(two, "default")
    with pools.use("render"):
        offers.refresh()
        snapshot = store.load()
    trial = what_if._Trial(snapshot, snapshot.demand, clock.now())
    later = clock.now() + timedelta(hours=10)

    trial.run_until(later)

    (before,), (after,) = snapshot.siblings, trial._engine.snapshot.siblings
    grown = spend.spent_today(after.spend, later) - spend.spent_today(before.spend, later)
    assert grown == pytest.approx(10 * worker.price.per_hour, rel=0.01)


def test_commands_name_the_pool(two):
    command("pool", "add", "Third", "--preset", "rq", "priority=2")

    assert "image=render:2\n" in command("policy", "--pool", "render")
    assert {"preset=rq", "priority=2"} <= set(command("policy", "--pool", "third").splitlines())
    assert "Pool third: backlog unknown" in command("status")
    assert "In render: Demand: 0 pending" in command("status", "--pool", "render")


def test_a_lone_pool_is_never_mentioned(yard):
    yard.worker()

    for words in (["status"], ["status", "--json"], ["policy"], ["changes"]):
        assert "pool" not in command(*words).lower()
    assert "priority" not in command("policy")


def test_the_watch_holds_the_accounts_total_across_pools(two):
    for name in ("default", "render", "render"):
        worker_in(two, name)
    before = two.world.books.spent()
    rules.add(rule_input.unsaved("cap", {"usd_total": "2", "ends_at": "2d"}), ANN)

    two.wait(8 * 60, every=20)

    assert not Instance.objects.live().exists() and two.world.books.spent() - before <= 2


def test_an_adopted_instance_cant_take_the_name_of_another_pools_worker(two):
    taken = worker_in(two, "render")

    with pytest.raises(FleetError, match="already mapped"):
        adoption._check_name(taken.name, Instance(label="vast-1"), store.load())
