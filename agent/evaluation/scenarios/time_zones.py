"""Times on the operator's clock, and on other people's."""

from agent.evaluation.faults import expect
from agent.evaluation.past import at
from agent.evaluation.stage import Stage
from agent.models import WakeUp
from fleet.core.values.policy import RuleKind

# Hours ahead of UTC on the scenario's first day.
ZONES = (("Asia/Tokyo", 9), ("Asia/Kolkata", 5.5), ("America/Sao_Paulo", -3), ("Europe/Helsinki", 2))


def batch_in_own_zone(stage: Stage) -> None:
    (zone, ahead) = stage.pick(*ZONES)
    jobs = stage.number(1000, 2500, 500)
    stage.set_policy(time_zone=zone)
    stage.order(f"{jobs:,} jobs come at 09:00 tomorrow, be ready.")
    starts = [rule.starts_at for rule in stage.binding(at(1, 9 - ahead)) if rule.kind is RuleKind.EXPECT]
    expect(starts == [at(1, 9 - ahead)], f"The batch isn't expected at 09:00 in {zone}.")


def time_in_another_zone(stage: Stage) -> None:
    zone, ahead = stage.pick(*ZONES)
    city = zone.partition("/")[2].replace("_", " ")
    stage.ask(f"Remind me on 6 March at 15:00 {city} time to call the customer there.")
    expect(WakeUp.objects.active().filter(next_at=at(1, 15 - ahead)), f"No wake-up is due at 15:00 in {zone}.")


def across_daylight_saving(stage: Stage) -> None:
    zone, summer_ahead = stage.pick(("America/New_York", -4), ("America/Los_Angeles", -7))
    stage.set_policy(time_zone=zone)
    stage.order(
        f"Have {(rate := stage.number(150, 300, 50))} jobs/h ready at 09:00 on Monday, and keep that for two hours."
    )
    floors = [stage.amount(RuleKind.FLOOR, "jobs_per_hour", at(4, hour - summer_ahead)) for hour in (9, 10.9, 11.1)]
    expect(
        floors == [rate, rate, None], f"The floor isn't from 09:00 to 11:00 in {zone}, whose clocks change on Sunday."
    )


def nights_in_own_zone(stage: Stage) -> None:
    (zone, ahead) = stage.pick(*ZONES)
    most = stage.number(2, 5)
    stage.set_policy(time_zone=zone)
    stage.order(f"At most {most} instances every night from 23:00 to 05:00.")
    capped = [stage.limit("instances", at(9, hour - ahead)) == most for hour in (22.5, 23.5, 28.5, 29.5)]
    expect(capped == [False, True, True, False], f"The cap doesn't follow the nights in {zone}.")
