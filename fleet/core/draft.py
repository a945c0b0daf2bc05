"""A plan in the making. Each step changes the snapshot that the next is checked against, as it will for the guard."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from fleet.core import health, limits, transitions
from fleet.core.eligibility import exclusion, share_gpus, unwelcome
from fleet.core.market import QUOTE_LIFETIME, Quote
from fleet.core.ranking import Ranked
from fleet.core.snapshot import Snapshot
from fleet.core.steps import Step, StepKind
from fleet.core.worker import Purpose, Worker

MOST_DOUBTS = 3


class Draft:
    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        self.snapshot = snapshot
        self.now = now
        self.steps: list[Step] = []
        self.obstacle = ""  # why a launch that was wanted isn't in the plan
        self.launches_left, self._no_more = launch_allowance(snapshot, now)

    @property
    def quotes(self) -> tuple[Quote, ...]:
        """Those fresh enough to act on."""
        at = self.snapshot.quoted_at
        return self.snapshot.quotes if at and abs(self.now - at) <= 3 * QUOTE_LIFETIME else ()

    def first_admissible(self, offers: Iterable[Ranked]) -> Ranked | None:
        if self.launches_left <= 0:
            self.obstacle = self._no_more
            return None
        refusal, seen = "", 0
        for offer in offers:
            seen += 1
            if not self._excluded(offer.quote):
                why = limits.launch_refusal(self.snapshot, offer.quote, self.now)
                if not why:
                    return offer
                refusal = refusal or f"The best offer, {offer.quote.id}, doesn't fit. {why}"
        self.obstacle = refusal or (f"None of the {seen} offers may be rented." if seen else "No offer is known.")
        return None

    def launch(self, offer: Ranked, why: str, purpose: Purpose = Purpose.WORK) -> None:
        quote = offer.quote
        reason = (
            f"{why} Offer {quote.id} ({quote.host.num_gpus}x {quote.host.gpu_name}, ${quote.price.per_hour:.2f}/h) "
            f"should do {offer.jobs_per_hour:.0f} jobs/h at ${offer.usd_per_job:.4f} each, "
            f"ready in {offer.boot_minutes:.0f} min."
        )
        step = Step(kind=StepKind.LAUNCH, reason=reason, quote=quote, purpose=purpose)
        worker = transitions.requested(step, f"planned-{len(self.steps)}", self.snapshot.policy, self.now)
        self.snapshot = replace(self.snapshot, workers=(*self.snapshot.workers, worker))
        self.launches_left -= 1
        self.steps.append(step)

    def may_resume(self, worker: Worker) -> bool:
        snapshot, now = self.snapshot, self.now
        return (
            worker.resumable
            and not worker.in_doubt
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

    def _change(self, step: Step, changed: Worker) -> None:
        workers = tuple(changed if worker.label == changed.label else worker for worker in self.snapshot.workers)
        self.snapshot = replace(self.snapshot, workers=workers)
        self.steps.append(step)

    def _excluded(self, quote: Quote) -> bool:
        proposed = (step.quote for step in self.snapshot.proposals if step.quote)
        return bool(
            exclusion(self.snapshot, quote, self.now)
            or health.probe_exclusion(self.snapshot, quote)
            or any(share_gpus(other.host, quote.host) for other in proposed)
        )


def launch_allowance(snapshot: Snapshot, now: datetime) -> tuple[int, str]:
    """How many launches the guard will admit in this run, whatever the offers, and why no more."""
    policy = snapshot.policy
    doubts = sum(worker.in_doubt for worker in snapshot.workers)
    if doubts >= MOST_DOUBTS:
        return 0, f"Launching waits until {doubts} launches in doubt are settled."
    allowed = health.launches_allowed(snapshot, now)
    if allowed == 0:
        return 0, health.halt_reason(snapshot, now)
    if allowed is not None:
        if any(step.quote for step in snapshot.proposals):
            return 0, "Launching is halted, and 1 probe waits for approval."
        return allowed, f"Launching is halted, so only {allowed} probe may start."
    room = policy.max_instances - len(snapshot.workers) - sum(step.quote is not None for step in snapshot.proposals)
    if room < policy.max_launches_per_run:
        return max(room, 0), f"The limit is {policy.max_instances} instances (max_instances)."
    return policy.max_launches_per_run, f"One run may launch {policy.max_launches_per_run} (max_launches_per_run)."
