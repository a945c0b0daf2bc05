"""The watch goes on when vast.ai is slow or answers only in part, and when the clock is put back."""

import pytest

from fleet.controls import restore
from fleet.models import FleetState, LogLine
from fleet.sandbox.adapter import SandboxAdapter
from fleet.sandbox.faults import ApiFault
from fleet.vast.client import VastClient
from fleet.vast.errors import KeyRefused
from fleet.watch import watch


def forbid(monkeypatch, call):
    """As for a key that lacks that call's permission."""

    def refuse(*_):
        raise KeyRefused("It refuses the key.")

    monkeypatch.setattr(VastClient, call, refuse)


def slow_down(monkeypatch, clock, seconds):
    def send(*arguments, send=SandboxAdapter.send, **options):
        clock.sleep(seconds)
        return send(*arguments, **options)

    monkeypatch.setattr(SandboxAdapter, "send", send)


def test_reads_that_together_outlast_the_lease_still_enforce_the_limits(yard, monkeypatch):
    kept, vanished = yard.worker(), yard.worker()
    yard.world.destroy(vanished.instance_id)
    yard.set(max_instances=0)
    slow_down(monkeypatch, yard.clock, 50)

    assert watch()
    assert kept.actions.get(kind="release").status == "done"


def test_a_watch_that_slept_in_the_middle_of_its_reads_records_nothing(yard, monkeypatch):
    watched_at = FleetState.current().watched_at
    slow_down(monkeypatch, yard.clock, 3600)

    assert not watch()
    assert FleetState.current().watched_at == watched_at


@pytest.mark.parametrize("call", ["credit", "charges"])
def test_a_permission_that_the_key_lacks_does_not_stop_the_thinning(yard, monkeypatch, call):
    LogLine.objects.create(instance=yard.worker(), at=yard.clock.now().replace(year=2020), text="Old.")
    restore.after_restore()
    forbid(monkeypatch, call)

    yard.wait(61, every=61)

    assert not LogLine.objects.exists()


def test_old_data_is_thinned_while_vast_ai_is_down_and_charges_are_read_when_it_is_back(yard):
    instance = yard.worker()
    LogLine.objects.create(instance=instance, at=yard.clock.now().replace(year=2020), text="Old.")
    yard.world.inject(ApiFault.VAST_DOWN)

    yard.wait(61, every=61)
    assert not LogLine.objects.exists()

    yard.world.clear()
    yard.wait(60, every=60)
    instance.refresh_from_db()
    assert instance.charged_usd


def test_a_restore_whose_spend_cannot_be_rebuilt_raises_an_alert(yard, monkeypatch):
    restore.after_restore()
    with monkeypatch.context() as patch:
        forbid(patch, "charges")
        yard.wait(10)
        assert "restored" in yard.alerts()["charges_differ"].text

    yard.wait(2, every=1)
    assert "charges_differ" not in yard.alerts()


def test_a_clock_put_back_neither_hides_an_outage_nor_keeps_a_proposal_alive(yard):
    proposal = yard.proposals()[0]
    yard.world.inject(ApiFault.VAST_DOWN)
    yard.wait(1)
    yard.clock.advance(days=-1)

    yard.wait(10)

    proposal.refresh_from_db()
    assert ("vast_unreachable" in yard.alerts(), proposal.status) == (True, "expired")
