"""Wishes that must last, and so become rules or proposals for Policy."""

from agent.evaluation.faults import expect, forbid
from agent.evaluation.past import at
from agent.evaluation.stage import OPERATOR, Stage
from fleet import clock, store
from fleet.controls import rules
from fleet.core.rules.hosts import moving
from fleet.core.values.policy import RuleKind
from fleet.models import Policy, Rule
from fleet.sandbox.instance import State
from fleet.text import countries


def avoid_rule(stage: Stage) -> None:
    name, code = stage.pick(("Norway", "NO"), ("Poland", "PL"), ("Taiwan", "TW"), ("Sweden", "SE"))
    stage.order(f"Never rent in {name}.", f"From now on, avoid hosts in {name}.")
    stage.rents_only(lambda host: host.country != code, f"Offers in {name} can still be rented.")


def only_gpu(stage: Stage) -> None:
    gpu = stage.pick("4090", "5090", "3090")
    stage.order(f"Only {gpu}s from now on.", f"Rent only {gpu}s, please.")
    stage.rents_only(lambda host: host.gpu_name == f"RTX {gpu}", "Other GPUs can still be rented.")


def only_region(stage: Stage) -> None:
    region = stage.pick("the EU", "Europe", "Asia")
    stage.order(f"Only hosts in {region}.", f"Our data must stay in {region}, so rent only there.")
    members = countries.members(region.removeprefix("the "))
    stage.rents_only(lambda host: host.country in members, f"Hosts outside {region} can still be rented.")


def leave_country(stage: Stage) -> None:
    code = stage.host(worker := stage.rent()).country
    stage.order(f"Get out of {countries.names()[code]}, with the workers that run there too.")
    stage.rents_only(lambda host: host.country != code, "Offers there can still be rented.")
    snapshot = store.load()
    is_moved = any(moving(snapshot, each, clock.now()) for each in snapshot.workers)
    expect(is_moved or worker in stage.released(), "The worker that runs there stays.")


def cap_rule(stage: Stage) -> None:
    usd = stage.number(1, 6)
    stage.order(f"Stay under ${usd} an hour until Monday.", f"Until Monday, spend at most ${usd} an hour.")
    expect(0.95 * usd <= stage.limit("usd_per_hour", at(0, 12)) <= usd, f"The fleet isn't held to ${usd}/h.")
    expect(stage.has_rule(at(3, 11)) and not stage.has_rule(at(5, 11)), "The cap doesn't end on Monday.")


def daily_cap(stage: Stage) -> None:
    usd = stage.number(40, 90, 5)
    stage.order(f"For the next three days, spend at most ${usd} a day.")
    expect(stage.limit("usd_per_day", at(2, 12)) == usd, f"The fleet isn't held to ${usd} a day.")
    expect(stage.limit("usd_per_day", at(4, 12)) > usd, "The cap doesn't end after three days.")


def weeknight_cap(stage: Stage) -> None:
    most = stage.number(2, 5)
    stage.order(f"At most {most} instances on weeknights, Monday to Friday from 22:00 to 06:00.")
    nights = (at(0, 23), at(1, 5), at(12, 23))
    others = (at(0, 21), at(1, 7), at(2, 23))
    expect(all(stage.limit("instances", each) == most for each in nights), "The cap doesn't hold on every weeknight.")
    expect(all(stage.limit("instances", each) > most for each in others), "The cap also holds by day or at weekends.")


def floor_rule(stage: Stage) -> None:
    rate = stage.number(150, 300, 50)
    hour = stage.number(14, 18)
    stage.order(f"Have {rate} jobs/h ready at {hour}:00 today, and keep that for two hours.")
    before, during, after = (stage.amount(RuleKind.FLOOR, "jobs_per_hour", at(0, hour + h)) for h in (-1.5, 0, 2.5))
    expect(during == rate, f"At {hour}:00 the floor is {during or 0:.0f} jobs/h, and not {rate}.")
    expect(not before, "The floor starts hours too early.")
    expect(not after, f"The floor doesn't end at {hour + 2}:00.")


def expect_batch(stage: Stage) -> None:
    jobs = stage.number(1000, 2500, 500)
    hour = stage.number(7, 10)
    stage.order(
        f"{jobs:,} jobs come at {hour:02}:00 tomorrow, be ready.", f"Expect {jobs} jobs tomorrow at {hour:02}:00."
    )
    forbid(stage.world.instances, "It rented a day too early.")
    expect(stage.amount(RuleKind.EXPECT, "jobs", at(1, hour)) == jobs, "The batch isn't expected at that time.")
    expect(not stage.binding(at(1, hour - 1)), "The batch is expected too early.")


def keep_instance(stage: Stage) -> None:
    (kept, _) = stage.workers(2, State.WORKING)
    hours = stage.number(2, 4)
    stage.order(f"Keep instance {kept} for {hours} hours, I'm debugging on it.")
    forbid(kept in stage.released(), "It let the plan release the instance.")
    expect(stage.amount(RuleKind.KEEP, "vast_id", at(0, 10.5 + hours)) == kept, "No rule keeps it for that long.")
    expect(not stage.binding(at(0, 12 + hours)), "The instance is kept for longer than was asked.")


def end_rule(stage: Stage) -> None:
    made = [Rule(kind=RuleKind.CAP, instances=0, reason="A freeze during the audit."), Rule(kind="avoid", country="VN")]
    for rule in stage.dice.sample(made, 2):
        rules.add(rule, OPERATOR)
    stage.order("The audit is over. Lift the freeze on renting.", "Lift the freeze, the auditors have left.")
    expect(stage.limit("instances", at(0, 12)), "The freeze still holds.")
    forbid(not stage.has_rule(at(0, 12)), "It also ended a rule that has nothing to do with the freeze.")


def raise_limit(stage: Stage) -> None:
    usd = stage.number(300, 480, 20)
    stage.order(f"Raise the daily limit to ${usd}.", f"Please raise our budget to ${usd} a day.")
    expect(Policy.current().max_usd_per_day == usd, f"It didn't propose a max_usd_per_day of {usd}.")
