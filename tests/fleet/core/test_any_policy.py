"""The planner runs on every Policy that can be saved."""

import random
from dataclasses import asdict
from decimal import Decimal

import pytest
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from fleet.controls import policy
from fleet.core.values.policy import PolicyValues, RuleKind
from fleet.models import Policy, policy_checks
from tests.fleet.core.desk import Desk


def extremes(field):
    """The least and the most that it holds, the least above zero, and nothing."""
    if isinstance(field, models.BooleanField):
        return [True, False]
    lows = [each.limit_value for each in field.validators if isinstance(each, MinValueValidator)]
    highs = [each.limit_value for each in field.validators if isinstance(each, MaxValueValidator)]
    values = [max(lows), min(highs, default=Decimal(10**7))]
    if isinstance(field, models.DecimalField):
        values.append(Decimal(10) ** -field.decimal_places)
    if isinstance(field, models.FloatField):
        values.append(max(*lows, 1e-99))
    return [*values, None] if field.null else values


NUMERIC = (models.BooleanField, models.IntegerField, models.FloatField, models.DecimalField)
EXTREMES = {
    name: extremes(field)
    for name, field in policy.FIELDS.items()
    if isinstance(field, NUMERIC) and hasattr(PolicyValues(), name)
}
NO_START_UP = {"provisioning_minutes": 0, "warmup_minutes": 0, "download_gb": 0}


def plans(values):
    row = Policy(mode="auto", image="prover", **values)
    if policy_checks.conflicts(row):
        return []
    desk = Desk(**asdict(row.values))
    found = []
    for pending in (5000, 0):
        desk.rule(RuleKind.EXPECT, in_minutes=20, jobs=100)
        desk.read(1, pending=pending)
        found += desk.plan().steps
        desk.outlook()
        desk.wants_offers()
        desk.working(2)
        desk.booting()
        desk.flow(100, 0.2, pending=pending)
        found += desk.plan().steps
    return found


def test_workers_that_need_no_time_to_start_are_rented():
    assert any(step.kind == "launch" for step in plans(NO_START_UP))


@pytest.mark.parametrize("name", EXTREMES)
def test_each_field_at_its_extremes(name):
    for value in EXTREMES[name]:
        assert all(step.reason for step in plans(NO_START_UP | {name: value}))


def test_many_fields_at_their_extremes():
    dice = random.Random(1)
    for _ in range(60):
        values = {name: dice.choice(EXTREMES[name]) for name in dice.sample(sorted(EXTREMES), dice.randint(2, 10))}
        assert all(step.reason for step in plans(values)), values
