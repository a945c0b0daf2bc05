"""Pages, `status`, the model's observation, the API and the metrics say the same, and only what is so."""

import io
from datetime import timedelta

import pytest
from django.core.management import call_command

from agent.run import service
from conversation.models import Kind, Message
from fleet.controls import operations, rules
from fleet.core.values.steps import StepKind
from fleet.models import Action, Approval, Instance, Policy, Rule
from fleet.reports.status import status
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import State
from fleet.watch import watch
from tests.fixtures.fleet import ANN
from tests.fixtures.pages import DECIDE, press, scrape, text_of

INSTANCES = "/admin/fleet/instance/"


def status_command():
    out = io.StringIO()
    call_command("status", stdout=out)
    return out.getvalue()


def read(client, url="/admin/"):
    return text_of(client.get(url))


def step(client, kind, instance):
    return press(client, f"/admin/do/{kind}/?instance={instance.label}")


def test_a_job_that_has_waited_too_long_is_late_everywhere(yard, model, as_viewer, api):
    for _ in range(2):
        yard.worker()
    yard.world.add_jobs(12, waited_minutes=299)
    yard.wait(1)
    model.script = ["Noted."]
    service.run_agent(force=True)

    observation = Message.objects.filter(kind=Kind.OBSERVATION).get().text
    assert (api.get("/status")["demand"]["oldest_pending_seconds"], Policy.current().max_wait_minutes) == (18_000, 120)
    for text in (read(as_viewer), status_command(), observation):
        assert "Work is late" in text and "Work is on time" not in text
    assert api.get("/status")["capacity"]["late"] and scrape(api)["work_late"] == 1


def test_instances_are_marked_stale_with_their_age_while_listings_fail(yard, as_viewer, api):
    instance = yard.worker()
    urls = ("/admin/", INSTANCES, f"{INSTANCES}{instance.pk}/change/", "/admin/costs/", "/admin/fleet/machine/")
    assert not any("stale" in text for text in (status_command(), *(read(as_viewer, url) for url in urls)))

    yard.world.inject(ApiFault.LIST_500)
    yard.wait(30, every=15)

    for page in (read(as_viewer, url) for url in urls):
        assert "stale" in page and "30 min ago" in page and "reports it running" not in page
    assert "working stale" in read(as_viewer, INSTANCES)
    assert "last listed them 30 min ago" in status_command() and "The credit is stale" in status_command()
    assert api.get("/status")["fleet"]["stale"] and api.items("/instances")[0]["stale"]
    assert scrape(api)["fleet_known"] == 0 and "credit_usd" not in scrape(api)

    yard.world.clear()
    yard.wait(1)
    assert "stale" not in read(as_viewer, INSTANCES) and not api.get(f"/instances/{instance.pk}")["stale"]


def test_counts_of_jobs_are_marked_stale_while_the_queue_is_down(yard, as_viewer, api):
    yard.worker()
    yard.world.inject(ApiFault.DEMAND_DOWN)
    yard.wait(30, every=15)

    assert "The counts of jobs are stale. The queue was last read 30 min ago" in read(as_viewer, "/admin/costs/")
    assert "Cost per job stale" in read(as_viewer)
    assert "work_late" not in scrape(api)


@pytest.mark.parametrize("watched", [False, True])
def test_an_account_that_was_never_read_is_unknown_and_not_empty(db, world, clock, as_operator, api, watched):
    if watched:
        world.inject(ApiFault.KEY_REVOKED)
        watch()

    pages = [read(as_operator, url) for url in ("/admin/", INSTANCES, "/admin/costs/")]
    for text in (*pages, status_command()):
        assert "unknown" in text
        assert not any(claim in text for claim in ("No instance is", "none rented", "$0.00/h", "$0.00 of"))
    assert api.get("/status")["fleet"]["stale"]
    assert not {"instances:working", "spend_usd:hour", "day_cost_usd:today"} & scrape(api).keys()
    assert "vast.ai hasn't confirmed that" in press(as_operator, "/admin/do/drain_all/")


@pytest.mark.parametrize("drained", [True, False])
def test_an_instance_that_vast_ai_shows_late_is_never_called_gone_while_it_bills(yard, api, drained):
    yard.world.inject(ApiFault.CREATE_APPEARS_LATE, 1)
    instance = yard.rent().instance
    if drained:
        assert "1 instance still bills" in api.post("/drain-all")["billing"]

    for _ in range(5):
        yard.wait(5)
        assert api.get("/status")["spend"]["usd_per_hour"] == pytest.approx(instance.price.per_hour)
        assert "fleet_drained" not in yard.alerts() and not Action.objects.filter(outcome__contains="gone")

    yard.wait(25)
    assert (yard.world.instances, Instance.objects.get().phase) == ({}, "gone")
    assert ("fleet_drained" in yard.alerts()) == drained


def test_drain_everything_says_what_still_bills_and_later_that_nothing_does(yard, as_admin):
    usd = sum(yard.worker().price.per_hour for _ in range(2))
    yard.set(mode="approve")
    yard.world.inject(ApiFault.DEMAND_DOWN)

    [_, said] = as_admin.post("/admin/do/drain_all/", follow=True).context["messages"]
    assert said.level_tag == "warning" and f"2 instances still bill, at ${usd:.2f} an hour" in said.message
    assert "For 2 of them, the last step" in said.message and "by 12:32 UTC" in said.message
    yard.wait(25)
    assert "2 instances still bill" in read(as_admin) and "fleet_drained" not in yard.alerts()

    yard.wait(15)
    assert not yard.world.instances and "Nothing of ours bills" in yard.alerts()["fleet_drained"].text
    assert (
        "Resume in approve" in read(as_admin)
        and 'href="/admin/do/resume_fleet/">Resume' in as_admin.get("/admin/").text
    )
    press(as_admin, "/admin/do/resume_fleet/")
    yard.wait(1)
    assert "fleet_drained" not in yard.alerts()


def test_a_launch_that_never_showed_up_is_named_when_the_fleet_is_called_drained(yard, api):
    yard.world.inject(ApiFault.CREATE_502, 1)
    yard.world.inject(ApiFault.CREATE_APPEARS_LATE, 1)
    yard.rent()
    api.post("/drain-all")
    yard.wait(25)
    assert yard.world.instances and "A recent launch never showed up" in yard.alerts()["fleet_drained"].text


@pytest.mark.parametrize("minutes", [0, 10])
def test_a_stopped_instance_shows_its_disks_price_and_is_never_back_at_work(yard, as_operator, api, minutes):
    instance = yard.worker()
    disk, running = f"${instance.disk_per_hour:.3f}", f"${instance.price.per_hour:.3f}"
    step(as_operator, "stop", instance)
    yard.wait(minutes)
    for url in (INSTANCES, f"{INSTANCES}{instance.pk}/change/"):
        assert disk in read(as_operator, url) and running not in read(as_operator, url)
    assert api.items("/instances")[0]["usd_per_hour_now"] == pytest.approx(float(instance.disk_per_hour))

    assert "It is stopped and holds no work" in step(as_operator, "release", instance)
    assert "Resume" not in read(as_operator, f"{INSTANCES}{instance.pk}/change/")
    assert "is stopped, so it can't go back to work" in step(as_operator, "resume", instance)
    assert Instance.objects.get().phase == "draining"


def test_a_booting_instance_is_not_back_at_work_either(yard, as_operator):
    instance = yard.rent().instance
    yard.world.force(instance.instance_id, State.WARMING)
    yard.wait(1)
    step(as_operator, "release", instance)
    assert "It was resumed, and is warming." in step(as_operator, "resume", instance)


@pytest.mark.parametrize("fault", [ApiFault.CREATE_OFFER_GONE, ApiFault.SEARCH_500])
def test_an_approval_that_comes_to_nothing_says_so_on_the_page_and_in_the_conversation(yard, as_operator, fault):
    proposal = yard.proposals()[0]
    card = Approval.objects.get(subject_id=proposal.pk)
    yard.wait(11)
    yard.world.inject(fault)

    [said] = as_operator.post(DECIDE, {"approval": card.pk, "accept": "1"}, follow=True).context["messages"]

    proposal.refresh_from_db()
    assert said.level_tag == "error" and proposal.outcome in said.message and not yard.world.instances
    assert proposal.outcome in Message.objects.filter(text__contains="operator approved").get().text


def test_the_runway_counts_instances_that_are_not_ours(yard, api):
    yard.worker()
    alone = api.get("/status")["spend"]
    Instance.objects.create(
        label="vast-1",
        owner="foreign",
        phase="working",
        machine_id=1,
        gpu_per_hour=9 * alone["usd_per_hour"],
        **dict.fromkeys(("phase_since", "requested_at"), yard.clock.now()),
    )
    assert api.get("/status")["spend"]["runway_hours"] == pytest.approx(alone["runway_hours"] / 10)


def test_renting_links_to_the_new_instance(yard, as_operator):
    page = as_operator.post(f"/admin/do/rent/?offer_id={yard.best_offer().id}", follow=True)
    assert f'href="{INSTANCES}{Instance.objects.get().pk}/change/">Open the instance' in page.text


def test_jobs_that_were_already_late_when_they_appeared_count_as_late(yard):
    yard.worker()
    yard.world.add_jobs(20, waited_minutes=300)
    yard.wait(40)
    today = status().today
    assert today.jobs_late >= 15 and today.jobs_on_time <= 5


def test_the_dashboard_opens_when_the_forecast_fails(yard, as_admin, monkeypatch):
    yard.worker()
    monkeypatch.setattr("fleet.core.forecast.need.outlook", lambda *_: 1 / 0)
    assert "Drain everything" in as_admin.get("/admin/").text


def test_a_rollout_that_a_keep_rule_holds_up_says_so(yard, as_admin):
    rules.add(Rule(kind="keep", vast_id=yard.worker().instance_id, ends_at=yard.clock.now() + timedelta(days=1)), ANN)
    yard.set(image="new/image:1")
    operations.start_rollout()
    yard.run_planner()
    assert "keeps instance" in as_admin.get("/admin/").text


def test_the_difference_from_charges_is_unknown_until_compared_and_then_says_its_age(yard, as_viewer):
    yard.worker()
    assert "Difference from charges unknown" in read(as_viewer, "/admin/costs/")
    yard.wait(60, every=60)
    yard.world.inject(ApiFault.LIST_500)
    yard.wait(20, every=20)
    assert "as compared 20 min ago" in read(as_viewer, "/admin/costs/")
    yard.wait(60, every=60)
    assert "as compared 1 h 20 min ago" in read(as_viewer, "/admin/costs/")


def test_credit_that_is_hardly_used_lasts_over_a_year(yard, as_viewer):
    yard.world.set_credit(100_000)
    operations.act_on(yard.worker(), StepKind.DESTROY, ANN)
    yard.wait(1)
    assert "(lasts over a year at the last day's pace)" in status_command()
    assert "Runway over a year" in read(as_viewer)


def test_the_capacity_tile_names_the_booting_workers_that_fill_its_bar(yard, as_viewer):
    yard.world.add_jobs(300, waited_minutes=30)
    yard.rent()
    yard.wait(1)
    capacity = status().capacity
    assert f"0 ready and {capacity.booting:,.0f} booting, for a need of {capacity.need:,.0f}" in read(as_viewer)
