"""What an operator wants done later: a wake-up that stops the fleet, and a test of where its message goes."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from agent.models import WakeUp
from agent.triggers import wakeups
from fleet.errors import FleetError
from fleet.models import Alert, Approval, Change, Instance, Policy
from fleet.operations import decisions, perform, read
from fleet.sandbox.faults import ApiFault
from tests.fixtures.fleet import ANN


def wait(yard, minutes):
    for _ in range(minutes // 5):
        yard.wait(5)
        wakeups.check()


def test_the_fleet_is_drained_once_the_queue_is_empty_if_a_person_has_agreed(yard, use_tool):
    yard.set(min_instances=1)
    yard.worker()
    yard.world.add_jobs(20)
    yard.wait(1)
    use_tool("propose", action="add_wake_up", arguments="when=pending < 1, then=drain_all", reason="When it is done.")
    assert not WakeUp.objects.exists() and "With no further click, drain_all" in Approval.objects.get().effect

    decisions.accept(Approval.objects.get().id, ANN)
    wait(yard, 5)
    assert Policy.current().mode == "auto"
    wait(yard, 60)

    assert Policy.current().mode == "paused" and not Instance.objects.live().exists()
    assert yard.world.books.jobs_done == 20 and "Paused at" in Alert.objects.get(kind="wake_up").text
    assert Change.objects.filter(author="ann", via="automatic", reason__startswith="Wake-up").exists()


def test_a_pause_that_has_come_isnt_repeated_after_a_resume(yard):
    perform(read("add_wake_up", {"when": "in 10 min", "then": "pause"}), ANN)
    wait(yard, 15)
    assert Policy.current().mode == "paused"
    yard.set(mode="auto")
    wait(yard, 15)
    assert Policy.current().mode == "auto"


def test_the_model_cant_call_off_a_persons_stop(yard, use_tool):
    wake_up = perform(read("add_wake_up", {"when": "credit_usd < 50", "then": "pause"}), ANN).row
    use_tool("wake", cancel_id=wake_up.id)
    use_tool("propose", action="cancel_wake_up", arguments=f"wake_up_id={wake_up.id}", reason="Why not.")
    assert WakeUp.objects.get().is_active and Approval.objects.waiting().count() == 1


def test_a_test_alert_arrives_and_names_the_entry_that_it_missed(yard, settings):
    bodies = []

    class Inbox(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200 if self.path == "/good" else 404)
            self.end_headers()

    with pytest.raises(FleetError, match="ALERT_URLS isn't set"):
        perform(read("test_alerts", {}), ANN)
    with HTTPServer(("127.0.0.1", 0), Inbox) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings.ALERT_URLS = [f"json://127.0.0.1:{server.server_port}/{path}" for path in ("good", "secret")]
        with pytest.raises(FleetError, match=r"didn't reach entry 2 \(json://\)\."):
            perform(read("test_alerts", {}), ANN)
        server.shutdown()
    assert b"a test from ann" in bodies[0]


def test_destroy_all_waits_for_no_job_and_leaves_other_peoples_instances(yard):
    yard.worker()
    yard.world.add_jobs(200)
    yard.rent()
    theirs = yard.world.rent_by_hand("theirs")
    yard.wait(5)

    perform(read("destroy_all", {}), ANN)
    yard.wait(1)

    assert Policy.current().mode == "paused"
    assert [instance.instance_id for instance in Instance.objects.live()] == [theirs]


@pytest.mark.parametrize("fault", [ApiFault.CREATE_502, ApiFault.VAST_DOWN])
def test_destroy_all_is_seen_through_with_a_launch_in_doubt_or_vast_down(yard, fault):
    yard.worker()
    yard.world.add_jobs(200)
    if fault is ApiFault.VAST_DOWN:
        yard.world.inject(fault)
    else:
        yard.world.inject(fault, times=1)
        yard.rent()

    for _ in range(2):
        assert "bill" in perform(read("destroy_all", {}), ANN).warning
    yard.world.clear(fault)
    yard.wait(10)

    assert not Instance.objects.live().exists() and not yard.world.instances
