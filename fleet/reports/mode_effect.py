"""What the mode keeps from happening, so that nobody takes a fleet that is held back for one that is run."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from fleet import clock, store
from fleet.core import planner
from fleet.core.forecast import need
from fleet.core.money.accrual import hourly_usd
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import StepKind
from fleet.core.values.words import dollars, held_back_by, plural

logger = logging.getLogger(__name__)

MOST_POOLS = 3


def of(mode: Mode, snapshots: Sequence[Snapshot] = ()) -> str:
    """Empty if the mode holds nothing back. It searches for no offers. The snapshots are those of all pools."""
    snapshots = snapshots or store.load_all(with_offers=False)
    if mode in (Mode.AUTO, Mode.APPROVE):
        launches_wait = any(step.kind is StepKind.LAUNCH for each in snapshots for step in each.proposals)
        return held_back_by(mode, launches_wait=launches_wait)
    wishes = in_auto(snapshots)
    if not wishes:
        return ""
    if mode is Mode.PAUSED:
        return f"The pause holds the planner back until an admin resumes the fleet. {wishes}"
    return f"The mode is observe, so plans are only recorded. {wishes} To let it, switch to approve or auto."


def in_auto(snapshots: Sequence[Snapshot]) -> str:
    """What the planner would do with these pools, or "" if it would leave them as they are."""
    try:
        wishes = list(_wishes(snapshots, clock.now()))
    except Exception:  # the page with Pause and Drain everything must open whatever else fails
        logger.exception("What the planner would do can't be worked out.")
        return ""
    more = len(wishes) - MOST_POOLS
    if more > 0:
        wishes[MOST_POOLS:] = [f"It would change {plural(more, 'more pool')} too."]
    return " ".join(wishes)


def _wishes(snapshots: Sequence[Snapshot], now: datetime) -> Iterator[str]:
    for snapshot in snapshots:
        wish = _wish(replace(snapshot, policy=replace(snapshot.policy, mode=Mode.AUTO)), now)
        if wish and len(snapshots) > 1:
            yield f"For pool {snapshot.pool}, the planner would {wish}."
        elif wish:
            yield f"In auto mode the planner would {wish}."


def _wish(snapshot: Snapshot, now: datetime) -> str:
    if not snapshot.fleet_is_known(now):
        return ""
    gap = need.gap(snapshot, now)
    if gap.is_open:
        if gap.instances:
            return f"try to rent {plural(gap.instances, 'more instance')}"
        return f"try to rent workers for about {math.ceil(gap.jobs_per_hour):,} more jobs an hour"
    released = {step.label for step in planner.plan(snapshot, now).steps if step.kind is StepKind.RELEASE}
    if not released:
        return ""
    saving = sum(hourly_usd(worker) for worker in snapshot.workers if worker.label in released)
    return f"release {plural(len(released), 'instance')}, and save {dollars(saving)}/h"
