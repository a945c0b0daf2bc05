from datetime import timedelta

import pytest
from django.utils import timezone

from fleet.models import Action, Sample
from fleetwarden.dashboard.charts import SPANS, Window

pytestmark = pytest.mark.django_db


def sample(clock, minutes_ago, **values):
    Sample.objects.create(at=clock.now() - timedelta(minutes=minutes_ago), lasting=True, **values)


def charts(clock, span="day", limit=15):
    return Window(SPANS[span], clock.now()).charts(limit)


def lines(chart):
    return {shape.name: shape.line for shape in chart.shapes}


def test_unknown_demand_and_an_outage_are_gaps_and_not_zeros(clock):
    for minutes_ago, need in [(300, 50), (285, None), (270, 50), (255, 50), (0, 100)]:
        sample(clock, minutes_ago, need=need, ready=100)
    drawn = lines(charts(clock)[0])
    assert drawn["ready"].count("M") == 2
    assert drawn["needed"].count("M") == 3
    assert drawn["needed"].startswith("M75,50.0") and drawn["needed"].endswith("96,0.0")


@pytest.mark.parametrize(
    ("usd", "levels"),
    [
        ("0", ["$1", "$0.80", "$0.60", "$0.40", "$0.20", "$0"]),
        ("0.07", ["$0.08", "$0.06", "$0.04", "$0.02", "$0"]),
        ("7", ["$15", "$10", "$5", "$0"]),  # the limit is near enough to be drawn
        ("1200", ["$1,250", "$1,000", "$750", "$500", "$250", "$0"]),
    ],
)
def test_the_axis_has_round_numbers_that_hold_the_peak(clock, usd, levels):
    sample(clock, 0, usd_per_hour=usd)
    assert charts(clock)[1].levels == levels


@pytest.mark.parametrize("span", SPANS)
def test_a_mark_leads_to_the_actions_that_were_carried_out_then(clock, as_viewer, span):
    sample(clock, 0)
    for hours_ago, kind, status in [(20, "launch", "done"), (10, "launch", "refused"), (1, "release", "done")]:
        at = clock.now() - timedelta(hours=hours_ago)
        Action.objects.create(created_at=at, updated_at=at, kind=kind, status=status, actor="planner")
    launch, release = (column for column in charts(clock, span)[0].columns if column.marks)
    assert (launch.marks, release.marks) == ({"up"}, {"down"})
    assert [action.kind for action in as_viewer.get(release.url).context["cl"].result_list] == ["release"]


def test_a_slot_holds_the_mean_of_its_lasting_samples_and_of_the_latest(clock):
    window = Window(SPANS["month"], clock.now())
    second_slot = window.start + window.span.slot
    for at, lasting, pending in [
        (window.start - timedelta(microseconds=1), True, 1000),
        (window.start, True, 1),
        (window.start + timedelta(minutes=1), False, 1000),
        (window.start + timedelta(minutes=15), True, None),
        (second_slot - timedelta(microseconds=1), True, 2),
        (second_slot, True, 10),
        (second_slot + timedelta(minutes=1), False, 20),
    ]:
        Sample.objects.create(at=at, lasting=lasting, pending=pending)
    assert [means.pending for means in Window(SPANS["month"], clock.now()).means[:3]] == [1.5, 15, None]


def test_every_action_of_a_busy_month_is_counted(clock, django_assert_num_queries):
    sample(clock, 0)
    times = [clock.now() - timedelta(days=20)] * 2 + [clock.now()] * 3000
    Action.objects.bulk_create(Action(created_at=at, updated_at=at, kind="launch", status="done") for at in times)
    with django_assert_num_queries(2):
        capacity, _ = charts(clock, "month")
    tips = [column.tip.splitlines()[-1] for column in capacity.columns if column.marks]
    assert tips == ["launch: 2", "launch: 3000"]


def test_ticks_fall_on_round_hours_of_the_viewers_zone(clock):
    sample(clock, 0)
    with timezone.override("Asia/Kolkata"):
        ticks = charts(clock)[0].ticks
    assert [text for _, text in ticks] == ["20:00", "2 Mar", "04:00", "08:00", "12:00", "16:00"]
    assert ticks[0][0] == f"{2.25 / 24:.2%}"  # the window starts at 17:45 there
