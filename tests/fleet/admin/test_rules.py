from datetime import UTC, datetime

import pytest

from fleet.controls import rules
from fleet.controls.validation import InvalidValues
from fleet.core.values.steps import ActorKind
from fleet.ledger.actors import Actor
from fleet.models import Approval, Rule
from fleet.operations import perform, read
from tests.fixtures.fleet import ANN
from tests.fixtures.pages import decide, press

LIST = "/admin/fleet/rule/"
MODEL = Actor(kind=ActorKind.MODEL)

pytestmark = pytest.mark.usefixtures("clock")


@pytest.mark.parametrize(
    ("terms", "value", "sentence"),
    [
        ("avoid country", "no", "Rent nothing in Norway (NO)"),
        ("avoid country", "south korea", "Rent nothing in South Korea (KR)"),
        ("avoid machine_id", "41", "Rent nothing on machine 41"),
        ("cap usd_per_hour", "$3", "Stay within $3.00/h"),
        ("floor jobs_per_hour", "400", "Keep ready at least 400 jobs/h"),
    ],
)
def test_a_persons_rule_is_in_force_at_once(as_operator, terms, value, sentence):
    assert sentence in press(as_operator, f"{LIST}add/", terms=terms, value=value)
    assert Rule.objects.values_list("status", "author").get() == ("active", "operator")


def test_its_times_are_read_in_the_viewers_zone(as_operator):
    as_operator.cookies["zone"] = "Asia%2FTokyo"
    page = press(as_operator, f"{LIST}add/", terms="cap instances", value="2", ends_at="2026-03-03T09:00")
    assert Rule.objects.get().ends_at == datetime(2026, 3, 3, 0, tzinfo=UTC)
    assert "3 Mar 09:00" in page


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"terms": "avoid country", "value": "Norge"}, "Norge is not a country"),
        ({"terms": "avoid gpu_name", "value": "3090, 4900"}, "Did you mean RTX 4090"),
        ({"terms": "avoid country", "value": ""}, "This field is required"),
        ({"terms": "no_launches", "value": ""}, "needs an end"),
        ({"terms": "cap instances", "value": "2.5"}, "Enter a whole number"),
        ({"terms": "cap instances", "value": "2", "ends_at": "2020-01-01T00:00"}, "has already passed"),
        ({"terms": "cap instances", "value": "2", "ends_at": "9999-12-31T23:59"}, "too far"),
        ({"terms": "cap reason", "value": "2"}, "Select a valid choice"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(as_operator, given, problem):
    assert problem in press(as_operator, f"{LIST}add/", **given)
    assert not Rule.objects.exists()


def test_a_draft_is_confirmed_kept_and_ended_by_clicks(as_operator):
    rule = rules.add(Rule(kind="cap", instances=2), MODEL)
    draft = Approval.objects.get()
    assert "is in force" in decide(as_operator, "accept", draft)
    rules.end(rule.pk, MODEL, "No longer needed.")
    assert "isn't waiting for a click" in decide(as_operator, "accept", draft)  # the first card, clicked again
    assert "rejected" in decide(as_operator, "reject")
    assert Rule.objects.values_list("status", "ending_reason").get() == ("active", "")
    assert "has ended" in press(as_operator, f"/admin/do/end_rule/?rule_id={rule.pk}")


@pytest.mark.parametrize(
    ("given", "faulty"),
    [
        ({"terms": "avoid country", "value": "Norge", "days": "funday", "hours": "late"}, "value days hours"),
        ({"terms": "avoid gpu_name", "value": "4900", "starts_at": "soonish", "zone": "Mars"}, "value starts_at zone"),
        ({"terms": "cap instances", "value": "-1", "ends_at": "2020-01-01", "replace": "on"}, "value ends_at replace"),
        ({"terms": "keep vast_id", "value": ""}, "value ends_at"),
        ({"terms": "no_launches", "ends_at": "soonish"}, "ends_at"),
        ({"terms": "no_launches", "hours": "late"}, "hours"),
    ],
)
def test_all_faults_show_at_once_and_none_that_only_follows_from_another(as_operator, given, faulty):
    errors = as_operator.post(f"{LIST}add/", given).context["form"].errors
    assert {name: len(texts) for name, texts in errors.items()} == dict.fromkeys(faulty.split(), 1)


def test_a_program_is_told_all_faults_too(db):
    with pytest.raises(InvalidValues) as refusal:
        perform(read("add_rule", {"kind": "avoid", "country": "Norge", "days": "funday", "ends_at": "soonish"}), ANN)
    assert refusal.value.problems.keys() == {"countries", "days", "ends_at"}


def test_a_preview_saves_nothing_and_is_for_operators(as_operator, as_viewer, yard):
    given = {"terms": "cap usd_per_hour", "value": "3"}
    assert "Stay within $3.00/h. It applies from" in press(as_operator, f"{LIST}preview/", **given)
    assert as_viewer.post(f"{LIST}preview/", given).status_code == 403
    assert not Rule.objects.exists()
