import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from fleet.controls import rules
from fleet.core.values.steps import ActorKind
from fleet.errors import FleetError
from fleet.ledger.actors import Actor
from fleet.models import Instance, Policy, Rule
from fleet.sandbox.faults import ApiFault


def run(*arguments):
    call_command(*arguments, stdout=(out := StringIO()))
    return out.getvalue()


def test_status_before_any_watch_says_unknown(db):
    assert "Nothing has been observed yet" in run("status")
    assert "Demand: unknown" in run("status")
    assert json.loads(run("status", "--json"))["demand"]["pending"] is None


def test_status_shows_fleet_demand_spend_and_alerts(yard):
    instance = yard.worker()
    yard.world.add_jobs(5000, waited_minutes=200)
    yard.wait(1)

    text, data = run("status"), json.loads(run("status", "--json"))

    assert f"{yard.world.demand().pending} pending" in text
    assert "1 of 30 instances (1 working)" in text
    assert "Alert (" in text
    assert data["spend"]["usd_per_hour"] == pytest.approx(instance.price.per_hour)


def test_policy_sets_and_shows(db):
    assert run("policy", "--preset", "generic", "min_ram_gb=32").count("(was ") == 8
    assert "min_ram_gb=32\n" in run("policy")
    with pytest.raises(FleetError, match="not NAME=VALUE"):
        run("policy", "auto")


def test_drain_all_sees_the_job_through_with_no_server(yard):
    instance = yard.worker()
    yard.world.add_jobs(500)
    yard.wait(2)

    said = run("drain_all", "--sandbox")

    assert f"Release instance {instance.instance_id}: done" in said and "Nothing of ours bills" in said
    assert (Policy.current().mode, yard.world.instances, yard.world.books.jobs_lost) == ("paused", {}, 0)


@pytest.mark.parametrize("fault", [ApiFault.LIST_500, ApiFault.KEY_REVOKED])
def test_drain_all_fails_if_it_cannot_see_that_nothing_bills(yard, fault):
    yard.set(max_drain_minutes=1)
    yard.worker()
    yard.clock.advance(seconds=5)
    yard.world.inject(fault)
    with pytest.raises(CommandError, match="isn't drained"):
        run("drain_all", "--sandbox")


@pytest.mark.parametrize("words", [["drain_all"], ["do", "drain_all"]])
def test_drain_all_never_passes_off_the_sandbox_for_the_account(yard, words):
    yard.worker()
    with pytest.raises(CommandError, match="leave your real instances billing"):
        run(*words)
    assert Policy.current().mode == "auto"


def test_drain_all_says_when_its_account_is_not_at_vast_ai(db, settings):
    Policy.current()
    settings.SANDBOX = False
    settings.VAST_URL = "http://127.0.0.1:9"
    assert "VAST_URL points at 127.0.0.1" in run("drain_all", "--no-wait")


def test_rule_lists_confirms_and_ends(yard):
    rule = rules.add(Rule(kind="cap", usd_per_hour="3"), Actor(kind=ActorKind.MODEL))

    assert "Stay within $3.00/h" in run("rule")
    assert "(active)" in run("rule", "confirm", rule.id)
    assert "(ended)" in run("rule", "end", rule.id)
    with pytest.raises(CommandError, match="which rule"):
        run("rule", "end")


def test_adopt_lists_then_takes_all_or_none(yard):
    first, second = yard.world.rent_by_hand("a", name="a"), yard.world.rent_by_hand("b", name="prover-b")
    yard.wait(90, every=90)
    assert run("adopt").count("worker unknown") == 1

    with pytest.raises(FleetError, match="already mapped"):
        run("adopt", f"{first}=same", f"{second}=same")
    assert not Instance.objects.managed()

    run("adopt", "--all", f"{second}=prover-b")
    assert sorted(Instance.objects.managed().values_list("name", flat=True)) == ["a", "prover-b"]
