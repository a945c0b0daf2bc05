from datetime import timedelta

import pytest
from django_q.models import OrmQ

from agent import tasks
from agent.run import service
from fleet.controls import pools
from fleet.core.values.records import LaunchHealth
from fleet.models import FleetState, Instance, Policy, columns
from fleet.operations import perform, read
from fleet.reports import status_text
from fleet.reports.status import status
from fleet.sandbox.faults import ApiFault
from fleet.templatetags.display import usd
from tests.fixtures.fleet import ANN
from tests.fixtures.pages import press, text_of


def dashboard(client):
    return text_of(client.get("/admin/"))


def test_it_tells_the_work_the_money_and_what_the_agent_did(yard, as_viewer):
    tasks.install_schedules()
    yard.world.add_jobs(200)
    run = service.run_agent()
    page = dashboard(as_viewer)
    assert "200 waiting" in page
    assert f"${sum(instance.price.per_hour for instance in Instance.objects.all()):.2f} of $15.00" in page
    assert "the planner acted alone" in page and run.plan_reason in page
    assert "Next run was due" in page
    assert "Pause" not in page


def test_late_unknown_and_stale_are_told_apart(yard, as_viewer):
    assert "Work is on time" in dashboard(as_viewer)
    yard.world.add_jobs(500)
    for minutes, verdict in [(1, "Work waits"), (110, "Work will be late"), (15, "Work is late")]:
        yard.wait(minutes, every=minutes)
        assert verdict in dashboard(as_viewer)
        assert "on time" not in status_text.capacity_line(status())

    yard.world.inject(ApiFault.DEMAND_DOWN)
    yard.wait(1)
    page = dashboard(as_viewer)
    assert "Demand is unknown" in page and "Queue unknown" in page

    yard.clock.advance(minutes=11)
    assert "These figures are stale" in dashboard(as_viewer)
    assert "stale auto" in text_of(as_viewer.get("/admin/fleet/instance/"))


def test_a_need_above_the_capacity_is_explained_while_work_is_on_time(yard, as_viewer):
    yard.worker()
    assert "can queue" not in dashboard(as_viewer)
    for _ in range(4):
        yard.world.add_jobs(12)
        yard.wait(5)
    page = dashboard(as_viewer)
    assert "Work is on time" in page and "The rest can queue for now" in page
    assert "can queue for now: a job may wait 120 min" in status_text.capacity_line(status())

    yard.world.add_jobs(2000)
    yard.wait(1)
    assert "can queue" not in dashboard(as_viewer)


def test_many_proposals_do_not_bury_the_figures(yard, as_operator):
    yard.set(max_launches_per_run=8)
    proposed = yard.proposals(jobs=3000)
    page = dashboard(as_operator)
    assert page.count("Accept Reject") == 3 and f"{len(proposed) - 3} more wait" in page


def test_run_now_queues_a_run_unless_the_fleet_is_paused(yard, as_operator, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True):
        press(as_operator, "/admin/do/run_now/")
        assert "until an admin resumes the fleet" in press(as_operator, "/admin/do/pause/")
        assert "doesn't run" in press(as_operator, "/admin/do/run_now/")
    assert not OrmQ.objects.exists()

    yard.set(mode="auto")
    with django_capture_on_commit_callbacks(execute=True):
        press(as_operator, "/admin/do/run_now/")
    assert OrmQ.objects.count() == 1


def test_a_mode_that_rents_names_the_limits_and_needs_a_worker(yard, as_admin):
    yard.set(mode="observe", image="")
    assert "$15.00 an hour and $250.00 a day" in text_of(as_admin.get("/admin/do/set_mode/?mode=auto"))
    assert "needs an image" in press(as_admin, "/admin/do/set_mode/?mode=auto")
    yard.set(image="prover:2")
    press(as_admin, "/admin/do/set_mode/?mode=auto")
    assert Policy.current().mode == "auto"


def test_one_worker_is_tried_and_then_everything_is_drained(yard, as_operator):
    yard.set(mode="observe")
    assert "On trial" in press(as_operator, "/admin/do/try_one_worker/")
    assert "already on trial" in press(as_operator, "/admin/do/try_one_worker/")
    assert "(1 now)" in text_of(as_operator.get("/admin/do/drain_all/"))
    press(as_operator, "/admin/do/drain_all/")
    assert (Policy.current().mode, Instance.objects.get().phase) == ("paused", "gone")  # it was still loading


def test_a_rollout_is_offered_followed_and_cancelled(yard, as_operator):
    yard.worker()
    assert "Start a rollout" not in dashboard(as_operator)
    yard.set(image="prover:2")
    assert "1 worker runs another image" in dashboard(as_operator)
    assert "0 new workers passed, 1 old left" in press(as_operator, "/admin/do/start_rollout/")
    assert "Start a rollout" in press(as_operator, "/admin/do/cancel_rollout/")


def test_a_launch_halt_is_shown_with_its_next_probe(yard, as_viewer):
    now, version = yard.clock.now(), Policy.current().worker_version
    halted = LaunchHealth(halted_at=now, failed_version=version, next_probe_at=now + timedelta(minutes=30))
    FleetState.change(health=columns.to_json(halted))
    assert "The next test launch is due" in dashboard(as_viewer)


def test_without_a_worker_it_does_not_blame_the_mode(yard, as_viewer):
    yard.set(mode="observe")
    yard.world.add_jobs(500)
    yard.wait(1)
    assert "To rent, switch to approve or auto." in dashboard(as_viewer)
    yard.set(image="")
    page = dashboard(as_viewer)
    assert "until the worker is described" in page and "To rent, switch" not in page


def test_the_view_of_all_pools_says_why_demand_is_unknown(yard, as_viewer):
    pools.add("render", {"image": Policy.current().image}, "ann")
    yard.world.inject(ApiFault.DEMAND_DOWN)
    yard.wait(1)
    error = status().demand.error
    assert error and f"Demand is unknown In every pool. {error}" in dashboard(as_viewer)


def test_the_view_of_all_pools_shows_the_trial_of_each(yard, as_operator):
    pools.add("render", {"image": Policy.current().image}, "ann")
    yard.wait(1)
    press(as_operator, "/pools/default/admin/do/try_one_worker/")
    press(as_operator, "/pools/render/admin/do/try_one_worker/")
    assert text_of(as_operator.get("/pools/render/admin/")).count("On trial") == 1
    assert dashboard(as_operator).count("On trial") == 2


def test_a_new_pool_waits_for_its_first_watch(yard, as_viewer):
    pools.add("render", {"image": Policy.current().image}, "ann")
    assert "Waiting for this pool's first watch" in text_of(as_viewer.get("/pools/render/admin/"))
    yard.wait(1)
    assert "Work is on time" in text_of(as_viewer.get("/pools/render/admin/"))


def test_only_running_workers_are_said_to_keep_old_settings(yard):
    assert "rollout" not in perform(read("set_policy", {"image": "speech:2"}), ANN).warning
    yard.worker()
    assert "rollout" in perform(read("set_policy", {"image": "speech:3"}), ANN).warning


def test_the_first_seconds_of_a_bill_are_not_spelt_out():
    assert [usd(amount) for amount in (0, 0.0000063, 0.0049)] == ["$0.00", "<$0.0001", "$0.0049"]
    assert usd(0.00003, 4) == "$0.000030"


@pytest.mark.django_db(transaction=True)
def test_the_capacity_stays_in_its_tile_while_workers_boot(yard, page_as):
    yard.world.add_jobs(2000)
    service.run_agent()
    page = page_as("viewer", "/admin/")
    tile = page.locator(".tile", has_text="booting, for a need of")
    for width in (375, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert tile.evaluate("tile => tile.scrollWidth <= tile.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") == width
