from datetime import timedelta

import pytest

from fleet import store
from fleet.account import charges, offers
from fleet.controls import operations
from fleet.core.values.steps import StepKind
from fleet.models import Instance, Machine
from fleet.reports import machine_report
from fleet.reports.status import status
from fleet.sandbox.machines import Nature
from fleet.store import costs, history
from tests.fixtures.fleet import ANN


def today(yard):
    return yard.clock.now().date(), yard.clock.now().date()


def test_the_books_agree_with_the_sandboxs_own(yard):
    yard.world.add_jobs(400)
    instance = yard.rent().instance
    yard.wait(180)
    operations.act_on(instance, StepKind.RELEASE, ANN)
    yard.wait(20)
    charges.compare()

    totals, true_usd = costs.totals(*today(yard)), sum(yard.world.books.by_category().values())
    assert true_usd <= float(totals.usd) <= true_usd * 1.05
    assert float(totals.usd + totals.charge_difference) == pytest.approx(true_usd, abs=0.002)
    assert totals.jobs == yard.world.books.jobs_done
    assert min(totals.working, totals.booting, totals.disk) > 0
    assert costs.by_day(*today(yard)) == {today(yard)[0]: totals}
    assert costs.by_machine(*today(yard)) == {instance.machine_id: totals}
    assert status().spend.usd_per_job == pytest.approx(float(totals.usd_per_job))


def test_the_timeline_gives_the_time_in_each_phase(yard):
    yard.world.add_jobs(400)
    instance = yard.rent().instance
    yard.wait(120)

    stays = history.stays(instance)

    assert [stay.phase for stay in stays] == ["requested", "loading", "warming", "working"]
    assert sum((stay.duration for stay in stays), timedelta()) == timedelta(minutes=120)


def test_charges_above_our_count_raise_an_alert(yard):
    yard.worker()
    yard.wait(6 * 60, every=60)
    Instance.objects.update(spent_usd=-5)

    yard.wait(61, every=60)

    assert "more than" in yard.alerts()["charges_differ"].text


def test_the_downloads_of_booting_workers_are_no_surprise(yard):
    yard.world.add_jobs(4000)
    for _ in range(3):
        yard.rent()
    for _ in range(16):
        yard.wait(5)
        charges.compare()
        assert costs.totals(*today(yard)).charge_difference < 0.01
    assert costs.totals(*today(yard)).traffic > 0.05


def test_a_dud_is_banned_for_a_while_and_named_among_the_worst(yard):
    yard.world.add_jobs(400)
    good = yard.worker()
    yard.world.next_natures.append(Nature.DUD)
    dud = yard.rent().instance
    yard.wait(240, every=10)

    best, worst = machine_report.write_report().read_text().split("## Worst")
    assert f"| {good.machine_id} |" in best
    assert f"| {dud.machine_id} |" in worst
    assert dud.machine_id in store.load().bans
    yard.clock.advance(days=365)
    assert not store.load().bans


def test_a_persons_ban_lasts_until_it_is_lifted(yard):
    quote = yard.best_offer()
    operations.ban(quote.host.machine_id, "ann", "Noisy neighbour.")
    assert "Noisy neighbour" in operations.rent(quote.id, ANN).outcome

    yard.wait(10**6, every=10**6)
    assert quote.host.machine_id in store.load().bans
    operations.lift_ban(quote.host.machine_id)
    offers.refresh()
    assert not store.load().bans


def test_the_report_keeps_a_hosts_text_as_text_and_leaves_no_draft(yard, data_dir):
    Machine.objects.create(id=1, failures=1, location="<img src=x> | ![a](b)\n# Title")

    text = machine_report.write_report().read_text()

    assert r"\<img src=x\> \| \!\[a\](b) # Title" in text
    assert [path.name for path in data_dir.iterdir()] == ["fleet-performance.md"]
