import io
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command

from fleet.account import offers
from fleet.controls import policy
from fleet.core.values.policy import Mode, PolicyValues
from fleet.errors import FleetError
from fleet.models import Policy, PolicyChange

pytestmark = pytest.mark.django_db


def test_the_defaults_are_the_cores_and_a_live_account_starts_in_observe(settings):
    settings.SANDBOX = False

    assert replace(Policy.current().values, worker_version="") == PolicyValues(
        mode=Mode.OBSERVE, disk_gb=200, download_gb=150
    )


def test_values_are_read_as_people_type_them():
    typed = [
        "Max-Usd-Per-Hour= $3.50",
        "mode=Approve",
        "verified_only=no",
        "max_usd_per_month=",
        "gpu_names=RTX_4090, L40S",
    ]

    policy.change(policy.parse(typed), "ann")

    values = Policy.current().values
    assert (values.max_usd_per_hour, values.mode, values.verified_only) == (3.5, Mode.APPROVE, False)
    assert (values.max_usd_per_month, values.gpu_names) == (None, ("RTX 4090", "L40S"))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"max_usd_hour": "3"}, "Did you mean max_usd_per_hour"),
        ({"max_usd_per_hour": "-1"}, "max_usd_per_hour"),
        ({"max_usd_per_hour": "NaN"}, "max_usd_per_hour"),
        ({"max_usd_per_hour": ""}, "max_usd_per_hour"),
        ({"max_usd_per_hour": None}, "max_usd_per_hour"),
        ({"max_instances": "many"}, "max_instances"),
        ({"max_instances": 2.5}, "max_instances"),
        ({"max_instances": [3]}, "max_instances"),
        ({"image": ["a"]}, "image"),
        ({"expected_jobs_per_hour": "nan"}, "expected_jobs_per_hour"),
        ({"mode": "fast"}, "observe, approve, auto, paused"),
        ({"min_instances": 31}, "more than max_instances"),
        ({"download_gb": 500}, "doesn't fit"),
        ({"context_tokens": 2000}, "context_tokens"),
        ({"image": ""}, "needs an image"),
        ({"image": "a\x00b"}, "isn't text"),
        ({"ports": "80; eighty"}, "'eighty' is not a port"),
        ({"ports": "70000"}, "is not a port"),
        ({"environment": "A=1\noops"}, "Line 2"),
        ({"environment": "CURIO_NODE_NAME=same"}, "its own CURIO_NODE_NAME"),
    ],
)
def test_a_bad_value_names_its_cause_and_changes_nothing(values, cause):
    with pytest.raises(FleetError, match=cause):
        policy.change({"max_usd_per_day": 1, **values}, "ann")

    assert Policy.current().max_usd_per_day == 250


def test_our_keys_cannot_be_handed_to_hosts(settings):
    settings.VAST_API_KEY = "the-account-key"

    with pytest.raises(FleetError, match="holds your VAST_API_KEY"):
        policy.change({"start_script": "vastai set api-key the-account-key"}, "ann")


def test_the_history_has_each_change_but_no_secret():
    policy.change({"max_usd_per_day": Decimal("100"), "environment": "DB=hunter2hunter2"}, "ann")
    assert policy.change({"max_usd_per_day": "100.00"}, "bob") is None

    change = PolicyChange.objects.get()
    assert (change.author, change.changes) == (
        "ann",
        {"max_usd_per_day": ["250", "100"], "environment": ["", "(hidden)"]},
    )


def test_scripts_lose_their_carriage_returns_and_variables_their_quotes():
    policy.change({"start_script": "a\r\nb", "environment": "# note\r\nexport A='1 2'\r\nB=x=y"}, "ann")

    assert (Policy.current().start_script, Policy.current().variables) == ("a\nb", {"A": "1 2", "B": "x=y"})


def test_only_the_workers_settings_make_a_new_version():
    first = Policy.current().worker_version
    policy.change({"max_instances": 3}, "ann")
    assert Policy.current().worker_version == first

    policy.change({"environment": "A=1"}, "ann")
    assert Policy.current().worker_version != first


def test_a_new_filter_gets_a_new_search(yard):
    offers.refresh()
    yard.set(**policy.PRESETS["generic"])

    offers.refresh()

    assert min(offer.quote.host.cpu_ram_gb for offer in offers.ranked()) < 240


def test_every_problem_is_named_at_once():
    with pytest.raises(FleetError) as refusal:
        policy.change({"max_usd_per_day": "800 euro", "disk_gb": "2", "min_instances": "31"}, "ann")

    assert refusal.value.problems.keys() == {"max_usd_per_day", "disk_gb", "min_instances"}


@pytest.mark.parametrize(
    ("terminal", "answer", "options", "limit"),
    [(True, "\n", [], 15), (True, "y\n", [], 250), (True, "", ["--yes"], 250), (False, "", [], 250)],
)
def test_the_command_asks_a_person_before_a_tenfold_limit(monkeypatch, terminal, answer, options, limit):
    keyboard = io.StringIO(answer)
    keyboard.isatty = lambda: terminal
    monkeypatch.setattr("sys.stdin", keyboard)

    with suppress(CommandError):
        call_command("policy", "max_usd_per_hour=250", *options)

    assert Policy.current().max_usd_per_hour == limit


def test_the_api_takes_a_number_as_text_too(program_as):
    admin = program_as("admin")

    assert admin.patch("/policy", {"max_usd_per_hour": "2,50"})["max_usd_per_hour"] == 2.5
    assert "could mean 1200 or 1.2" in admin.patch("/policy", {"max_usd_per_day": "1,200"}, 422)["error"]
    assert "max_instances" in admin.patch("/policy", {"max_instances": True}, 422)["error"]
