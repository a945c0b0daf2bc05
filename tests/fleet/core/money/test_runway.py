from dataclasses import replace
from datetime import timedelta

import pytest

from fleet.core.money import limits
from fleet.core.values import spend
from fleet.core.values.alert_kinds import AlertKind
from fleet.core.watch import concerns
from tests.fleet.core.scene import Scene


def after_busy_days(usd_per_hour, **changes):
    """$36 a day, all of it in one batch, and now a fleet at this price."""
    scene = Scene()
    scene.working(*[usd_per_hour] * bool(usd_per_hour))
    totals = spend.Spend()
    for hours_ago in (30, 6):
        end = scene.now - timedelta(hours=hours_ago)
        totals = spend.with_spent(totals, 36, end - timedelta(hours=3), end)
    return replace(scene.snapshot, spend=totals, **changes), scene.now


@pytest.mark.parametrize(("usd_per_hour", "days"), [(0, 54.6), (0.35, 54.6), (12, 47.6)])
def test_runway_and_forecast_go_by_the_last_day_at_a_quiet_hour_and_a_busy_one(usd_per_hour, days):
    snapshot, now = after_busy_days(usd_per_hour, credit=1964)
    assert limits.runway_hours(snapshot, now) / 24 == pytest.approx(days, abs=0.1)
    assert limits.month_forecast(snapshot, now) == pytest.approx(72 + 36 * 29.5, abs=1)


@pytest.mark.parametrize(
    ("usd_per_hour", "credit", "others", "alert"),
    [
        (0.35, 30, 0, "lasts 20.0 hours"),
        (12, 120, 0, "lasts 10.0 hours"),
        (0.35, 100, 8.5, "lasts 10.0 hours"),
        (0.35, 100, 0, None),
    ],
)
def test_the_low_credit_alert_counts_the_usual_pace_a_burst_and_other_instances(usd_per_hour, credit, others, alert):
    snapshot, now = after_busy_days(usd_per_hour, credit=credit, others_usd_per_hour=others)
    texts = [each.text for each in concerns.concerns(snapshot, now) if each.kind is AlertKind.CREDIT_LOW]
    assert [alert in text for text in texts] == [True] * bool(alert)


def test_work_that_begins_after_idle_days_is_not_spread_over_the_whole_day():
    scene = Scene()
    scene.working(3)
    earlier = spend.with_spent(spend.Spend(), 5, scene.now - timedelta(hours=73), scene.now - timedelta(hours=72))
    totals = spend.with_spent(earlier, 3, scene.now - timedelta(hours=1), scene.now)
    assert limits.runway_hours(replace(scene.snapshot, spend=totals, credit=300), scene.now) == pytest.approx(100)
