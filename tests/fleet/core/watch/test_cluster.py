"""What the planner and the alerts make of a Curio cluster's nodes, storage and look-ahead."""

from dataclasses import replace

import pytest

from fleet.core import estimates
from fleet.core.curio import cluster
from fleet.core.money import limits
from fleet.core.values import curio
from fleet.core.values.curio import Cluster, Storage, TaskType
from fleet.core.values.demand import QueueWorker
from fleet.core.values.policy import Mode
from fleet.core.values.steps import ActorKind, Disposition, Step, StepKind
from fleet.core.watch import shedding
from fleet.core.watch.concerns import concerns
from tests.fleet.core.desk import Desk
from tests.fleet.core.scene import Scene, launch_of, offer

LAUNCH, RELEASE = StepKind.LAUNCH, StepKind.RELEASE


def read(desk, *task_types, workers=(), selling=False, minutes_old=60, **facts):
    desk.read(
        pending=sum(kind.pending for kind in task_types),
        oldest_pending_seconds=minutes_old * 60,
        workers=tuple(QueueWorker(name=name) for name in workers),
        self_limited=selling,
        cluster=Cluster(task_types=task_types, **facts),
    )


def alerts(desk):
    return {concern.subject: concern for concern in concerns(desk.snapshot, desk.now) if concern.subject}


@pytest.mark.parametrize(("sellers", "kinds"), [((), [LAUNCH]), (("home",), [])])
def test_only_a_home_node_that_sells_stands_in_for_the_markets_first_worker(sellers, kinds):
    desk = Desk()
    types = TaskType(name="PSProve", workers=sellers), TaskType(name="PoRep", workers=("home",))
    read(desk, *types, workers=["home"], selling=True)
    assert desk.kinds() == kinds


def test_home_nodes_count_only_for_the_task_types_that_they_run():
    homes = tuple(f"home-{number}" for number in range(10))
    porep = TaskType(name="PoRep", pending=20, workers=homes)

    def plan(snap_pending, snap_workers):
        desk = Desk()
        read(desk, porep, TaskType(name="UpdateProve", pending=snap_pending, workers=snap_workers), workers=homes)
        return desk.outlook().own, desk.kinds().count(LAUNCH)

    assert plan(200, homes) == plan(0, ()) == (600, 0)
    assert plan(1, ()) == (10, 1)
    own, launches = plan(200, homes[:1])
    assert own == 70 and launches >= 2


def test_a_clusters_own_sectors_are_proved_although_the_market_does_not_pay():
    desk = Desk(usd_earned_per_job=0.0001)
    desk.working(2)
    kinds = (TaskType(name="PSProve"), TaskType(name="PoRep", pending=100, done_last_hour=110))
    desk.flow(110, 3, pending=100, waited_minutes=50, self_limited=True, cluster=Cluster(task_types=kinds))
    assert RELEASE not in desk.kinds()

    desk.flow(110, 3, pending=8, market_pending=8, self_limited=True, cluster=Cluster(task_types=kinds[:1]))
    assert desk.kinds() == [RELEASE, RELEASE]


@pytest.mark.parametrize("selling", [True, False])
def test_the_node_that_fetches_the_markets_jobs_is_released_last(selling):
    desk = Desk(min_instances=1)
    desk.working(2, 0.30)
    fetcher = desk.working(1, 0.90)
    desk.flow(0, 3, self_limited=selling, cluster=Cluster(fetcher=fetcher))

    assert sorted(desk.steps()) == [(RELEASE, "fw-1"), (RELEASE, "fw-2")]
    assert shedding.in_shedding_order(desk.snapshot, desk.now)[-1].label == fetcher


@pytest.mark.parametrize(
    ("gpus", "ram_gb", "proofs"), [(2, 256, 1), (2, 400, 1), (2, 512, 2), (8, 1024, 4), (1, 512, 1)]
)
def test_a_prover_counts_and_runs_as_many_proofs_as_it_has_ram_for(gpus, ram_gb, proofs):
    desk, host = Desk(), offer(num_gpus=gpus, cpu_ram_gb=ram_gb).host
    read(desk)

    assert estimates.host_rate(desk.snapshot, host) == 60 * proofs
    assert curio.prover_environment(host, 240) == ({"HARMONY_OVERRIDE_GPUS": str(proofs)} if proofs < gpus else {})


def test_jobs_that_stay_upcoming_raise_an_alert_and_hold_no_workers():
    desk = Desk()
    desk.working(2)
    desk.flow(0, 2, upcoming=300)
    assert not alerts(desk)

    desk.flow(0, 9, upcoming=300)
    assert "300 jobs have been upcoming" in alerts(desk)["upcoming"].text
    assert desk.kinds() == [RELEASE, RELEASE]

    desk.read(1, pending=300)
    assert not alerts(desk)


def test_upcoming_jobs_that_keep_coming_are_believed():
    desk = Desk()
    desk.flow(100, 8, upcoming=125)
    assert not alerts(desk)


@pytest.mark.parametrize(
    ("facts", "told"),
    [
        ({"storage": Storage(paths=3)}, "has 3 storage paths"),
        ({"seals": True}, "keeps sectors"),
        ({"storage": Storage(), "seals": True}, ""),
        ({"storage": Storage(paths=3), "relays": ("fw-1",)}, ""),
    ],
)
def test_a_rented_prover_in_a_cluster_with_storage_is_a_critical_alert(facts, told):
    desk = Desk()
    read(desk, workers=["home"], **facts)
    assert not alerts(desk)

    read(desk, workers=["home", desk.working()], **facts)
    assert [(alert.severity, told in alert.text) for alert in alerts(desk).values()] == [("critical", True)] * bool(
        told
    )


@pytest.mark.parametrize("mode", ["auto", "approve", "paused", "observe"])
def test_a_prover_that_joins_sectors_is_destroyed_and_none_is_rented_until_the_settings_change(mode):
    scene = Scene(worker_version="joins", mode=Mode(mode))
    joined = scene.rent()
    scene.bring_up(joined)
    booting = scene.rent()
    scene.says = {"cluster": Cluster(storage=Storage(paths=3))}
    scene.watch(1)
    assert scene.steps() == {joined: StepKind.DESTROY, booting: StepKind.DESTROY}
    destroy = Step(kind=StepKind.DESTROY, label=joined, reason="")
    assert scene.judge(destroy, ActorKind.WATCH).disposition is Disposition.SEND

    scene.obey()
    scene.queue.clear()
    scene.watch(24 * 60, every=60)
    assert not scene.snapshot.workers and not scene.snapshot.bans
    assert "joined a cluster that keeps sectors" in scene.judge(launch_of(offer()), ActorKind.PERSON).refusal
    assert [risk.severity for risk in cluster.concerns(scene.snapshot, scene.now)] == ["critical"]

    scene.set_policy(worker_version="mended")
    assert not scene.judge(launch_of(offer()), ActorKind.PERSON).refusal
    assert not list(cluster.concerns(scene.snapshot, scene.now))
    scene.set_policy(worker_version="joins")
    assert scene.judge(launch_of(offer()), ActorKind.PERSON).refusal


@pytest.mark.parametrize(("relay", "paths", "destroyed"), [(False, 1, True), (True, 1, False), (False, 0, False)])
def test_a_node_is_judged_whatever_it_runs_and_a_relay_is_left_alone(relay, paths, destroyed):
    scene = Scene(worker_version="v1")
    name = scene[scene.rent()].name
    scene.says = {"cluster": Cluster(nodes=(name,), relays=(name,) * relay, storage=Storage(paths=paths))}
    scene.watch(1)
    assert bool(scene.steps()) is bool(scene.snapshot.notes.barred_versions) is destroyed


def test_in_observe_mode_an_adopted_prover_only_raises_the_alert():
    scene = Scene(mode=Mode.OBSERVE)
    scene.bring_up(scene.rent())
    scene.snapshot = replace(scene.snapshot, workers=(replace(scene.snapshot.workers[0], adopted=True, version=""),))
    scene.says = {"cluster": Cluster(storage=Storage(paths=3))}
    scene.watch(1)
    assert not scene.steps()
    assert [risk.subject for risk in cluster.concerns(scene.snapshot, scene.now)] == ["joined"]


def test_missed_heartbeats_are_critical_while_a_rented_prover_may_be_the_cause():
    desk, storage = Desk(), Storage(paths=3, silent=1, unreached=2, unreached_minutes=42)
    read(desk, storage=storage)
    assert alerts(desk)["heartbeats"].severity == "warning"

    read(desk, workers=[desk.working()], storage=storage)
    alert = alerts(desk)["heartbeats"]
    assert alert.severity == "critical"
    assert "2 storage paths have failed for 42 minutes" in alert.text and "from 1 storage path" in alert.text


def test_work_that_no_rented_prover_runs_is_named():
    desk = Desk()
    read(desk, TaskType(name="PoRep", pending=4), workers=[desk.working()])
    (risk,) = cluster.risks(desk.snapshot, desk.snapshot.demand)
    assert "no node runs PoRep" in risk.text


def test_the_limit_on_a_jobs_price_counts_boot_and_download():
    desk = Desk(max_usd_per_job=0.006)
    assert not limits.launch_refusal(desk.snapshot, offer(usd=0.3), desk.now)
    assert "boot and download" in limits.launch_refusal(desk.snapshot, offer(usd=0.3, per_gb=0.01), desk.now).sentence

    read(desk, TaskType(name="PoRep", pending=100))
    assert not desk.kinds() and "With its boot and download" in desk.plan().reason
    desk.change(policy=replace(desk.snapshot.policy, max_usd_per_job=0.012))
    assert LAUNCH in desk.kinds()
