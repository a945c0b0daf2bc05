"""What is typed means the same on the site, in a command, in the API and in a tool."""

import io
from datetime import UTC, datetime, timedelta
from importlib import import_module

import pytest
from django.core.management import call_command

from agent.tools import ruling, simulating
from agent.triggers import occasions
from fleet import operations, store
from fleet.controls import policy
from fleet.errors import FleetError
from fleet.ledger.actors import person
from fleet.models import Policy, Rule, policy_checks
from fleet.operations.steering import SetPolicy
from fleet.workers import flaws
from tests.fleet.text.test_assignments import STRAY_COMMA


def command(*words):
    out = io.StringIO()
    call_command(*words, stdout=out, stderr=io.StringIO())
    return out.getvalue()


@pytest.fixture(params=["site", "command", "api", "tool"])
def add_cap(request, yard, as_operator, api):
    """Returns the rule, or None if it was refused."""

    def add(usd, **terms):
        given = {"usd_per_hour": usd, **terms}
        try:
            if request.param == "site":
                as_operator.post("/admin/fleet/rule/add/", {"terms": "cap usd_per_hour", "value": usd, **terms})
            elif request.param == "command":
                command("rule", "add", "cap", *(f"{name}={value}" for name, value in given.items()))
            elif request.param == "api":
                assert api.send("post", "/rules", {"kind": "cap", **given}).status_code in (201, 422)
            else:
                arguments = ruling.set_rule.bound(None).arguments(kind="cap", reason="", **given)
                ruling.rules.add(ruling.unsaved(arguments), person("ann"))
        except (FleetError, ValueError):
            return None
        return Rule.objects.first()

    return add


def test_a_rule_is_read_alike_everywhere(add_cap):
    for unclear in ({"usd": "1.200"}, {"usd": "2", "hours": "9-5"}, {"usd": "2", "days": "weeknights"}):
        assert add_cap(**unclear) is None

    rule = add_cap("2,50", days="Mon Wed Fri", hours="1-5pm", starts_at="Fri 9am")

    assert str(rule) == "Stay within $2.50/h (Mon, Wed, Fri, 13:00-17:00, UTC time)"
    assert f"{rule.starts_at:%a %H:%M}" == "Fri 09:00"


@pytest.mark.parametrize("term", ["instances", "ends_at", "hours", "days", "zone", "countries", "existing"])
@pytest.mark.parametrize("value", [True, {"a": 1}, [[1]], 2.5])
def test_a_rules_term_of_the_wrong_type_is_refused(yard, term, value):
    with pytest.raises(FleetError):
        operations.perform(operations.read("add_rule", {"kind": "cap", "instances": 2, term: value}), person("ann"))


def test_the_output_of_policy_can_be_fed_back(yard):
    yard.set(start_script="#!/bin/sh\nwork", environment="A=1", max_usd_per_job="0.125", gpu_names="RTX 4090,\n5090")
    before = Policy.objects.values().get()

    command("policy", *command("policy").splitlines())

    assert Policy.objects.values().get() | {"gpu_names": ""} == before | {"gpu_names": ""}
    assert Policy.current().values.gpu_names == Policy(**before).values.gpu_names
    with pytest.raises(FleetError, match="wasn't shown"):
        command("policy", "registry_login=(hidden)")
    assert "Set it again" in flaws.of(Policy(start_script="(hidden)"))[0]


def test_policy_is_validated_before_the_lock_and_a_stored_fault_stops_no_pause(yard, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store, "locked", lambda: pytest.fail("It took the lock."))
        with pytest.raises(FleetError, match=r"Line 2 .* CONFIG"):
            policy.change({"environment": f"A=1\n{STRAY_COMMA}"}, "ann")

    Policy.objects.update(environment=STRAY_COMMA)
    assert "environment" in policy_checks.problems(Policy.current())
    assert policy.change({"mode": "paused"}, "ann")


def test_a_change_made_just_before_the_lock_is_not_overwritten(yard):
    mine = SetPolicy.over(Policy.current(), {"max_instances": 9})
    policy.change({"max_instances": 1}, "bob")

    with pytest.raises(FleetError, match="just changed max_instances"):
        operations.perform(mine, person("ann"))


def test_what_if_drops_no_rule(yard):
    assert len(simulating._rules(";".join(f"cap instances={count}" for count in range(1, 8)))) == 7
    with pytest.raises(FleetError, match="At most 20 rules"):
        simulating._rules("cap instances=1;" * 21)


@pytest.mark.parametrize(("night", "due"), [((3, 29), "01:30"), ((10, 25), "00:30")])
def test_a_daily_wake_up_comes_once_on_a_night_when_the_clocks_change(night, due):
    now = datetime(2026, *night, tzinfo=UTC) - timedelta(hours=1)
    wake_up = occasions.read("daily 02:30", "Europe/Oslo", now)
    sent = []
    for _ in range(6 * 60):
        now += timedelta(minutes=1)
        if wake_up.next_at <= now:
            sent.append(f"{now:%H:%M}")
        wake_up.next_at = occasions.following(wake_up, now)

    assert sent == [due]


def test_release_2s_schedules_keep_their_times():
    read = import_module("agent.migrations.0008_wake_ups_repeat_like_rules").days_and_times

    assert read("5 8 * * mon,fri") == {"days": ["mon", "fri"], "times": ["08:05"]}
    assert read("15 2-23/8 * * *")["times"] == ["02:15", "10:15", "18:15"]
