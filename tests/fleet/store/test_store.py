from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from fleet import store
from fleet.controls import restore
from fleet.core.values.records import Ban
from fleet.core.values.steps import Step, StepKind
from fleet.core.values.worker import CheckIn, Fault
from fleet.errors import FleetError
from fleet.ledger import actions
from fleet.models import Action, CostEntry, FleetState, Instance, LogLine, Offer, Policy, Sample, columns
from fleet.reports.status import status
from fleet.sandbox.faults import ApiFault
from fleet.store import history, machines
from tests.fixtures.fleet import ANN


def test_a_database_refuses_the_other_kind(db, settings):
    store.check_kind()
    settings.SANDBOX = False

    with pytest.raises(FleetError, match="holds sandbox data"):
        store.check_kind()


def test_a_watch_takes_as_many_queries_for_six_workers_as_for_two(yard):
    def queries():
        yard.wait(10)
        with CaptureQueriesContext(connection) as captured:
            yard.wait(1)
        return len(captured)

    yard.set(max_wait_minutes=10_000)
    yard.world.add_jobs(2000)
    yard.worker(), yard.worker()
    with_two = queries()
    for _ in range(4):
        yard.worker()

    assert queries() == with_two


def test_a_snapshot_holds_what_was_stored_to_the_last_digit(yard):
    before = yard.worker().worker
    at = yard.clock.now() + timedelta(microseconds=7)
    check_in = CheckIn(at=at, phase="working")
    after = replace(before, spent_usd=1234.000000001, ends_at=at, fault=Fault.TOO_SLOW, check_in=check_in)
    store.save_worker(before, after)
    Instance.objects.update(check_in=columns.to_json(check_in))
    machines.set_ban(1, Ban(reason="Slow.", until=at))
    machines.set_ban(after.host.machine_id, Ban(reason="Over.", until=at - timedelta(hours=1)))

    snapshot = store.load()

    assert snapshot.workers == (after,) == (Instance.objects.get().worker,)
    assert snapshot.workers[0].fault is Fault.TOO_SLOW
    assert snapshot.quotes == tuple(offer.quote for offer in Offer.objects.current()) != ()
    assert snapshot.bans == {1: Ban(reason="Slow.", until=at)}


def test_a_failed_read_is_unknown_not_zero(yard):
    yard.world.add_jobs(59)
    yard.worker()
    yard.world.inject(ApiFault.DEMAND_DOWN)
    yard.world.inject(ApiFault.LIST_HTML)

    yard.wait(1)

    now = status()
    assert (now.demand.pending, now.capacity.need, Sample.objects.last().pending) == (None, None, None)
    assert (now.fleet.instances, bool(now.fleet.error)) == (1, True)


def test_old_detail_is_thinned_and_the_ledger_is_kept(yard):
    instance = yard.worker()
    LogLine.objects.create(instance=instance, at=yard.clock.now(), text="hello")
    yard.wait(29, every=1)
    yard.clock.advance(days=15)

    history.thin()

    assert [sample.at.minute for sample in Sample.objects.all()] == [0, 15, 30]
    assert (Offer.objects.count(), LogLine.objects.count()) == (0, 0)
    assert (Action.objects.count(), CostEntry.objects.count()) == (1, 1)


def test_a_restore_pauses_voids_proposals_and_doubts_unsent_intents(yard):
    proposal = yard.proposals()[0]
    with store.locked():
        step = Step(kind=StepKind.LAUNCH, quote=proposal.quote, reason="unsent")
        [intent] = actions.admit(store.load(), [step], ANN)

    restore.after_restore()

    proposal.refresh_from_db()
    intent.refresh_from_db()
    assert (Policy.current().mode, proposal.status, intent.status) == ("paused", "expired", "doubtful")
    yard.wait(25)
    assert not Instance.objects.live()
    assert "create" not in yard.world.calls


def test_a_restore_finds_later_instances_and_rebuilds_the_days_spend(yard):
    prefix, began = FleetState.current().label_prefix, yard.clock.now()
    destroyed, running = yard.world.rent_by_hand(f"{prefix}a"), yard.world.rent_by_hand(f"{prefix}b")
    yard.clock.advance(hours=5)
    yard.world.advance(yard.clock.now())
    yard.world.destroy(destroyed)

    restore.after_restore()
    yard.wait(1)

    true_usd = yard.world.books.spent(began, began + timedelta(days=1))
    assert status().spend.last_day_usd == pytest.approx(true_usd, rel=0.05)
    assert Instance.objects.live().managed().get().instance_id == running
    assert "instance_found" in yard.alerts()
