from decimal import Decimal

import pytest

from fleet.controls import policy
from fleet.models import Policy, PolicyChange
from fleet.models.policy import GROUPS
from tests.fixtures.forms import Boxes, send
from tests.fixtures.pages import press, text_of

URL = "/admin/fleet/policy/"
SECRETS = {"environment": "DB_PASSWORD=hunter2", "start_script": "prove --key sesame\nwait", "registry_login": "-p tok"}


def filled(response):
    """What a browser would send for the form as it is shown."""
    form, data = response.context["form"], {}
    for field in form:
        shown = form.data[field.html_initial_name] if form.is_bound else field.value()
        for name, value in ((field.name, field.value()), (field.html_initial_name, shown)):
            data[name] = "" if value is None else str(value).replace("\n", "\r\n")
    return data


def test_every_field_is_in_one_group():
    assert sorted(name for names in GROUPS.values() for name in names) == sorted(policy.FIELDS)


def test_saving_records_only_what_was_edited(as_admin):
    policy.change(SECRETS, "ann")
    press(as_admin, URL, **filled(as_admin.get(URL)) | {"max_usd_per_hour": "4.5"})
    change = PolicyChange.objects.first()
    assert (change.author, change.changes) == ("admin", {"max_usd_per_hour": ["15", "4.5"]})
    assert "max_usd_per_hour: 15 → 4.5" in text_of(as_admin.get("/admin/fleet/change/?subject=policy"))


def test_a_form_left_open_undoes_no_pause_or_limit(as_admin):
    left_open = filled(as_admin.get(URL))
    policy.change({"mode": "paused", "max_usd_per_day": 20, "verified_only": False}, "ann")
    press(as_admin, URL, **left_open | {"max_wait_minutes": "60"})
    saved = Policy.current()
    assert (saved.mode, saved.max_usd_per_day, saved.verified_only, saved.max_wait_minutes) == ("paused", 20, False, 60)


def test_editing_what_somebody_else_has_changed_takes_a_second_save(as_admin):
    left_open = filled(as_admin.get(URL))
    policy.change({"max_usd_per_day": 20}, "ann")
    warned = as_admin.post(URL, left_open | {"max_usd_per_day": "100"})
    assert "Somebody changed this to 20" in text_of(warned)
    assert Policy.current().max_usd_per_day == 20
    press(as_admin, URL, **filled(warned))
    assert Policy.current().max_usd_per_day == Decimal(100)


@pytest.mark.parametrize(
    ("field", "value", "problem"),
    [
        ("min_instances", "31", "more than max_instances"),
        ("max_usd_per_hour", "-1", "greater than or equal to 0"),
        ("max_instances", "", "required"),
        ("min_ram_gb", "nan", "Enter a number"),
        ("environment", "just words", "Line 1 is not NAME=VALUE"),
        ("image", "a\x00b", "Null characters"),
    ],
)
def test_a_bad_value_is_named_and_the_other_edits_are_kept_on_the_page(as_admin, field, value, problem):
    response = as_admin.post(URL, filled(as_admin.get(URL)) | {field: value, "max_wait_minutes": "77"})
    assert problem in text_of(response)
    assert response.context["form"]["max_wait_minutes"].value() == "77"
    assert not PolicyChange.objects.exists()


def test_only_admins_see_secrets_or_save(as_operator, as_admin):
    policy.change(SECRETS, "ann")
    seen = as_operator.get(URL).text + as_operator.get("/admin/fleet/change/?subject=policy").text
    for secret in ("hunter2", "sesame", "-p tok"):
        assert secret not in seen
        assert secret in as_admin.get(URL).text
    assert as_operator.post(URL, filled(as_admin.get(URL)) | {"max_instances": "99"}).status_code == 403


def test_choosing_a_preset_keeps_unsaved_edits_and_saves_nothing(yard, as_admin):
    yard.worker()
    switched = send(as_admin, as_admin.get(URL), preset="rq", max_usd_per_day="40", min_vram_gb="24")
    text = text_of(switched)
    assert "Nothing is saved yet. With this preset: Least RAM (GB) 16" in text and "is kept: Least VRAM (GB)" in text
    assert not PolicyChange.objects.exists()
    assert not {"task_types", "usd_per_fil"} & {
        box.name for _, boxes in switched.context["form"].groups() for box in boxes
    }

    assert "start a rollout" in text_of(send(as_admin, switched))
    saved = Policy.current()
    assert (saved.preset, saved.min_ram_gb, saved.min_vram_gb, saved.max_usd_per_day) == ("rq", 16, 24, 40)


def test_numbers_are_read_as_typed(as_admin):
    typed = {"max_usd_per_hour": "2,50", "max_usd_per_month": "$1,200", "max_wait_minutes": "1,5 h"}
    assert 'type="number"' not in as_admin.get(URL).text
    press(as_admin, URL, **filled(as_admin.get(URL)) | typed)
    assert PolicyChange.objects.get().changes == {
        "max_usd_per_hour": ["15", "2.5"],
        "max_usd_per_month": ["", "1200"],
        "max_wait_minutes": ["120", "90"],
    }


def test_all_problems_are_shown_at_once_beside_their_fields_with_the_text_kept(as_admin):
    typed = {
        "max_usd_per_month": "800 euro",
        "max_usd_per_day": "1,200",
        "min_download_mbps": "1.000",
        "min_instances": "31",
        "ports": "eighty",
    }
    response = as_admin.post(URL, filled(as_admin.get(URL)) | typed)
    assert response.context["form"].errors.keys() == typed.keys()
    assert all(f'value="{text}"' in response.text for text in typed.values())
    assert "US dollars" in text_of(response) and "could mean 1200 or 1.2" in text_of(response)
    assert not PolicyChange.objects.exists()


@pytest.mark.parametrize(
    ("edit", "question"),
    [
        ({"max_usd_per_month": ""}, "Remove the limit per month ($)? It is 800 now."),
        ({"max_usd_per_hour": "150"}, "Raise the limit per hour ($) from 15 to 150?"),
        ({"max_instances": "300"}, "Raise the most instances from 30 to 300?"),
    ],
)
def test_a_limit_is_removed_or_raised_tenfold_only_after_a_yes_to_that_very_change(as_admin, edit, question):
    policy.change({"max_usd_per_month": 800}, "ann")
    asked = as_admin.post(URL, filled(as_admin.get(URL)) | edit)
    yes = filled(asked) | {"confirmed": asked.context["form"].answer}
    assert question in text_of(asked) and question in text_of(as_admin.post(URL, filled(asked)))
    assert "from 250 to 9000?" in text_of(as_admin.post(URL, yes | {"max_usd_per_day": "9000"}))
    assert PolicyChange.objects.count() == 1
    press(as_admin, URL, **yes)
    assert PolicyChange.objects.first().changes.keys() == edit.keys()


def test_a_preset_warns_before_it_replaces_a_script_and_then_says_what_it_lacks(as_admin):
    policy.change({"start_script": "prove"}, "ann")
    switched = send(as_admin, as_admin.get(URL), preset="rq")
    assert "your own start script removed" in text_of(switched)
    assert Boxes(send(as_admin, switched, preset="curio")).values["start_script"] == "prove"

    assert "needs RQ_REDIS_URL" in text_of(send(as_admin, switched))
    assert (Policy.current().preset, Policy.current().start_script) == ("rq", "")
