"""A plan in the making. Each step changes the snapshot that the next is checked against, as it will for the guard."""

import math
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from fleet.core.forecast.capacity import serving
from fleet.core.guard import breaker, transitions
from fleet.core.guard.eligibility import exclusion, unwelcome
from fleet.core.money import limits
from fleet.core.planner.ranking import Ranked
from fleet.core.values.market import QUOTE_LIFETIME, Quote
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import Step, StepKind
from fleet.core.values.worker import Purpose, Worker
from fleet.core.watch.enforce import is_blind

MOST_DOUBTS = 3


class Draft:
    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        self.snapshot = snapshot
        self.now = now
        self.steps: list[Step] = []
        self.obstacle = ""  # why a launch that was wanted isn't in the plan
        self.launches_left, self._no_more = launch_allowance(snapshot, now)
        # A proposal reserves no money, but there is no use in proposing more than could all be approved.
        if launches := [step for step in snapshot.proposals if step.quote]:
            self.snapshot = replace(snapshot, proposals=tuple(step for step in snapshot.proposals if not step.quote))
            for step in launches:
                self._add_worker(step)

    @property
    def quotes(self) -> tuple[Quote, ...]:
        """Those fresh enough to act on."""
        at = self.snapshot.quoted_at
        return self.snapshot.quotes if at and abs(self.now - at) <= 3 * QUOTE_LIFETIME else ()

    def first_admissible(self, offers: Iterable[Ranked]) -> Ranked | None:
        if self.launches_left <= 0:
            self.obstacle = self._no_more
            return None
        refusal, seen, too_dear = "", 0, math.inf
        for offer in offers:
            seen += 1
            if offer.quote.price.per_hour < too_dear and not self._excluded(offer.quote):
                why = limits.launch_refusal(self.snapshot, offer.quote, self.now)
                if not why:
                    return offer
                refusal = refusal or f"The best offer, {offer.quote.id}, doesn't fit. {why}"
                # Every limit but that on a job's price would refuse a dearer offer too.
                if self.snapshot.policy.max_usd_per_job is None:
                    too_dear = offer.quote.price.per_hour
        self.obstacle = refusal or (f"No offer may be rented, of {seen} found." if seen else "No offer is known.")
        return None

    def launch(self, offer: Ranked, why: str, purpose: Purpose = Purpose.WORK) -> None:
        quote = offer.quote
        reason = (
            f"{why} Offer {quote.id} ({quote.host.num_gpus}x {quote.host.gpu_name}, ${quote.price.per_hour:.2f}/h) "
            f"should do {offer.jobs_per_hour:.0f} jobs/h at ${offer.usd_per_job:.4f} each, "
            f"ready in {offer.boot_minutes:.0f} min."
        )
        step = Step(kind=StepKind.LAUNCH, reason=reason, quote=quote, purpose=purpose)
        self._add_worker(step)
        self.launches_left -= 1
        self.steps.append(step)

    def may_resume(self, worker: Worker) -> bool:
        snapshot, now = self.snapshot, self.now
        return (
            worker.resumable
            and not worker.in_doubt
            and _blind_room(snapshot, now) > 0
            and not any(step.label == worker.label for step in snapshot.proposals)
            and not unwelcome(snapshot, worker, now)
            and not limits.return_refusal(snapshot, worker, now)
        )

    def resume(self, worker: Worker, reason: str) -> None:
        self._change(
            Step(kind=StepKind.RESUME, reason=reason, label=worker.label), transitions.resumed(worker, self.now)
        )

    def release(self, worker: Worker, reason: str) -> None:
        step = Step(kind=StepKind.RELEASE, reason=reason, label=worker.label)
        self._change(step, transitions.released(worker, self.now))

    def _add_worker(self, step: Step) -> None:
        snapshot = self.snapshot
        worker = transitions.requested(step, f"planned-{len(snapshot.workers)}", snapshot.policy, self.now)
        self.snapshot = replace(snapshot, workers=(*snapshot.workers, worker))

    def _change(self, step: Step, changed: Worker) -> None:
        workers = tuple(changed if worker.label == changed.label else worker for worker in self.snapshot.workers)
        self.snapshot = replace(self.snapshot, workers=workers)
        self.steps.append(step)

    def _excluded(self, quote: Quote) -> bool:
        return bool(exclusion(self.snapshot, quote, self.now) or breaker.probe_exclusion(self.snapshot, quote))


def launch_allowance(snapshot: Snapshot, now: datetime) -> tuple[int, str]:
    """How many launches the guard will admit in this run, whatever the offers, and why no more."""
    policy = snapshot.policy
    doubts = sum(worker.in_doubt for worker in snapshot.workers)
    if doubts >= MOST_DOUBTS:
        return 0, f"Launching waits until {doubts} launches in doubt are settled."
    if _blind_room(snapshot, now) <= 0:
        return 0, f"Demand has been unknown for over {policy.max_blind_minutes} min, so only min_instances are kept."
    allowed = breaker.launches_allowed(snapshot, now)
    if allowed == 0:
        return 0, breaker.halt_reason(snapshot, now)
    if allowed is not None:
        allowed = int(min(allowed, policy.max_launches_per_run, _blind_room(snapshot, now)))
        left = max(allowed - sum(step.quote is not None for step in snapshot.proposals), 0)
        if snapshot.health.halted_at:
            return left, "Launching is halted, so only 1 probe may start."
        return left, f"The latest launches failed, so only {allowed} may start until one works."
    room = policy.max_instances - len(snapshot.workers) - sum(step.quote is not None for step in snapshot.proposals)
    most = policy.max_launches_per_run
    if room < most:
        most, why = max(room, 0), f"The fleet may not grow past {policy.max_instances} (max_instances)."
    else:
        why = f"One run may launch {most} (max_launches_per_run)."
    return int(min(most, _blind_room(snapshot, now))), why


def _blind_room(snapshot: Snapshot, now: datetime) -> float:
    """While the watch drains a blind fleet, only min_instances counts, whatever the floor rules say."""
    return snapshot.policy.min_instances - len(serving(snapshot)) if is_blind(snapshot, now) else math.inf
