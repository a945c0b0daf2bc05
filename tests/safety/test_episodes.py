"""Short versions of benchmarks/long_run.py, and proof that its auditor notices what it is there to notice."""

from dataclasses import replace
from datetime import timedelta

import pytest

from agent.triggers import news
from fleet.core.guard import unattended
from fleet.core.money import budget, limits
from fleet.core.watch import observe, shedding
from fleet.sandbox.faults import ApiFault
from tests.fixtures.installation import only_on_sqlite
from tests.safety.episode import Breach
from tests.safety.in_memory import InMemory
from tests.safety.in_service import InService
from tests.safety.upgraded import Upgraded


def test_no_fault_person_or_model_breaks_the_money_rules_in_the_core():
    with InMemory(1) as episode:
        counts = episode.play(1500)
    assert counts["launches by a run"] and counts["episodes that reached the day's or the month's limit"]


def test_no_fault_person_or_model_breaks_the_money_rules_in_the_service(db, model):
    with InService(1, model) as episode:
        counts = episode.play(60)
    assert counts["launches by a run"] and counts["destroys"]


@only_on_sqlite
def test_an_episode_can_begin_with_a_fleet_that_release_1_left(transactional_db, model):
    with Upgraded(1, model) as episode:
        assert episode.play(10)["destroys"] >= 5


@pytest.fixture(params=["core", "service"])
def episode(request):
    if request.param == "core":
        return InMemory(1)
    request.getfixturevalue("db")
    return InService(1, request.getfixturevalue("model"))


def test_the_auditor_notices_a_launch_past_the_hourly_limit(episode, monkeypatch):
    monkeypatch.setattr(limits, "CHECKS", [check for check in limits.CHECKS if check is not limits._hourly])
    with episode, pytest.raises(Breach, match="a launch took the fleet to"):
        episode.begin(max_usd_per_hour=0.6)


@pytest.mark.parametrize("period", ["day", "month"])
def test_the_auditor_notices_a_watch_that_does_not_shed(period, monkeypatch):
    monkeypatch.setattr(shedding, "cuts", lambda snapshot, now: [])
    with InMemory(1) as episode, pytest.raises(Breach, match=f"still renting with .* in a {period}"):
        episode.begin(**{f"max_usd_per_{period}": 5})
        for _ in range(300):
            episode.step(episode.a_watch, 5)
            episode.step(episode.a_run)


def test_the_auditor_notices_a_worker_that_outlives_the_server(episode, monkeypatch):
    monkeypatch.setattr(unattended, "timer_due", lambda snapshot, worker, now: None)
    with episode, pytest.raises(Breach, match="outlived the server"):
        episode.begin()
        episode.step(episode.a_watch, 300)


def test_the_auditor_notices_a_timer_that_is_not_moved(monkeypatch):
    monkeypatch.setattr(unattended, "_is_right", lambda timer, due: timer is not None)
    with InMemory(1) as episode, pytest.raises(Breach, match="a timer ended"):
        episode.begin()
        for _ in range(40):
            episode.step(episode.a_watch, 5)


def test_the_auditor_notices_a_dead_server_that_passes_the_daily_limit(monkeypatch):
    monkeypatch.setattr(budget, "LONGEST_RESERVE", timedelta())
    monkeypatch.setattr(budget, "PERIODS", [replace(period, shed_hours=0) for period in budget.PERIODS])
    with InMemory(1) as episode, pytest.raises(Breach, match="in a day, over"):
        episode.begin(max_usd_per_day=3)
        while episode.world.billed(0) < 2.7:
            episode.step(episode.a_watch, 5)
            episode.step(episode.a_run)
        episode.step(episode.a_watch, 300)


def test_the_auditor_notices_an_instance_that_nobody_tracks(episode, monkeypatch):
    monkeypatch.setattr(observe, "_unclaimed", lambda snapshot, rentals, now: {})
    with episode, pytest.raises(Breach, match="aren't tracked"):
        episode.begin(jobs_per_hour=0)
        episode.fault(ApiFault.CREATE_TWICE, 30, 1)
        episode.change({"min_instances": 1})
        episode.step(episode.a_run)
        episode.step(episode.a_watch)


def test_the_auditor_notices_a_message_that_is_lost(db, model, monkeypatch):
    monkeypatch.setattr(news, "last_reply_id", lambda **options: 2**62)
    with InService(1, model) as episode, pytest.raises(Breach, match="lost unanswered"):
        episode.begin(jobs_per_hour=0)
        episode.step(episode.a_person_writes_to_the_agent)
        episode.step(episode.the_model_runs, [("get_fleet", {})], "")


def test_a_price_that_rose_just_before_the_limits_were_tightened_is_given_its_drain():
    with InMemory(569) as episode:
        assert episode.play(30)["steps"] >= 30
