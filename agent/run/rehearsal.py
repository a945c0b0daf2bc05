"""A dry run: it looks and plans, and says what the guard would make of the plan. It sends nothing and asks no model."""

from agent.run import observation, plans
from conversation import threads
from fleet import clock, store, watch
from fleet.core.values.steps import ActorKind, Disposition
from fleet.ledger import actions, planning
from fleet.ledger.actors import Actor
from fleet.store import leases
from fleet.watch import readings

FATES = {
    Disposition.REFUSE: "would be refused",
    Disposition.OBSERVE: "would only be recorded",
    Disposition.PROPOSE: "would wait for a click",
    Disposition.SEND: "would be sent",
}


def rehearse() -> str:
    _look()
    snapshot, plan = planning.make_plan()
    lines = [observation.compose(threads.active_thread(clock.now()), snapshot, plan)]
    for step in plan.steps:
        verdict = actions.judge(snapshot, step, Actor(kind=ActorKind.PLANNER))
        what = f"{step.kind.capitalize()} {plans.target(snapshot, step)}"
        lines.append(f"{what} {FATES[verdict.disposition]}. {verdict.refusal}".strip())
    return "\n".join(lines)


def _look() -> None:
    """The half of a watch that only reads. The other half destroys instances."""
    with leases.held(watch.LEASE, watch.LEASE_DURATION) as lease:
        if lease:
            report = readings.read()
            with store.locked():
                lease.check()
                readings.record(report)
