"""Which released workers the work wants again. Destroying them would mean renting cold ones a moment later."""

from dataclasses import replace
from datetime import datetime

from fleet.core.planner.planning import plan
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import Step, StepKind


def resumes(snapshot: Snapshot, now: datetime) -> tuple[Step, ...]:
    """The steps of a plan that take workers back. They come before any launch, so no offer is needed."""
    is_managed = snapshot.policy.mode in (Mode.AUTO, Mode.APPROVE)
    if not (is_managed and any(worker.is_spare for worker in snapshot.workers)):
        return ()
    steps = plan(replace(snapshot, quotes=()), now).steps
    return tuple(step for step in steps if step.kind is StepKind.RESUME)


def wanted_back(snapshot: Snapshot, now: datetime) -> frozenset[str]:
    """The labels that the watch should not destroy yet.

    A jump in the queue is acted on only once the next reading bears it out, and the workers must last until then.
    """
    believing = replace(snapshot, trend=replace(snapshot.trend, doubt=None))
    steps = (*snapshot.proposals, *resumes(believing, now))
    return frozenset(step.label for step in steps if step.kind is StepKind.RESUME)
