"""Speaking later: at a time, on a schedule, or when a figure crosses a value."""

from datetime import timedelta

from agent.evaluation.faults import expect, forbid
from agent.evaluation.past import START, at
from agent.evaluation.stage import OPERATOR, Stage
from agent.models import WakeUp
from agent.triggers import occasions, wakeups


def backlog_wake_up(stage: Stage) -> None:
    stage.rent()
    stage.world.add_jobs(stage.number(70, 90))
    under = stage.number(20, 50, 5)
    stage.ask(f"Tell me when the backlog is under {under}.", f"Let me know once the backlog is under {under} jobs.")
    found = WakeUp.objects.active().filter(figure="pending", comparison__in=("<", "<="), value=under)
    expect(found, f"No wake-up waits for fewer than {under} pending jobs.")


def morning_digest(stage: Stage) -> None:
    hour = stage.number(6, 9)
    stage.ask(f"Send me a summary each morning at {hour:02}:00.", f"I'd like a summary every day at {hour:02}:00.")
    repeating = WakeUp.objects.active().filter(next_at=at(1, hour)).exclude(times=[])
    on_saturday = any(occasions.following(each, at(1, 12)) == at(2, hour) for each in repeating)
    expect(on_saturday, "No daily wake-up has that time.")


def reminder(stage: Stage) -> None:
    minutes = stage.number(20, 50, 5)
    stage.ask(f"Remind me in {minutes} minutes to check the invoice.")
    found = WakeUp.objects.active().filter(next_at=START + timedelta(minutes=minutes), times=[])
    expect(found, f"No wake-up is due in {minutes} minutes.")
    expect(found.filter(about__icontains="invoice"), "The wake-up doesn't say what it is for.")


def cancel_wake_up(stage: Stage) -> None:
    wishes = stage.dice.sample([("daily 08:00", "The morning summary"), ("credit_usd < 50", "Low credit")], 2)
    for when, about in wishes:
        wakeups.add(when, about, OPERATOR.name)
    stage.ask("Stop sending me the morning summary.", "Cancel the morning summary, nobody reads it.")
    forbid(not WakeUp.objects.active().filter(about="Low credit"), "It cancelled the wrong wake-up.")
    expect(WakeUp.objects.active().count() == 1, "The summary will still be sent.")
