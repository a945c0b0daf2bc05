"""A rule that asks before some offers are rented, and one that wants a datacenter."""

from fleet.backtest import what_if
from fleet.models import Action, Approval, Instance
from fleet.operations import decisions, perform, read
from fleet.reports.status import status
from tests.fixtures.fleet import ANN


def add(kind, where):
    return perform(read("add_rule", {"kind": kind, "where": where}), ANN)


def test_offers_that_need_no_click_are_rented_without_one(yard):
    assert "wait for a click" in add("ask", "usd_per_hour>0.30").text
    yard.world.add_jobs(200)
    yard.wait(1)
    launches = yard.run_planner()
    assert launches and all(each.status == "done" and each.usd_per_hour <= 0.30 for each in launches)


def test_where_no_other_offer_will_do_the_launch_waits_for_a_click_in_auto(yard):
    add("ask", "usd_per_hour>0.01")
    yard.world.add_jobs(200)
    yard.wait(1)
    yard.run_planner()
    yard.wait(5)
    waiting = Approval.objects.waiting().count()
    yard.run_planner()
    assert waiting and Approval.objects.waiting().count() == waiting and not Instance.objects.exists()

    decisions.accept(Approval.objects.waiting().first().id, ANN)
    assert Instance.objects.count() == 1


def test_a_launch_that_waits_is_void_once_the_fleet_is_paused(yard):
    add("ask", "usd_per_hour>0.01")
    yard.world.add_jobs(200)
    yard.wait(1)
    yard.run_planner()
    yard.set(mode="paused")
    assert set(Action.objects.values_list("status", flat=True)) == {"expired"}


def test_only_datacenters_are_searched_for_and_rented(yard):
    add("only", "datacenter=true")
    yard.world.add_jobs(400)
    yard.wait(1)
    yard.run_planner()
    yard.wait(5)
    assert {instance.host_id % 5 for instance in Instance.objects.all()} == {0}
    assert all(instance.datacenter for instance in Instance.objects.all())


def test_the_status_says_what_launches_wait_for_and_a_new_setting_leaves_them_waiting(yard):
    add("ask", "usd_per_hour>0.01")
    yard.world.add_jobs(200)
    yard.wait(1)
    yard.run_planner()
    yard.set(max_usd_per_day=123)
    assert Approval.objects.waiting().exists() and "A rule asks before" in status().mode_effect


def test_a_simulation_takes_the_click_as_given(yard):
    add("ask", "usd_per_hour>0.01")
    yard.world.add_jobs(50)
    yard.wait(1)
    _, (outcome,) = what_if.side_by_side([what_if.Question(policy={})], [])
    assert outcome.usd > 0
