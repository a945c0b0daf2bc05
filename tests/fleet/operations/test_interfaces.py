"""Each operation is on the site, in the API and in a command, with the same role, words and errors."""

import io
from urllib.parse import urlencode

import pytest
from django.core.management import call_command

from agent.memory import knowledge
from agent.triggers import wakeups
from fleet import alerts
from fleet.controls import operations, pools, rules
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.core.values.steps import StepKind
from fleet.models import Change, FleetState, Instance, Policy, Rule
from fleet.operations import DECLARED
from tests.fixtures.fleet import ANN
from tests.fixtures.pages import text_of


def worker(yard, *steps):
    instance = yard.worker()
    for kind in steps:
        operations.act_on(instance, StepKind(kind), ANN)
    return {"instance": instance.instance_id}


def after(*changes, **arguments):
    """A scene that has a worker, and then these changes of Policy."""

    def set_up(yard):
        yard.worker()
        yard.world.add_jobs(50)
        yard.wait(10)
        for values in changes:
            yard.set(**values)
        return arguments

    return set_up


def rolling_out(yard):
    after({"image": "prover:2"})(yard)
    operations.start_rollout()
    return {}


def stranger(yard):
    instance_id = yard.world.rent_by_hand("theirs")
    yard.wait(1)
    return {"instance": instance_id, "worker": "mine"}


def alert(yard):
    return {"alert_id": alerts.raise_alert(Concern(kind=AlertKind.CREDIT_LOW, text="Low.")).id}


def banned(yard):
    operations.ban(77, "bob")
    return {"change_id": Change.objects.first().id}


def wake_up(yard):
    return {"wake_up_id": wakeups.add("daily 08:00", "Look.", "bob").id}


# For each operation: what sets its scene and gives its arguments, and words of its answer.
CASES = {
    "pause": (lambda yard: {}, "Paused."),
    "resume_fleet": (after({"mode": "approve"}, {"mode": "paused"}), "The mode is approve."),
    "set_mode": (lambda yard: {"mode": "Observe"}, "The mode is observe."),
    "drain_all": (after(), "Paused"),
    "destroy_all": (after(), "Paused"),
    "try_one_worker": (lambda yard: {}, "Rented as instance"),
    "start_rollout": (after({"image": "prover:2"}), "Workers to replace: 1."),
    "switch_image": (after(image="prover:2"), "The image is prover:2. Workers to replace: 1."),
    "cancel_rollout": (rolling_out, "The rollout is cancelled."),
    "go_back": (after({"image": "prover:2"}), "back on the last settings"),
    "rent": (lambda yard: {"offer_id": yard.best_offer().id}, "Rented as instance"),
    "release": (worker, "It is draining"),
    "resume": (lambda yard: worker(yard, "release"), "It was resumed"),
    "stop": (worker, "It is stopped."),
    "start": (lambda yard: worker(yard, "stop"), "It is starting."),
    "restart": (worker, "Its container is restarting."),
    "destroy": (worker, "it is gone"),
    "adopt": (stranger, "adopted as the worker mine"),
    "set_policy": (lambda yard: {"max_usd_per_hour": "2,50"}, "max_usd_per_hour: 15 → 2.5"),
    "add_rule": (lambda yard: {"kind": "cap", "usd_per_hour": "2,50"}, "Stay within $2.50/h"),
    "end_rule": (lambda yard: {"rule_id": rules.add(Rule(kind="cap", instances=2), ANN).id}, "has ended"),
    "ban": (lambda yard: {"machine_id": 77}, "Machine 77 is banned."),
    "unban": (lambda yard: {"machine_id": operations.ban(77, "bob").id}, "may be rented again"),
    "add_pool": (lambda yard: {"pool": "render", "image": "render:2"}, "Added the pool render."),
    "archive_pool": (lambda yard: {"pool": pools.add("render", {}, "bob").name}, "Archived the pool render."),
    "acknowledge": (alert, "acknowledged"),
    "snooze": (lambda yard: alert(yard) | {"ends_at": "14:00"}, "snoozed until 2026-03-02 14:00 UTC"),
    "add_note": (lambda yard: {"text": "Fridays are busy."}, "is saved"),
    "edit_note": (lambda yard: {"note_id": knowledge.add("A fact.", "bob").id, "pinned": "yes"}, "is pinned"),
    "add_wake_up": (lambda yard: {"when": "daily 08:00", "about": "Look."}, "is set"),
    "cancel_wake_up": (wake_up, "is cancelled"),
    "restore_wake_up": (
        lambda yard: {"wake_up_id": wakeups.cancel(wake_up(yard)["wake_up_id"], "bob").id},
        "set again",
    ),
    "take_back": (banned, "may be rented again"),
    "reset_conversation": (lambda yard: {}, "A new conversation has begun."),
}
LOGGED_AS = {"take_back": "unban"}
NOT_LOGGED = {"run_now", "test_alerts", "undo"}  # two change nothing by themselves, and test_undoing.py has the last


@pytest.fixture
def interfaces(client_as, program_as):
    """Each does an operation as an admin, and returns whether that worked and what was said."""

    def site(name, arguments):
        client = client_as("admin")
        page = client.post(f"/admin/do/{name}/?{urlencode(arguments)}", {"reason": "Because."}, follow=True)
        errors = [each for each in page.context["messages"] if each.level_tag == "error"]
        return bool(page.redirect_chain) and not errors, text_of(page)

    def api(name, arguments):
        response = program_as("admin").send("post", f"/operations/{name}", arguments | {"reason": "Because."})
        return response.status_code == 200, response.json().get("text") or response.json()["error"]

    def command(name, arguments):
        said, words = io.StringIO(), [f"{key}={value}" for key, value in arguments.items()]
        try:
            call_command("do", name, *words, "reason=Because.", "--sandbox", stdout=said, stderr=said)
        except Exception as error:
            return False, str(error)
        return True, said.getvalue()

    return {"site": site, "api": api, "command": command}


def test_every_operation_has_a_case():
    assert CASES.keys() | NOT_LOGGED == DECLARED.keys()


@pytest.mark.parametrize("via", ["site", "api", "command"])
@pytest.mark.parametrize("name", CASES)
def test_it_is_done_and_logged(yard, interfaces, name, via):
    set_up, words = CASES[name]
    arguments = set_up(yard)
    assert DECLARED[name](**arguments).describe()

    done, said = interfaces[via](name, arguments)

    assert done and words in said
    change = Change.objects.filter(via=via, operation=LOGGED_AS.get(name, name)).get()
    assert change.actor == "person" and "Because." in change.reason


@pytest.mark.parametrize("via", ["site", "api", "command"])
@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("release", {"instance": 5}, "There is no instance 5."),
        ("ban", {"machine": 5}, "Did you mean machine_id?"),
        ("unban", {"machine_id": 5}, "Machine 5 isn't banned."),
        ("resume_fleet", {}, "The fleet isn't paused."),
        ("cancel_rollout", {}, "No rollout is under way."),
        ("set_policy", {"max_usd_per_day": "1.200"}, "could mean 1200 or 1.2"),
        ("add_rule", {"kind": "cap", "instances": "2.5"}, "Enter a whole number."),
        ("set_mode", {"mode": "fast"}, "'observe', 'approve', 'auto' or 'paused'"),
    ],
)
def test_a_refusal_is_the_same_everywhere_and_never_a_success(yard, interfaces, via, name, arguments, cause):
    done, said = interfaces[via](name, arguments)
    assert not done and not Change.objects.filter(via=via).exists()
    assert cause in said or (via, name) == ("site", "ban")  # the page asks for the missing id


def test_a_step_that_the_guard_refuses_is_no_success(yard, api):
    yard.set(max_instances=0)
    assert "max_instances" in api.post("/operations/rent", {"offer_id": yard.best_offer().id}, 409)["error"]


def test_pausing_and_draining_may_be_repeated(yard, api):
    for path in ("/operations/pause", "/pause", "/operations/drain_all", "/drain-all") * 2:
        api.post(path)


def test_the_api_asks_before_a_limit_is_removed_or_raised_tenfold(yard, program_as):
    admin = program_as("admin")
    assert "from 250 to 2500?" in admin.patch("/policy", {"max_usd_per_day": 2500}, 409)["error"]
    assert "Remove the" in admin.post("/operations/set_policy", {"max_unattended_hours": None}, 409)["error"]
    assert Policy.current().max_usd_per_day == 250
    assert admin.patch("/policy?confirm=true", {"max_usd_per_day": 2500})["max_usd_per_day"] == 2500


def test_the_page_asks_too_and_does_only_what_it_showed(yard, as_admin):
    url = "/admin/do/set_policy/?max_usd_per_day=2500"
    form = as_admin.post(url).context["form"]
    answer = {name: form[name].value() for name in ("shown", "confirmed")}
    assert Policy.current().max_usd_per_day == 250
    yard.set(max_usd_per_day=2499)
    assert "Somebody has changed max_usd_per_day to 2499" in text_of(as_admin.post(url, answer, follow=True))


def test_a_dry_run_changes_nothing(yard, api):
    said = api.post("/operations/destroy?dry_run=true", worker(yard))
    assert "deleted at once" in said["text"] and Instance.objects.get().phase == "working"


def test_a_live_account_goes_to_auto_only_with_a_daily_limit_that_a_person_chose(yard, as_admin, settings):
    Policy.objects.update(mode="observe")
    settings.SANDBOX = False
    FleetState.change(kind="live")
    url = "/admin/do/set_mode/?mode=auto"
    assert "Choose a daily limit" in text_of(as_admin.post(url))
    with pytest.raises(Exception, match="Choose a daily limit"):
        call_command("policy", "mode=auto")
    as_admin.post(url, {"max_usd_per_day": "250"})
    assert Policy.current().mode == "auto"
    for mode in ("paused", "auto"):
        yard.set(mode=mode)


def test_a_restarted_worker_warms_up_and_works_again_with_no_blame(yard, api):
    arguments = worker(yard)
    yard.world.add_jobs(500)
    api.post("/operations/restart", arguments)
    assert Instance.objects.get().phase == "warming"
    yard.wait(15, every=1)
    assert Instance.objects.values_list("phase", "fault").get() == ("working", "")


def test_a_snoozed_alert_is_silent_until_its_time_unless_it_gets_worse(yard, api, settings, loopback):
    settings.ALERT_URLS = [loopback.url.replace("http", "json")]
    raised = alerts.raise_alert(Concern(kind=AlertKind.FROM_MODEL, text="Look.", severity="critical"))
    yard.wait(1)
    api.post("/operations/snooze", {"alert_id": raised.id, "ends_at": "3h"})
    yard.wait(170, every=85)
    assert len(loopback.asked) == 1
    yard.wait(15)
    assert len(loopback.asked) == 2

    mild = alerts.raise_alert(Concern(kind=AlertKind.FROM_MODEL, subject="other", text="Hm."))
    api.post("/operations/snooze", {"alert_id": mild.id})
    alerts.raise_alert(Concern(kind=AlertKind.FROM_MODEL, subject="other", text="Worse.", severity="critical"))
    yard.wait(1)
    assert "Worse." in loopback.asked[-1].json["message"]


@pytest.mark.parametrize("word", ["pending = 0 and running = 0", "pending >= 500", "when=pending = 0"])
def test_the_first_argument_of_a_command_may_hold_an_equals_sign(yard, word):
    call_command("do", "add_wake_up", word, "then=drain_all", "until=08:00", stdout=(said := io.StringIO()))
    assert "Wake-up" in said.getvalue() and "pending" in said.getvalue()
