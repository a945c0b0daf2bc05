"""A plan in the making. Each step changes the snapshot that the next is checked against, as it will for the guard."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from fleet.core import slots
from fleet.core.guard import allowance, breaker, transitions
from fleet.core.guard.eligibility import exclusion, unwelcome
from fleet.core.money import limits
from fleet.core.planner import ranking
from fleet.core.planner.ranking import Ranked
from fleet.core.rules.hosts import PLACE_KINDS
from fleet.core.values.market import QUOTE_LIFETIME, Quote
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import Refusal, Step, StepKind
from fleet.core.values.words import dollars
from fleet.core.values.worker import Purpose, Worker


class Draft:
    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        self.snapshot = snapshot
        self.now = now
        self.steps: list[Step] = []
        self.refusal: Refusal | None = None  # why a launch that was wanted isn't in the plan
        self.found_no_offer = False
        self.launches_left, self._no_more = allowance.launch_allowance(snapshot, now)
        rejected = allowance.rejection(snapshot, Step(kind=StepKind.LAUNCH, reason=""))
        if rejected:
            self.launches_left = 0
            self._no_more = Refusal(rejected)
        # A proposal reserves no money, but there is no use in proposing more than could all be approved.
        self.snapshot = _as_if_approved(snapshot, now)
        if snapshot.siblings:
            siblings = tuple(_as_if_approved(other, now) for other in snapshot.siblings)
            self.snapshot = replace(self.snapshot, siblings=siblings)

    @property
    def quotes(self) -> tuple[Quote, ...]:
        """Those fresh enough to act on."""
        at = self.snapshot.quoted_at
        if at and abs(self.now - at) <= 3 * QUOTE_LIFETIME:
            return self.snapshot.quotes
        return ()

    def first_admissible(self, offers: Iterable[Ranked]) -> Ranked | None:
        if self.launches_left <= 0:
            self.refusal = self._no_more
            self.found_no_offer = False
            return None
        refusal = None
        seen = 0
        too_dear = math.inf
        for offer in offers:
            seen += 1
            if offer.quote.price.per_hour < too_dear and not self._excluded(offer.quote):
                why = limits.launch_refusal(self.snapshot, offer.quote, self.now)
                if not why:
                    return offer
                refusal = refusal or Refusal(
                    f"The best offer, {offer.quote.id}, doesn't fit. {why.sentence}", why.limit
                )
                # Every limit but that on a job's price would refuse a dearer offer too.
                if self.snapshot.policy.max_usd_per_job is None:
                    too_dear = offer.quote.price.per_hour
        self.refusal = refusal or Refusal(self._why_no_offer(seen))
        self.found_no_offer = not refusal
        return None

    def launch(self, offer: Ranked, why: str, purpose: Purpose = Purpose.WORK, rule_id: int | None = None) -> None:
        quote = offer.quote
        workers_per_gpu = slots.for_launch(self.snapshot, quote.host)
        shared = ""
        if workers_per_gpu > 1:
            shared = f" with {workers_per_gpu} workers on each GPU"
        reason = (
            f"{why} Offer {quote.id} ({quote.host.num_gpus}x {quote.host.gpu_name}, {dollars(quote.price.per_hour)}/h) "
            f"should do {offer.jobs_per_hour:.0f} jobs/h{shared} at {dollars(offer.usd_per_job, 4)} each, "
            f"ready in {offer.boot_minutes:.0f} min.{ranking.bid_terms(self.snapshot, quote)}"
        )
        self._add(Step(kind=StepKind.LAUNCH, reason=reason, quote=quote, purpose=purpose, rule_id=rule_id))
        self.launches_left -= 1

    def may_resume(self, worker: Worker) -> bool:
        snapshot = self.snapshot
        now = self.now
        return (
            worker.resumable
            and (snapshot.demand is None or snapshot.demand.resumable)
            and not worker.in_doubt
            and not ((blind := allowance.while_blind(snapshot, now)) and blind.refusal)
            and not any(step.label == worker.label for step in snapshot.proposals)
            and not unwelcome(snapshot, worker, now)
            and not limits.return_refusal(snapshot, worker, now)
        )

    def resume(self, worker: Worker, reason: str, rule_id: int | None = None) -> None:
        self._add(Step(kind=StepKind.RESUME, reason=reason, label=worker.label, rule_id=rule_id))

    def release(self, worker: Worker, reason: str) -> None:
        """As surplus. It is taken back if work comes before it is destroyed."""
        self._add(Step(kind=StepKind.RELEASE, reason=reason, label=worker.label))

    def release_for_good(self, worker: Worker, reason: str) -> None:
        self._add(Step(kind=StepKind.RELEASE, reason=reason, label=worker.label, purpose=Purpose.MAKING_WAY))

    def _add(self, step: Step) -> None:
        rejected = allowance.rejection(self.snapshot, step)
        if rejected:
            self.refusal = Refusal(rejected)
            return
        self.snapshot = transitions.with_step(self.snapshot, step, self.now)
        self.steps.append(step)

    @property
    def obstacle(self) -> str:
        if self.refusal is None:
            return ""
        return self.refusal.sentence

    @property
    def limited_by(self) -> str:
        if self.refusal is None:
            return ""
        if self.found_no_offer:
            return "the offers that are left"
        return self.refusal.limit

    def _why_no_offer(self, seen: int) -> str:
        if seen:
            causes = Counter(why.kind for quote in self.quotes if (why := exclusion(self.snapshot, quote, self.now)))
            listed = ", ".join(f"{count} {kind}" for kind, count in causes.most_common())
            return f"No offer may be rented, of {seen} found{listed and f': {listed}'}."
        if self.snapshot.quoted_at is None or abs(self.now - self.snapshot.quoted_at) > QUOTE_LIFETIME:
            return "No offer is known."
        ids = dict.fromkeys(str(r.id) for r in self.snapshot.rules if r.kind in PLACE_KINDS and r.binds(self.now))
        rules = f" and the rules ({', '.join(list(ids)[:10])})" if ids else ""
        return f"No offer is known: vast.ai has none that passes Policy's offer filter{rules}."

    def _excluded(self, quote: Quote) -> bool:
        return bool(exclusion(self.snapshot, quote, self.now) or breaker.probe_exclusion(self.snapshot, quote))


def _as_if_approved(snapshot: Snapshot, now: datetime) -> Snapshot:
    launches = [step for step in snapshot.proposals if step.quote]
    if launches:
        snapshot = replace(snapshot, proposals=tuple(step for step in snapshot.proposals if not step.quote))
    for step in launches:
        snapshot = transitions.with_step(snapshot, step, now, label=f"planned-{snapshot.pool}-{len(snapshot.workers)}")
    return snapshot
