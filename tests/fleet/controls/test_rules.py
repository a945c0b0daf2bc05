from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from fleet import store
from fleet.account import offers
from fleet.controls import rules
from fleet.core.values.steps import ActorKind
from fleet.errors import FleetError
from fleet.ledger.actors import Actor
from fleet.models import Rule
from tests.fixtures.fleet import ANN

MODEL = Actor(kind=ActorKind.MODEL, message_id=12)


def test_a_persons_rule_binds_the_guard_at_once(yard):
    rules.add(Rule(kind="cap", instances=0), ANN)

    assert yard.rent().status == "refused"


def test_the_models_cap_waits_for_a_click(yard):
    rule = rules.add(Rule(kind="cap", usd_per_hour="3"), MODEL)
    assert (store.load().rules, rule.message_id) == ((), 12)

    rules.confirm(rule.id, "ann")

    assert [terms.usd_per_hour for terms in store.load().rules] == [3]


def test_the_models_avoid_rule_applies_at_once_and_lapses_in_a_day(yard):
    country = yard.best_offer().host.country
    rule = rules.add(Rule(kind="avoid", country=country.lower()), MODEL)
    assert all(offer.excluded for offer in offers.ranked() if offer.quote.host.country == country)

    yard.wait(24 * 60, every=24 * 60)

    rule.refresh_from_db()
    assert (rule.status, store.load().rules) == ("lapsed", ())
    with pytest.raises(FleetError, match="no longer in force"):
        rules.confirm(rule.id, "ann")


def test_a_rule_holds_until_a_person_agrees_to_its_end(yard):
    rule = rules.add(Rule(kind="avoid", country="NO"), ANN)

    rules.end(rule.id, MODEL, "Norway is cheap.")
    assert rules.reject(rule.id, "ann").status == "active"
    rules.end(rule.id, MODEL)
    assert store.load().rules

    assert rules.confirm(rule.id, "ann").status == "ended"
    assert not store.load().rules


def test_a_second_click_on_a_drafts_card_does_not_end_the_rule(yard):
    rule = rules.add(Rule(kind="floor", instances=1), MODEL)
    rules.confirm(rule.id, "ann", ending=False)
    rules.end(rule.id, MODEL)

    with pytest.raises(FleetError, match="isn't waiting for that"):
        rules.confirm(rule.id, "ann", ending=False)


def test_saying_a_rule_again_makes_no_second_one(yard):
    draft = rules.add(Rule(kind="avoid", country="NO"), MODEL)

    assert rules.add(Rule(kind="avoid", country="no"), MODEL) == draft
    assert rules.add(Rule(kind="avoid", country="NO"), ANN).status == "active"
    assert Rule.objects.count() == 1


def test_the_model_cannot_pile_up_drafts(yard):
    for machine_id in range(rules.MAX_DRAFTS):
        rules.add(Rule(kind="avoid", machine_id=machine_id), MODEL)

    with pytest.raises(FleetError, match="already wait"):
        rules.add(Rule(kind="avoid", country="NO"), MODEL)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"kind": "avoid"}, "exactly one of: countries"),
        ({"kind": "cap", "jobs_per_hour": 4}, "exactly one of: usd_per_hour, usd_per_day, usd_total, instances"),
        ({"kind": "floor", "jobs_per_hour": 4, "instances": 1}, "exactly one"),
        ({"kind": "avoid", "country": "Atlantis"}, "not a country's code or name"),
        ({"kind": "avoid", "country": "xx"}, "xx is not a country"),
        ({"kind": "avoid", "machine_id": 10**30}, "machine_id"),
        ({"kind": "floor", "jobs_per_hour": float("nan")}, "jobs_per_hour"),
        ({"kind": "floor", "instances": 400}, "above max_instances, 30"),
        ({"kind": "cap", "usd_per_hour": -1}, "usd_per_hour"),
        ({"kind": "wish", "country": "NO"}, "kind"),
    ],
)
def test_a_bad_rule_names_its_cause(yard, fields, cause):
    with pytest.raises(FleetError, match=cause):
        rules.add(Rule(**fields), ANN)


def test_a_rule_cannot_end_in_the_past(yard):
    with pytest.raises(FleetError, match="already passed"):
        rules.add(Rule(kind="cap", instances=1, ends_at=yard.clock.now() - timedelta(hours=1)), ANN)


def test_writing_a_draft_again_confirms_it_although_the_model_wants_to_end_it(yard):
    draft = rules.add(Rule(kind="avoid", country="NO"), MODEL)
    rules.end(draft.id, MODEL)

    assert rules.add(Rule(kind="avoid", country="NO"), ANN).status == "active"


def test_a_period_given_in_another_zone_is_told_in_utc(yard):
    end = yard.clock.now() + timedelta(days=1)

    rule = rules.add(Rule(kind="cap", instances=1, ends_at=end.astimezone(ZoneInfo("Asia/Tokyo"))), ANN)

    assert rule.period.endswith(f"until {end:%Y-%m-%d %H:%M} UTC")
