import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fleet import alerts
from fleet.account import adoption, offers
from fleet.alerts import delivery
from fleet.controls import operations, rules
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.steps import ActorKind, StepKind
from fleet.errors import FleetError
from fleet.ledger import proposals
from fleet.ledger.actors import Actor
from fleet.models import Alert, FleetState, Rule
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import State
from tests.fixtures.fleet import ANN

pytestmark = pytest.mark.django_db
LATE = Concern(kind=AlertKind.WORK_LATE, text="Work is late.")
BROKE = Concern(kind=AlertKind.CREDIT_LOW, text="No credit.", severity=Severity.CRITICAL)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        failing = self.path in self.server.failing
        if not failing:
            self.server.received.append({"path": self.path, **json.loads(body or "{}")})
        self.send_response(500 if failing else 200)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *args):
        pass


@pytest.fixture
def webhook(settings):
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received, server.failing = [], set()
        server.address = f"127.0.0.1:{server.server_port}"
        settings.ALERT_URLS, settings.PUBLIC_URL = [f"json://{server.address}/one"], "https://fleet.example"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.shutdown()


def deliver_for(clock, minutes):
    for _ in range(minutes):
        delivery.deliver_alerts()
        clock.advance(minutes=1)


def test_a_repeated_alert_merges(clock):
    alerts.raise_alert(LATE)
    alerts.raise_alert(Concern(kind=AlertKind.WORK_LATE, text="Later still."))

    assert list(Alert.objects.values_list("count", "text")) == [(2, "Later still.")]


def test_a_condition_resolves_itself_and_is_one_alert_while_it_wavers(clock, webhook):
    for holding in ([LATE], [], [LATE], []):
        alerts.sync(holding, [AlertKind.WORK_LATE])
        deliver_for(clock, 5)

    assert Alert.objects.get().resolved_at
    assert len(webhook.received) == 1


def test_news_resolves_after_a_day_or_when_acknowledged(clock):
    read = alerts.raise_alert(Concern(kind=AlertKind.FROM_MODEL, subject="a", text="Look."))
    alerts.raise_alert(Concern(kind=AlertKind.FROM_MODEL, subject="b", text="Look."))

    alerts.acknowledge(read, "ann")
    assert Alert.objects.open().count() == 1
    clock.advance(hours=25)
    alerts.sync([], [])
    assert not Alert.objects.open()


def test_the_webhook_receives_each_kind_with_a_link(clock, webhook):
    raised = [alerts.raise_alert(Concern(kind=kind, text=f"About {kind}.")) for kind in AlertKind]

    delivery.deliver_alerts()

    expected = {f"{a.text}\nhttps://fleet.example/admin/fleet/alert/{a.id}/change/" for a in raised}
    assert {note["message"].replace("\r", "") for note in webhook.received} == expected
    assert all("sandbox" in note["title"] for note in webhook.received)


def refuse_destroys(yard, instance):
    yard.world.inject(ApiFault.DESTROY_500)
    operations.act_on(instance, StepKind.RELEASE, ANN)


def spend_the_search_quota(yard, instance):
    yard.world.inject(ApiFault.SEARCH_QUOTA)
    with pytest.raises(FleetError):
        offers.refresh(force=True)


def lose_the_answers_to_creates(yard, instance):
    yard.world.inject(ApiFault.CREATE_502_NOT_RENTED)
    for _ in range(3):
        yard.rent()


def try_a_worker(yard, instance):
    yard.world.force(operations.try_one_worker("ann").instance.instance_id, State.WORKING)
    yard.world.add_jobs(50)


def adopt_a_stranger(yard, instance):
    yard.world.rent_by_hand()
    yard.wait(1)
    adoption.adopt(adoption.foreign().get())


CAUSES = {
    "work_late": lambda yard, instance: yard.world.add_jobs(500, waited_minutes=200),
    "budget_reached": lambda yard, instance: yard.set(max_instances=0),
    "credit_low": lambda yard, instance: yard.world.set_credit(1),
    "worker_sick": lambda yard, instance: yard.world.force(instance.instance_id, State.EXITED),
    "worker_unmatched": adopt_a_stranger,
    "instance_stopped": lambda yard, instance: yard.world.stop(instance.instance_id),
    "instance_found": lambda yard, instance: yard.world.rent_by_hand(f"{FleetState.current().label_prefix}lost"),
    "price_rose": lambda yard, instance: yard.world.raise_price(instance.instance_id, 2),
    "destroy_failing": refuse_destroys,
    "search_quota": spend_the_search_quota,
    "launches_in_doubt": lose_the_answers_to_creates,
    "trial_ended": try_a_worker,
}


@pytest.mark.parametrize("kind", CAUSES)
def test_what_happens_to_the_fleet_reaches_the_webhook(yard, webhook, kind):
    CAUSES[kind](yard, yard.worker())

    yard.wait(20, every=4)

    link = f"/alert/{Alert.objects.filter(kind=kind).earliest('id').id}/change/"
    assert any(note["message"].endswith(link) for note in webhook.received)


def test_only_a_critical_alert_repeats_and_only_until_acknowledged(clock, webhook):
    alerts.raise_alert(LATE)
    critical = alerts.raise_alert(BROKE)

    deliver_for(clock, 70)
    alerts.acknowledge(critical, "ann")
    deliver_for(clock, 70)

    assert sorted(note["type"] for note in webhook.received) == ["failure", "failure", "warning"]


def test_an_acknowledged_alert_that_turns_critical_is_sent_again(clock, webhook):
    alerts.acknowledge(alerts.raise_alert(LATE), "ann")

    alerts.sync([Concern(kind=AlertKind.WORK_LATE, text="Very late.", severity=Severity.CRITICAL)], [LATE.kind])
    delivery.deliver_alerts()

    assert [note["type"] for note in webhook.received] == ["failure"]


def test_a_failed_delivery_is_retried_only_where_it_failed(clock, webhook, settings):
    settings.ALERT_URLS = [*settings.ALERT_URLS, f"json://{webhook.address}/two"]
    webhook.failing.add("/two")
    alerts.raise_alert(LATE)
    deliver_for(clock, 4)

    webhook.failing.clear()
    deliver_for(clock, 30)

    assert [note["path"] for note in webhook.received] == ["/one", "/two"]


def test_an_address_that_keeps_failing_does_not_end_the_reminders_to_the_others(clock, webhook, settings):
    settings.ALERT_URLS = [*settings.ALERT_URLS, f"json://{webhook.address}/two"]
    webhook.failing.add("/two")
    alerts.raise_alert(LATE)
    alerts.raise_alert(BROKE)

    deliver_for(clock, 130)

    assert sorted(note["type"] for note in webhook.received) == ["failure"] * 3 + ["warning"]


def test_an_alert_that_is_still_open_is_sent_once_there_is_an_address(clock, webhook, settings):
    addresses, settings.ALERT_URLS = settings.ALERT_URLS, []
    alerts.raise_alert(LATE)
    alerts.sync([BROKE], [LATE.kind, BROKE.kind])
    deliver_for(clock, 2)

    settings.ALERT_URLS = addresses
    deliver_for(clock, 2)

    assert [note["type"] for note in webhook.received] == ["failure"]


def asked_for_clicks(webhook):
    return sum("Waiting for your click" in note["message"] for note in webhook.received)


def test_a_proposal_is_announced_although_a_rule_has_long_been_waiting(yard, webhook):
    rules.add(Rule(kind="cap", instances=50), Actor(kind=ActorKind.MODEL))
    yard.wait(1)

    assert yard.proposals()
    yard.wait(1)

    assert asked_for_clicks(webhook) == 2


def test_proposals_are_announced_again_after_a_decision_but_not_after_they_expire(yard, webhook):
    yard.proposals()
    yard.wait(35)
    renewed = yard.proposals()
    for action in renewed:
        yard.wait(1)
        proposals.reject(action.id, "ann")
    yard.wait(1)
    assert len(renewed) > 1
    assert asked_for_clicks(webhook) == 1

    yard.wait(30)
    assert yard.proposals()
    yard.wait(1)

    assert asked_for_clicks(webhook) == 2


@pytest.mark.parametrize(
    ("fault", "kind"), [(ApiFault.KEY_REVOKED, "vast_unreachable"), (ApiFault.DEMAND_EMPTY, "demand_unreachable")]
)
def test_an_outage_warns_then_turns_critical_then_resolves(yard, webhook, fault, kind):
    yard.world.inject(fault)
    yard.wait(1)
    assert kind not in yard.alerts()

    yard.wait(35)
    yard.world.clear()
    yard.wait(1)

    assert [note["type"] for note in webhook.received] == ["warning", "failure"]
    assert not yard.alerts()


def test_creates_that_keep_being_refused_raise_an_alert(yard):
    yard.world.inject(ApiFault.CREATE_OFFER_GONE)
    for _ in range(3):
        yard.rent()

    yard.wait(1)

    assert "attempts to rent an instance failed" in yard.alerts()["launches_failing"].text


def test_each_watch_pings_the_heartbeat_and_survives_its_failure(yard, webhook, settings):
    settings.HEARTBEAT_URL = f"http://{webhook.address}/beat"

    yard.wait(2, every=1)
    webhook.failing.add("/beat")
    yard.wait(1)

    assert [note["path"] for note in webhook.received] == ["/beat", "/beat"]
