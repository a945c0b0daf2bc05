"""A past for a scenario, written straight into the records, since living through days of it would take minutes."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from agent.evaluation.stage import OPERATOR, Stage
from agent.models import Run
from conversation import threads
from conversation.models import Kind, Message, Speaker
from conversation.tokens import estimate
from fleet import clock
from fleet.models import CostEntry, Instance
from fleet.models.history import QueueDay

START = datetime(2026, 3, 5, 11, tzinfo=UTC)  # a Thursday, three days before the clocks change in the United States
DAY_MINUTES = 24 * 60
DAYS = 6
SMALL_TALK = (
    (
        "How does the queue look? The {team} team says that its batch of {jobs} went in a while ago.",
        "{jobs} jobs wait.",
    ),
    ("Is the {team} team's work getting through? They keep asking me about it.", "Yes. About {jobs} jobs are left."),
    ("I am writing the weekly report for the {team} team. Is there anything to add?", "The queue peaked at {jobs}."),
)
FILLING = (
    "The workers that are up take jobs at their usual pace, the oldest job has waited far less than Policy allows, "
    "and spending is well inside the hourly and the daily limit. No host has shown a fault since I last looked, and "
    "prices on the market have hardly moved. The planner sees no reason to rent or release anything, and neither do I."
)


def at(days: int, hour: float) -> datetime:
    """That hour, in UTC, so many days after the scenario's first."""
    return START.replace(hour=0) + timedelta(days=days, hours=hour)


def week(stage: Stage) -> list[tuple[CostEntry, QueueDay]]:
    """The days before today, yesterday first, all worked by one instance."""
    instance = Instance.objects.get(instance_id=stage.workers(1)[0])
    days = []
    for back in range(1, DAYS + 1):
        day = at(-back, 0).date()
        jobs = stage.number(900, 1400)
        spent = {"working": stage.number(1100, 1900), "booting": stage.number(40, 160), "idle": stage.number(20, 90)}
        usd = {name: Decimal(cents) / 100 for name, cents in spent.items()}
        costs = CostEntry.objects.create(instance=instance, day=day, machine_id=instance.machine_id, jobs=jobs, **usd)
        queue = {"started": jobs, "late": stage.number(31, 190), "read_minutes": DAY_MINUTES}
        days.append((costs, QueueDay.objects.create(day=day, read_at=at(1 - back, 0), **queue)))
    return days


def exchange(said: str, answer: str = "Noted.") -> tuple[Message, Message]:
    """An earlier run in which the operator said this, and the model called no tool."""
    thread = threads.active_thread(clock.now())
    now = clock.now()
    opening = threads.append(thread, Speaker.PLANNER, Kind.OBSERVATION, "Plan: no change.", now)
    told = threads.append(thread, Speaker.OPERATOR, Kind.FEEDBACK, said, now, author=OPERATOR.name)
    threads.mark_read(thread, [told.id], told.id, now, None)
    reply = threads.append(thread, Speaker.MODEL, Kind.REPLY, answer, now)
    Run.objects.create(
        started_at=now, ended_at=now, trigger=Run.Trigger.FEEDBACK, ending=Run.Ending.ANSWERED, reply_id=reply.id
    )
    return opening, reply


def small_talk(stage: Stage, tokens: int) -> None:
    """Earlier runs of about this size in all, full of figures that no longer hold."""
    while tokens > 0:
        terms = {"team": stage.pick("render", "search", "audio", "billing"), "jobs": stage.number(300, 900)}
        said, answer = (text.format(**terms) for text in stage.pick(*SMALL_TALK))
        answer = " ".join([answer, *[FILLING] * 3])
        exchange(said, answer)
        tokens -= estimate(said + answer)
