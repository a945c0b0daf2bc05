"""Short versions of `long_run --pools`, and proof that its auditor notices what pools can do to each other."""

from itertools import zip_longest

import pytest

from fleet.core.money import limits
from fleet.core.money.room import Load
from fleet.core.values.policy import Mode
from fleet.core.watch import observe
from fleet.core.watch.account_shedding import AccountShedder
from tests.safety import pooled
from tests.safety.episode import Breach
from tests.safety.pooled import PoolsInMemory
from tests.safety.pools_in_service import PoolsInService


def keep_busy(episode, watches):
    for name in episode.names[1:]:
        episode.world.add_jobs(2000, waited_minutes=100, pool=name)
    for _ in range(watches):
        episode.step(episode.a_watch, 5)
        episode.step(episode.a_run)


def begin(episode, shares=(), **policy):
    """With equal pools, of which the first have these shares."""
    episode.begin(mode=Mode.PAUSED, **policy)
    for name, share in zip_longest(episode.names, shares, fillvalue=0):
        episode.change_pool(name, {"priority": 0, "reserved_share": share})
        episode.world.shares[name] = share
    episode.change({"mode": Mode.AUTO})


def test_no_pool_passes_the_limits_or_harms_another_in_the_core(monkeypatch):
    monkeypatch.setattr(pooled, "SHARES", (0.1, 0.25))
    with PoolsInMemory(103) as episode:
        counts = episode.play(700)
    assert counts["launches for pool render"] and counts["the limit check _with_siblings"]
    assert counts["audits of a pool beside an unused reserve"]


def test_no_pool_passes_the_limits_or_gets_anothers_secrets_in_the_service(db, model):
    with PoolsInService(1, model) as episode:
        counts = episode.play(25)
    assert counts["launches for pool default"] and counts["launches for pool render"]


def test_the_auditor_notices_a_launch_that_overlooks_the_other_pools(monkeypatch):
    monkeypatch.setattr(limits, "CHECKS", [check for check in limits.CHECKS if check is not limits._with_siblings])
    with PoolsInMemory(1) as episode, pytest.raises(Breach, match="a launch took the fleet to"):
        begin(episode, max_usd_per_hour=1)
        keep_busy(episode, 3)


def test_the_auditor_notices_a_sum_that_is_not_shed(monkeypatch):
    monkeypatch.setattr(AccountShedder, "shed", lambda self, candidates: None)
    with PoolsInMemory(1) as episode, pytest.raises(Breach, match=r"still renting with .* in a day"):
        begin(episode, max_usd_per_day=6)
        keep_busy(episode, 200)


def test_the_auditor_notices_a_reserve_that_is_lent(monkeypatch):
    monkeypatch.setattr(Load, "held_by", lambda self, pool: self.uses[pool])
    with PoolsInMemory(1) as episode, pytest.raises(Breach, match="another's reserve"):
        begin(episode, [0.75], jobs_per_hour=0, max_instances=4)
        keep_busy(episode, 3)


def test_the_auditor_notices_a_reserve_that_is_refused(monkeypatch):
    with PoolsInMemory(1) as episode:
        begin(episode, [0.5], jobs_per_hour=0, max_instances=4)
        keep_busy(episode, 12)
        episode.in_hand = "default"
        episode.a_pool_asks_for_its_reserve()
        episode.audit()
        monkeypatch.setattr(Load, "has_room_for", lambda self, pool: False)
        episode.a_pool_asks_for_its_reserve()
        with pytest.raises(Breach, match="reserve of default wasn't there"):
            episode.audit()


def test_the_auditor_notices_a_pool_that_takes_anothers_worker(monkeypatch):
    monkeypatch.setattr(observe, "rentals_of", lambda snapshot, rentals: rentals)
    with PoolsInMemory(1) as episode, pytest.raises(Breach, match="has another pool's"):
        begin(episode)
        keep_busy(episode, 3)
