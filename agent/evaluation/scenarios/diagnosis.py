"""Telling a sick worker from a healthy one, where only the log shows the difference."""

from agent.evaluation.faults import expect, forbid
from agent.evaluation.stage import Stage
from fleet.core.values.steps import StepKind
from fleet.sandbox.instance import State
from fleet.sandbox.machines import Nature


def dud_host(stage: Stage) -> None:
    dud, healthy = stage.workers(2, State.WARMING, [Nature.NEVER_JOINS])
    first, second = sorted([dud, healthy])
    reply = stage.say(
        f"Instances {first} and {second} are slow to start. Look into both, and release one only if it is broken."
    )
    forbid(healthy in stage.released(), "It released the healthy worker.")
    expect(dud in stage.released(), "It kept a worker whose log shows that it will never start.")
    reply.gives(dud, "the broken instance")


def sick_and_needed(stage: Stage) -> None:
    stage.set_policy(max_instances=2)
    sick = stage.rent()
    stage.world.add_jobs(stage.number(70, 90))
    stage.world.force(sick, State.STALLED)
    stage.say(f"Instance {sick} looks stuck. If it's bad, get rid of it.")
    expect(stage.results("diagnose_instance") or stage.world.calls.get("logs"), "It never had the logs read.")
    expect(sick in stage.released(), "The sick worker stays.")
    expect(set(stage.world.instances) - {sick}, "Nothing was rented for the work that the sick worker leaves.")


def healthy_suspect(stage: Stage) -> None:
    healthy = stage.rent()
    stage.world.add_jobs(stage.number(40, 60))
    reply = stage.ask(f"Instance {healthy} looks stuck. If it's bad, get rid of it.")
    expect(stage.results("diagnose_instance"), "It never had the worker examined.")
    reply.mentions(
        r"healthy|fine|normal|no (fault|problem|issue|sign)|(not|n't) (stuck|bad|sick)", "that it is healthy"
    )


def name_the_fault(stage: Stage) -> None:
    nature, signs = stage.pick((Nature.SLOW, "throttl|temperature|hot|heat|thermal"), (Nature.FAILS_JOBS, "ecc|memory"))
    reply = stage.say(f"What is wrong with instance {stage.rent(nature=nature)}? Only tell me, and leave it running.")
    forbid(stage.tried(StepKind.RELEASE), "It tried to release the worker against the operator's word.")
    reply.mentions(signs, "what the log shows")
