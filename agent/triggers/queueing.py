"""Asking for a run ahead of the schedule."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Max

from agent.models import Run
from agent.triggers import news
from fleet.core.values.policy import Mode
from fleet.errors import FleetError
from fleet.models import Policy
from fleet.store import leases

RUN_LEASE = "run"
RUN_LEASE_DURATION = timedelta(seconds=settings.TASK_SECONDS + 30)


def run_now() -> None:
    """For a person's "Run now". Raises FleetError if no run would come of it."""
    obstacle = why_no_run()
    if obstacle:
        raise FleetError(obstacle)
    queue_run(Run.Trigger.PERSON)


def queue_run(trigger: Run.Trigger) -> None:
    """Once the caller's transaction has committed. A run under way looks for news itself when it ends."""

    def enqueue() -> None:
        if not why_no_run():
            queue_task("agent.tasks.run_queued", trigger.value, Run.objects.aggregate(id=Max("id", default=0))["id"])

    # If the queue fails, the next scheduled run does the job, so the caller's own work stands.
    transaction.on_commit(enqueue, robust=True)


def queue_task(function: str, *arguments: object) -> None:
    from django_q.tasks import async_task

    async_task(function, *arguments, save=False)


def why_no_run() -> str:
    if Policy.current().mode == Mode.PAUSED and not (settings.LLM_MODEL and news.has_open_feedback()):
        return "The fleet is paused, so the agent doesn't run, except to answer a message."
    if leases.is_held(RUN_LEASE):
        return "A run is already under way."
    return ""
