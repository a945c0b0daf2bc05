import threading

import pytest

from fleet import alerts
from fleet.alerts import delivery
from fleet.models import Alert, FleetState
from tests.fixtures.loopback import trickle
from tests.fleet.alerts.test_alerts import BROKE, LATE, deliver_for, webhook

__all__ = ["webhook"]
pytestmark = pytest.mark.django_db


def test_an_acknowledged_alert_that_clears_and_returns_is_a_new_outage(clock, webhook):
    alerts.acknowledge(alerts.raise_alert(BROKE), "ann")
    alerts.resolve(BROKE.kind)
    clock.advance(minutes=20)

    alerts.sync([BROKE], [BROKE.kind])
    deliver_for(clock, 61)

    assert (len(webhook.received), Alert.objects.get().acknowledged_at) == (2, None)


def test_an_address_that_trickles_its_answer_holds_up_nothing(clock, webhook, settings, loopback, monkeypatch):
    monkeypatch.setattr(delivery, "SEND_SECONDS", 2)
    loopback.answers(trickle(b"HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n"))
    settings.ALERT_URLS = [loopback.url.replace("http", "json"), *settings.ALERT_URLS]
    alerts.raise_alert(LATE)

    delivery.deliver_alerts()

    assert (len(webhook.received), Alert.objects.get().failed_deliveries) == (1, 1)
    assert all(thread.daemon for thread in threading.enumerate() if thread is not threading.main_thread())


def test_a_clock_set_back_delays_no_alert(clock, webhook):
    alerts.raise_alert(LATE)
    clock.advance(days=-1)
    delivery.deliver_alerts()
    assert len(webhook.received) == 1


def test_without_a_public_url_the_link_leads_to_where_the_server_listens(clock, webhook, settings):
    settings.PUBLIC_URL = ""
    FleetState.change(site_url="http://127.0.0.1:8130")
    alerts.raise_alert(LATE)
    delivery.deliver_alerts()
    assert "http://127.0.0.1:8130/admin/" in webhook.received[0]["message"]
