"""What people, programs and the model are told about bids."""

import io
from html import escape

import pytest
from django.core.management import call_command
from django.urls import reverse

from fleet.account import offers
from fleet.backtest import what_if
from fleet.controls import operations
from fleet.core.values.steps import StepKind
from fleet.errors import FleetError
from fleet.models import Instance
from fleet.operations import decisions, read
from fleet.reports import query, tables
from fleet.sandbox.arrivals import Shape
from fleetwarden.doctor import queue
from tests.fixtures.fleet import ANN, Yard
from tests.fixtures.pages import press, rows_of, scrape, text_of


@pytest.fixture
def yard(db, make_world, clock):
    return Yard(make_world(evictions_per_hour=0), clock)


def command(*arguments):
    out = io.StringIO()
    call_command(*map(str, arguments), stdout=out)
    return out.getvalue()


def asked(table, columns, where=""):
    found = query.run(tables.TABLES[table], where=where, group_by="", sort="", columns=columns)
    return [[row[name] for name in columns.split()] for row in found.rows]


def test_every_view_tells_of_the_same_eviction_and_the_same_saving(yard, api, as_viewer):
    assert "Bids" not in command("status") + text_of(as_viewer.get("/admin/"))
    yard.set(max_unattended_hours=None)
    plain, bid = yard.worker(), yard.worker(bid=True)
    yard.set(mode="observe")
    yard.clock.advance(hours=11, minutes=40)
    yard.wait(40, every=10)  # over midnight
    with pytest.raises(FleetError, match="isn't one"):
        command("sandbox", "--evict", plain.instance_id)
    command("sandbox", "--evict", bid.instance_id)
    yard.wait(2, every=2)

    bids, costs, metrics = api.get("/status")["bids"], api.get("/costs"), scrape(api)
    discount = bid.worker.tally.instead_per_hour - bid.price.per_hour
    assert (bids["instances"], bids["outbid"], bids["evictions"]) == (1, 1, 1)
    assert bids["discount_usd"] == pytest.approx(discount * bids["hours"], rel=0.1)
    assert 0 < bids["saved_usd"] < bids["discount_usd"]
    assert [day["evictions"] for day in costs["days"]] == [0, 1]
    assert costs["total"]["bids_saved_usd"] == pytest.approx(bids["saved_usd"]) == metrics["bids_saved_usd"]
    assert (metrics["evictions_total"], metrics["instances:outbid"], metrics["day_evictions:today"]) == (1, 1, 1)

    listed = {each["vast_id"]: each for each in api.items("/instances")}
    assert [listed[plain.instance_id][name] for name in ("is_bid", "on_demand_usd_per_hour")] == [False, None]
    outbid = listed[bid.instance_id]
    assert (outbid["phase"], outbid["is_bid"], outbid["evictions"]) == ("outbid", True, 1)
    assert outbid["usd_per_hour_now"] < outbid["usd_per_hour"] < outbid["on_demand_usd_per_hour"]
    assert [action["is_bid"] for action in api.items("/actions")] == [True, False]

    saved = f"${bids['saved_usd']:.2f}"
    assert f"had 1 eviction and saved about {saved} against renting on demand" in command("status")
    assert "Bids ran for" in command("status") and "gpus" not in command("status")
    pages = {
        "/admin/": f"Saved by bidding {saved}",
        reverse("admin:costs"): f"Saved by bidding {saved}",
        "/admin/fleet/instance/?rental=bid": "bid, 1 eviction",
        f"/admin/fleet/instance/{bid.pk}/change/": "while it is outbid",
        f"/admin/fleet/machine/{bid.machine_id}/change/": "Evictions 1",
        f"/admin/fleet/action/{bid.actions.get().pk}/change/": "A bid, which another renter can evict",
    }
    for path, words in pages.items():
        assert words in text_of(as_viewer.get(path)), path
    assert str(bid.instance_id) not in text_of(as_viewer.get("/admin/fleet/instance/?rental=on-demand"))
    assert [row["evictions"] for row in rows_of(as_viewer.get(reverse("admin:costs") + "?csv=days"))] == ["0", "1"]

    assert asked("instances", "instance phase evictions", "rental=bid") == [[bid.instance_id, "outbid", 1]]
    assert asked("machines", "machine", "evictions>0") == [[bid.machine_id]]
    assert asked("actions", "instance", "rental=on-demand") == [[plain.instance_id]]
    assert sum(usd for [usd] in asked("costs", "bids_saved_usd")) == pytest.approx(bids["saved_usd"])


@pytest.mark.parametrize(("button", "is_bid"), [("&bid=true", True), ("", False)])
def test_an_operator_chooses_between_a_bid_and_renting_on_demand(yard, as_operator, button, is_bid):
    yard.set(use_bids=True)
    path = f"/admin/do/rent/?offer_id={yard.best_offer().id}{button}"
    assert f'href="{escape(path)}"' in as_operator.get("/admin/fleet/offer/").text
    assert ("interrupts the job in hand" in text_of(as_operator.get(path))) is is_bid
    press(as_operator, path, reason="A test.")
    assert yard.world.instances[Instance.objects.get().instance_id].is_bid is is_bid


def test_a_confirmed_bid_is_not_rented_on_demand_when_bids_were_turned_off_meanwhile(yard, as_operator):
    yard.set(use_bids=True)
    quote = yard.best_offer()
    yard.set(use_bids=False)
    offers.refresh()
    said = press(as_operator, f"/admin/do/rent/?offer_id={quote.id}&bid=true")
    assert "bids are off" in said
    assert not yard.world.instances


def test_what_if_tries_bids_with_their_evictions(db, make_world, clock):
    yard = Yard(make_world(Shape("steady", 200)), clock)
    yard.set(max_wait_minutes=360)
    yard.wait(30, every=10)
    answer = what_if.ask(what_if.Question(policy={"use_bids": "true"}))
    assert answer.arrivals_per_hour == pytest.approx(200, rel=0.25)
    assert answer.evictions_per_hour == 0.1
    assert answer.without.evictions == 0 < answer.changed.evictions
    assert answer.changed.usd / answer.changed.jobs_started < answer.without.usd / answer.without.jobs_started


@pytest.mark.parametrize("minutes_before", [1, 4])
def test_drain_all_accounts_for_an_outbid_instance_and_one_that_was_draining(yard, minutes_before):
    staying, draining, bid = yard.worker(), yard.worker(), yard.worker(bid=True)
    yard.set(max_instances=3)  # so that the watch soon gives the outbid one up
    yard.world.evict(bid.instance_id)
    yard.wait(minutes_before, every=1)
    operations.act_on(draining, StepKind.RELEASE, ANN, "Too slow.")
    gone = bid.instance_id not in yard.world.instances

    lines = command("drain_all", "--sandbox", "--no-wait").splitlines()
    said = {each: [line for line in lines if str(each.instance_id) in line] for each in (staying, draining, bid)}
    assert [len(each) for each in said.values()] == [1, 1, 1]
    assert "already draining. Too slow." in said[draining][0] and "outbid" in said[bid][0]
    assert ("went at" in said[bid][0]) == gone == (minutes_before > 1)


@pytest.mark.parametrize(
    ("url", "advice"),
    [("redis://127.0.0.1?list=jobs", "your own code"), ("rq+redis://127.0.0.1", None), ("http://127.0.0.1", None)],
)
def test_turning_bids_on_warns_of_a_queue_that_drops_an_evicted_job(db, settings, url, advice):
    settings.DEMAND_URL, errors = url, io.StringIO()
    assert queue.bids().grade == "skip"
    card = decisions.propose(read("set_policy", {"use_bids": "true"}), ANN)
    for assignment in ("use_bids=true", "max_instances=4"):
        call_command("policy", assignment, stdout=io.StringIO(), stderr=errors)

    assert (
        errors.getvalue().count("Warning")
        == (queue.bids().grade == "warn")
        == ("eviction" in card.effect)
        == bool(advice)
    )
    assert not advice or all(advice in text for text in (errors.getvalue(), queue.bids().text, card.effect))


@pytest.mark.parametrize(("retry", "grade"), [("true", "ok"), ("false", "warn")])
def test_doctor_knows_whether_a_preset_runs_an_evicted_job_again(db, settings, retry, grade):
    settings.DEMAND_URL = "rq+redis://127.0.0.1"
    assignments = ("preset=rq", "use_bids=true", f"retry_lost_jobs={retry}")
    call_command("policy", *assignments, stdout=io.StringIO(), stderr=io.StringIO())

    assert queue.bids().grade == grade
