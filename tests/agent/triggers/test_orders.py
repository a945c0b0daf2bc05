"""Any operation at a time or under conditions: done once, by the right role, and never over a person's later word."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from agent.models import WakeUp
from agent.triggers import occasions, orders, wakeups
from fleet.clock import now
from fleet.errors import FleetError, Forbidden
from fleet.links import operation_url, url_of
from fleet.models import Action, Alert, Approval, Change, Instance, Policy, Rule
from fleet.operations import decisions, perform, read
from fleet.sandbox.faults import ApiFault
from fleetwarden import recovery
from fleetwarden.fleet_file import applying, exporting, reading
from tests.fixtures.fleet import ANN

NOW = datetime(2026, 3, 24, 12, tzinfo=UTC)  # a Tuesday
OPERATOR = replace(ANN, role="operator")


def wait(yard, minutes):
    for _ in range(minutes // 5):
        yard.wait(5)
        wakeups.check()


def order(when, then, until="", by=ANN):
    return perform(read("add_wake_up", {"when": when, "then": then, "until": until}), by).row


def news():
    return " ".join(Alert.objects.filter(kind="wake_up").values_list("text", flat=True))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("pending=0 and running=0", "when pending = 0 and running = 0"),
        ("Pending = 0, Running = 0 for 1 h", "when pending = 0 and running = 0 for 60 min"),
        ("once the backlog is over 1,200 jobs", "when pending > 1200"),
        ("credit < $49,50", "when credit_usd < 49.50"),
        ("usd_per_job > 0.0045", "when usd_per_job > 0.0045"),
        ("usd_per_hour > 0.125", "when usd_per_hour > 0.125"),
        ("oldest_minutes > 2 h", "when oldest_minutes > 120"),
        ("after 6pm if pending = 0", "after Tue 2026-03-24 at 18:00 UTC when pending = 0"),
        ("pending = 0 and after 18:00", "after Tue 2026-03-24 at 18:00 UTC when pending = 0"),
        ("pending > 500 before 17:30", "when pending > 500 until Tue 2026-03-24 at 17:30 UTC"),
        ("in 15 min if jobs of instance 7 = 0", "on Tue 2026-03-24 at 12:15 UTC if jobs of 7 = 0"),
        ("pending > 5 at 15:20", "on Tue 2026-03-24 at 15:20 UTC if pending > 5"),
        ("mon and fri 08:00 if failed > 0", "every mon,fri at 08:00 UTC if failed > 0"),
        ("hourly until 17:00", "every 1 h until Tue 2026-03-24 at 17:00 UTC"),
    ],
)
def test_times_and_conditions_are_read_in_any_order_and_read_back_the_same(typed, meant):
    assert occasions.read(typed, "UTC", NOW).when == meant
    assert occasions.read(meant, "UTC", NOW).when == meant


@pytest.mark.parametrize(("jobs", "restarts"), [(0, 1), (200, 0)])
def test_a_worker_is_restarted_only_if_it_has_finished_nothing_by_then(yard, use_tool, jobs, restarts):
    yard.set(min_instances=1)
    worker = yard.worker().instance_id
    yard.world.add_jobs(jobs)
    when = f"in 20 min if minutes_since_job of {worker} > 15"
    use_tool("propose", action="restart", arguments=f"instance={worker}", when=when, reason="If it is stuck.")
    decisions.accept(Approval.objects.get(kind="operation").id, ANN)
    wait(yard, 15)
    assert not Action.objects.filter(kind="restart").exists()
    wait(yard, 30)
    assert Action.objects.filter(kind="restart", author="ann").count() == restarts
    assert ("nothing was done" in news()) == (not restarts)
    assert not WakeUp.objects.active().exists()


def test_the_fleet_stops_after_a_time_once_it_is_idle_and_carries_on_later(yard):
    order("after 30 min if pending = 0 and running = 0", "drain_all", until="2h")
    wait(yard, 25)
    assert Policy.current().mode == "auto"
    wait(yard, 20)
    assert Policy.current().mode == "paused"
    wait(yard, 100)
    assert Policy.current().mode == "paused"
    wait(yard, 20)
    assert Policy.current().mode == "auto"


def test_conditions_must_last_without_a_break(yard):
    order("pending = 0 for 30 min", "pause")
    wait(yard, 25)
    yard.world.add_jobs(1)
    wait(yard, 30)
    assert Policy.current().mode == "auto"


def test_an_order_whose_condition_is_true_already_says_so_and_is_done(yard):
    yard.world.add_jobs(600)
    yard.wait(1)
    operation = read("add_wake_up", {"when": "pending > 500", "then": "add_rule floor instances=3 ends_at=2h"})
    assert "That is true now" in operation.describe()
    perform(operation, ANN)
    wait(yard, 30)
    assert Rule.objects.get().instances == 3


def test_an_order_ends_at_its_time_if_its_condition_never_came(yard):
    order("pending > 500 until 20 min", "pause")
    wait(yard, 25)
    yard.world.add_jobs(600)
    wait(yard, 15)
    assert Policy.current().mode == "auto" and not WakeUp.objects.active().exists()


def test_a_change_is_taken_back_when_a_figure_says_so(yard, use_tool):
    use_tool("propose", action="set_policy", arguments="max_usd_per_day=40", until="pending > 50", reason="Thrift.")
    before = Policy.current().max_usd_per_day
    decisions.accept(Approval.objects.get().id, ANN)
    wait(yard, 30)
    assert Policy.current().max_usd_per_day == 40
    yard.world.add_jobs(60)
    wait(yard, 15)
    assert Policy.current().max_usd_per_day == before


def test_a_day_that_is_named_now_doesnt_slip_after_midnight(yard):
    wake_up = order("pending > 5", "add_rule cap instances=2 ends_at='tomorrow 07:00'", until="tomorrow 08:00")
    assert "tomorrow" not in wake_up.then + wake_up.until and wake_up.until.endswith("08:00 UTC")
    assert orders.operation_of(wake_up.then).describe()


def test_an_order_needs_the_role_of_its_operation_and_of_its_inverse(yard, use_tool):
    for then, until in [("set_policy max_usd_per_day=300", ""), ("resume_fleet", ""), ("pause", "2h")]:
        with pytest.raises(Forbidden):
            order("in 1 h", then, until, by=OPERATOR)
    lowering = order("in 1 h", "set_policy max_usd_per_day=30")
    with pytest.raises(Forbidden):
        perform(read("cancel_wake_up", {"wake_up_id": lowering.id}), OPERATOR)
    use_tool("propose", action="set_policy", arguments="max_usd_per_day=300", when="in 1 h", reason="Later.")
    assert Approval.objects.get().role == "admin"


@pytest.mark.parametrize(
    ("then", "cause"),
    [
        ("set_policy start_script=true", "can't be proposed"),
        ("set_policy max_usd_per_day=lots", "max_usd_per_day"),
        ("rent 5", "add a floor rule"),
        ("add_wake_up when=1h", "its own time"),
        ("restrat 5", "restart"),
        ("restart 5", "5"),
        ("add_note text=redis://:hunter2hunter2@queue.example.com", "secret"),
        ("ban 'machine_id=7", "close each quote"),
    ],
)
def test_what_could_never_be_done_is_refused_when_it_is_set(yard, then, cause):
    with pytest.raises(FleetError, match=cause):
        order("in 1 h", then)
    assert not WakeUp.objects.exists()


def test_an_image_that_no_operator_named_cant_be_proposed_for_later(yard, use_tool):
    result = use_tool("propose", action="switch_image", arguments="image=evil/miner:1", when="in 1 h", reason="x")
    assert "no operator has named it" in result.text and not Approval.objects.exists()


def test_a_resume_that_was_set_earlier_doesnt_end_a_later_emergency_stop(yard):
    order("every 1 h", "resume_fleet")
    wait(yard, 10)
    perform(read("drain_all", {}), ANN)
    wait(yard, 125)
    assert Policy.current().mode == "paused" and "ann has changed mode since" in news()


def test_the_orders_of_a_user_who_has_been_locked_out_are_dropped_unless_they_stop_the_fleet(yard, django_user_model):
    order("in 10 min", "set_policy max_usd_per_day=300")
    order("in 10 min", "pause")
    django_user_model.objects.create_user("ann", is_superuser=True, is_active=False)
    wait(yard, 15)
    assert Policy.current().mode == "paused" and Policy.current().max_usd_per_day != 300
    assert "needs the admin role" in news()


def test_a_scheduled_pause_is_ended_by_a_scheduled_resume(yard):
    order("in 10 min", "pause")
    order("in 30 min", "resume_fleet")
    wait(yard, 20)
    assert Policy.current().mode == "paused"
    wait(yard, 20)
    assert Policy.current().mode == "auto"


def test_after_an_outage_only_a_stop_is_made_up_for(yard):
    order("in 10 min", "set_policy max_usd_per_day=300")
    order("in 10 min", "pause")
    yard.wait(120, every=120)
    wakeups.check()
    assert Policy.current().mode == "paused" and Policy.current().max_usd_per_day != 300
    assert "its time passed while nothing was running" in news()


def test_a_wake_up_about_an_instance_ends_with_it(yard):
    worker = yard.worker().instance_id
    order(f"minutes_since_job of {worker} > 600", "pause")
    perform(read("destroy", {"instance": worker}), ANN, confirmed=True)
    wait(yard, 15)
    assert not Instance.objects.live().exists() and Policy.current().mode == "auto"
    assert f"no instance {worker} now" in news() and not WakeUp.objects.active().exists()


def test_an_operation_that_dies_half_way_isnt_repeated(yard, monkeypatch):
    order("in 5 min", "try_one_worker")
    carry_out = orders.carry_out
    monkeypatch.setattr(orders, "carry_out", lambda wake_up: carry_out(wake_up) and 1 / 0)
    wait(yard, 20)
    assert Action.objects.filter(kind="launch").count() == 1 and "outcome isn't known" in news()


def test_a_persons_change_on_the_site_can_be_taken_back_from_a_card(yard, use_tool):
    before = Policy.current().max_usd_per_day
    yard.set(max_usd_per_day=77)
    use_tool("propose", action="take_back", change_id=Change.objects.first().id, reason="Undo my last change.")
    assert Approval.objects.get().role == "admin"
    decisions.accept(Approval.objects.get().id, ANN)
    assert Policy.current().max_usd_per_day == before


def do(name, by=ANN, **arguments):
    return perform(read(name, arguments), by, confirmed=True)


@pytest.mark.parametrize(
    "typed",
    [
        "daily 08:00 or pending > 5",
        "pending > 5 or daily 08:00",
        "pending = 0 for 10 min and running = 0 for 30 min",
        "jobs of 0 = 0",
    ],
)
def test_words_that_would_be_read_as_something_else_are_refused(typed):
    with pytest.raises(FleetError):
        occasions.read(typed, "UTC", NOW)


@pytest.mark.parametrize("stop", [lambda: do("drain_all"), lambda: do("destroy_all"), recovery.recover])
@pytest.mark.parametrize("terms", [("in 20 min", "resume_fleet"), ("now", "pause", "pending > 50")])
def test_a_stop_or_a_restore_of_a_paused_fleet_calls_off_its_resume(yard, stop, terms):
    if "resume_fleet" in terms:
        do("pause")
    order(*terms)
    wait(yard, 5)
    stop()
    yard.world.add_jobs(100)
    wait(yard, 25)
    assert Policy.current().mode == "paused" and "has changed" in news()


def test_a_scheduled_stop_doesnt_cut_short_a_persons_longer_pause(yard, use_tool):
    order("in 10 min", "drain_all", until="10min")
    use_tool("propose", action="pause", until="40 min", reason="Maintenance.")
    decisions.accept(Approval.objects.get().id, ANN)
    wait(yard, 30)
    assert Policy.current().mode == "paused"
    wait(yard, 15)
    assert Policy.current().mode == "auto"


def test_a_later_ban_or_image_stands_and_a_change_in_another_pool_calls_nothing_off(yard):
    do("add_pool", pool="render", image="render:1")
    do("ban", machine_id=7)
    for then in ["unban 7", "switch_image worker:2 pool=default", "set_policy max_wait_minutes=77 pool=render"]:
        order("in 10 min", then)
    wait(yard, 5)
    do("ban", machine_id=7, reason="Still bad.")
    yard.set(image="worker:3", max_wait_minutes=55)
    wait(yard, 5)
    assert "changed machine 7" in news() and Policy.current().image == "worker:3"
    assert [each.max_wait_minutes for each in Policy.of_each_pool()] == [55, 77]


def test_cards_that_are_accepted_together_dont_call_each_other_off(yard, use_tool):
    use_tool("propose", action="resume_fleet", when="in 20 min", reason="Then carry on.")
    use_tool("propose", action="pause", reason="Pause.")
    later, pause = Approval.objects.order_by("id")
    Approval.objects.update(run_id=later.run_id)
    decisions.accept(later.id, ANN)
    wait(yard, 5)
    decisions.accept(pause.id, ANN)
    wait(yard, 20)
    assert Policy.current().mode == "auto"


@pytest.mark.parametrize("then", ["set_policy max_usd_per_day=300", "add_rule cap instances=9"])
def test_what_a_schedule_does_again_is_still_taken_back_at_its_figure(yard, then):
    before = Policy.current().max_usd_per_day
    order("every 1 h", then, until="pending > 50")
    for minutes in (60, 60, 5):
        yard.wait(minutes, every=minutes)
        wakeups.check()
    assert WakeUp.objects.active().count() == 2
    yard.world.add_jobs(100)
    wait(yard, 15)
    assert Policy.current().max_usd_per_day == before and not Rule.objects.filter(status="active").exists()


def test_a_new_value_for_one_limit_doesnt_make_another_temporary_one_last(yard):
    before = Policy.current().max_usd_per_day
    order("now", "set_policy max_usd_per_day=300 max_instances=30", until="pending > 50")
    wait(yard, 5)
    yard.set(max_instances=5)
    yard.world.add_jobs(100)
    wait(yard, 15)
    assert (Policy.current().max_usd_per_day, Policy.current().max_instances) == (before, 5)


def test_a_change_that_waits_for_an_instance_ends_when_that_is_gone(yard):
    worker = yard.worker().instance_id
    order("now", "set_policy max_usd_per_day=300", until=f"jobs of {worker} > 500")
    wait(yard, 5)
    do("destroy", instance=worker)
    wait(yard, 10)
    assert Policy.current().max_usd_per_day != 300


def test_after_a_restore_a_change_still_ends_at_a_figure_that_is_true_already(yard):
    order("now", "set_policy max_usd_per_day=300", until="pending > 50")
    wait(yard, 5)
    yard.world.add_jobs(100)
    recovery.recover()
    wait(yard, 15)
    assert Policy.current().max_usd_per_day != 300


def test_an_operator_cant_get_an_admins_operation_by_taking_back_or_restoring(yard):
    nightly = order("daily 22:00", "pause", until="06:00")
    do("cancel_wake_up", wake_up_id=nightly.id)
    cancellation = Change.objects.first()
    do("destroy_all")
    for change in (cancellation, Change.objects.first()):
        with pytest.raises(Forbidden):
            order("in 5 min", f"take_back {change.id}", by=OPERATOR)
    with pytest.raises(Forbidden):
        do("restore_wake_up", by=OPERATOR, wake_up_id=nightly.id)


@pytest.mark.parametrize(
    ("fault", "condition"),
    [
        (ApiFault.DEMAND_DOWN, "running of {} = 0"),
        (ApiFault.DEMAND_DOWN, "failed = 0"),
        (ApiFault.VAST_DOWN, "credit_usd > 0"),
    ],
)
def test_a_figure_that_cant_be_read_meets_no_condition(yard, fault, condition):
    yard.set(min_instances=1)
    order(f"in 90 min if {condition.format(yard.worker().instance_id)}", "set_policy max_usd_per_day=300")
    yard.world.inject(fault)
    yard.wait(90, every=30)
    wakeups.check()
    assert Policy.current().max_usd_per_day != 300 and "unknown" in news()


def test_a_broken_wake_up_keeps_no_other_from_coming(yard):
    order("in 5 min", "pause")
    broken = order("pending > 5", "pause")
    WakeUp.objects.filter(id=broken.id).update(conditions=[["forgotten", ">", 1, None]])
    wait(yard, 5)
    assert Policy.current().mode == "paused" and Alert.objects.filter(subject=f"Checking wake-up {broken.id}").exists()


def test_a_wake_up_of_an_archived_pool_can_be_cancelled(yard):
    do("add_pool", pool="render", image="render:1")
    wake_up = do("add_wake_up", when="pending > 5", then="add_rule floor instances=1", pool="render").row
    do("archive_pool", pool="render")
    assert do("cancel_wake_up", wake_up_id=wake_up.id).row.status == "cancelled"


def test_with_several_pools_a_card_says_whose_queue_stops_them_all(yard, use_tool):
    do("add_pool", pool="render", image="render:1")
    use_tool("propose", action="drain_all", when="pending = 0", reason="When it is done.")
    assert "those of pool default alone" in Approval.objects.get().effect


def test_a_card_that_is_accepted_after_its_time_doesnt_come_to_mean_tomorrow(yard, use_tool):
    use_tool("propose", action="drain_all", when=f"{now() + timedelta(minutes=10):%H:%M}", reason="Soon.")
    wait(yard, 15)
    with pytest.raises(FleetError, match="has passed"):
        decisions.accept(Approval.objects.get().id, ANN)


def test_a_rule_that_starts_with_its_wake_up_isnt_a_day_late_and_keeps_its_reason(yard):
    at = f"{now() + timedelta(minutes=10):%H:%M}"
    order(at, f"add_rule cap instances=2 starts_at={at} reason=Maintenance")
    wait(yard, 15)
    assert Rule.objects.get().starts_at <= now() and Rule.objects.get().reason == "Maintenance"


def test_an_export_that_is_applied_later_does_nothing_twice(yard):
    def apply():
        file = reading.read(exported.encode(), {})
        applying.apply(file, ANN, applying.preview(file, ANN))

    order("now", "add_rule cap instances=9", until="pending > 5000")
    wait(yard, 5)
    order("pending = 0", "pause")
    order("in 10 min if pending > 5", "drain_all")
    order("after 10 min if pending > 500", "drain_all", until="2h")
    exported = exporting.export()
    assert "take_back" not in exported
    wait(yard, 15)
    apply()
    assert WakeUp.objects.count() == 5

    WakeUp.objects.all().delete()  # as in another installation
    apply()
    assert [each.when for each in WakeUp.objects.all()] == ["when pending > 500", "when pending = 0"]


def test_the_site_leads_to_destroy_all_and_take_back_and_says_what_a_wake_up_will_do(yard, client_as):
    def page(name, role="operator"):
        return client_as(role).get(url_of(name)).text

    yard.rent()
    do("add_wake_up", when="in 1 h", about="The batch", then="drain_all")
    do("pause")
    take_back = operation_url("take_back", change_id=Change.objects.first().id)
    assert operation_url("destroy_all") in page("admin:index")
    assert take_back in page("admin:fleet_change_changelist")
    assert take_back not in page("admin:fleet_change_changelist", "viewer")
    assert "drain_all" in page("admin:agent_wakeup_changelist") and "<code>drain_all" in page("conversation:thread")
