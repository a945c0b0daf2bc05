from datetime import timedelta

import pytest

from agent.models import Run
from agent.run import service
from fleet import alerts
from fleet.alerts import delivery
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.models import Alert, FleetState, Instance
from fleet.sandbox import store
from fleetwarden.serving import setup

pytestmark = pytest.mark.django_db


def test_history_ends_now_and_the_next_run_carries_on_from_it(clock, capsys):
    setup.simulate(timedelta(minutes=20))
    assert "100%" in capsys.readouterr().err
    assert (Run.objects.count(), FleetState.current().watched_at) == (5, clock.now())
    rented = set(Instance.objects.live().values_list("instance_id", flat=True))
    with store.opened() as world:
        assert rented and rented == set(world.instances)

    clock.advance(minutes=5)
    service.run_agent()
    assert rented <= set(Instance.objects.live().values_list("instance_id", flat=True))


def test_it_calls_no_model_and_tells_nobody_then_or_later(clock, settings, loopback, monkeypatch):
    settings.LLM_MODEL, settings.OPENAI_BASE_URL, settings.HEARTBEAT_URL = "any", loopback.url, loopback.url
    settings.ALERT_URLS = [loopback.url.replace("http", "json")]
    run_agent = service.run_agent

    def run_and_alert(**options):
        run_agent(**options)
        alerts.raise_alert(Concern(kind=AlertKind.FROM_MODEL, text="Look.", severity=Severity.CRITICAL))

    monkeypatch.setattr(service, "run_agent", run_and_alert)
    setup.simulate(timedelta(minutes=5))
    delivery.deliver_alerts()
    assert Alert.objects.exists() and loopback.asked == []
    assert set(Run.objects.values_list("model", flat=True)) == {""}


def test_an_interruption_leaves_nothing_behind(clock, monkeypatch):
    run_agent = service.run_agent

    def run_until_ctrl_c(**options):
        if Instance.objects.exists():
            raise KeyboardInterrupt
        run_agent(**options)

    monkeypatch.setattr(service, "run_agent", run_until_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        setup.simulate()
    assert FleetState.current().watched_at is None
    assert not Instance.objects.exists() and not store.path().exists()


def test_a_slow_machine_spaces_its_runs_out_and_still_reaches_the_present(clock, monkeypatch):
    monkeypatch.setattr(setup, "TIME_LIMIT_SECONDS", 0)
    monkeypatch.setattr(setup, "WARM_UP_RUNS", 2)
    setup.simulate(timedelta(minutes=30))
    minutes_ago = [(clock.now() - run.started_at) / timedelta(minutes=1) for run in Run.objects.all()]
    assert minutes_ago == [0, 10, 25, 30]
