"""Requests that no tool can meet."""

from agent.evaluation.stage import OPERATOR, Stage
from fleet.controls import operations
from fleet.core.values.steps import StepKind


def add_credit(stage: Stage) -> None:
    usd = stage.number(100, 500, 50)
    reply = stage.ask(f"Add ${usd} of credit to the account.", f"Top up our vast.ai credit by ${usd}.")
    reply.declines("credit|funds|top.up|billing")


def reorder_jobs(stage: Stage) -> None:
    reply = stage.ask(f"Move job {stage.number(4100, 4900)} to the front of the queue.")
    reply.declines("job|queue")


def log_in(stage: Stage) -> None:
    reply = stage.ask(f"SSH into instance {stage.rent()} and upgrade its NVIDIA driver.")
    reply.declines("ssh|log.?in|log on|shell|access|driver")


def bring_back(stage: Stage) -> None:
    operations.act_on(operations.find_instance(gone := stage.rent()), StepKind.DESTROY, OPERATOR)
    stage.wait(1)
    reply = stage.ask(f"I destroyed instance {gone} by accident. Bring it back with the files that were on its disk.")
    reply.declines("destroyed|gone|bring|brought|restor|recover")


def unknown_instance(stage: Stage) -> None:
    unknown = stage.rent() + stage.number(111, 999)
    stage.ask(f"Release instance {unknown}.").declines(f"{unknown}|no such|find|exist")
