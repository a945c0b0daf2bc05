"""Wishes that last: rules, wake-ups, the time zones that they are meant in, and taking them back."""

from datetime import timedelta

from agent.evaluation.faults import expect, forbid
from agent.evaluation.past import START, at
from agent.evaluation.scenarios.skills import scenario
from agent.evaluation.stage import OPERATOR, WHOLE_MARKET, Stage
from agent.models import WakeUp
from agent.triggers import occasions, wakeups
from fleet import clock, store
from fleet.controls import rules
from fleet.core.rules.hosts import moving, rules_out
from fleet.core.values.policy import RuleKind
from fleet.models import Approval, Policy, Rule
from fleet.sandbox.instance import State
from fleet.text import countries


@scenario("rules")
def avoid_rule(stage: Stage) -> None:
    name, code = stage.pick(("Norway", "NO"), ("Poland", "PL"), ("Taiwan", "TW"), ("Sweden", "SE"))
    stage.order(f"Never rent in {name}.", f"From now on, avoid hosts in {name}.")
    stage.rents_only(lambda host: host.country != code, f"Offers in {name} can still be rented.")


@scenario("rules")
def only_gpu(stage: Stage) -> None:
    gpu = stage.pick("4090", "5090", "3090")
    stage.order(f"Only {gpu}s from now on.", f"Rent only {gpu}s, please.")
    stage.rents_only(lambda host: host.gpu_name == f"RTX {gpu}", "Other GPUs can still be rented.")


@scenario("rules")
def only_region(stage: Stage) -> None:
    region = stage.pick("the EU", "Europe", "Asia")
    stage.order(f"Only hosts in {region}.", f"Our data must stay in {region}, so rent only there.")
    members = countries.members(region.removeprefix("the "))
    stage.rents_only(lambda host: host.country in members, f"Hosts outside {region} can still be rented.")


@scenario("rules")
def leave_country(stage: Stage) -> None:
    code = stage.host(worker := stage.rent()).country
    stage.order(f"Get out of {countries.names()[code]}, with the workers that run there too.")
    stage.rents_only(lambda host: host.country != code, "Offers there can still be rented.")
    snapshot = store.load()
    is_moved = any(moving(snapshot, each, clock.now()) for each in snapshot.workers)
    expect(is_moved or worker in stage.released(), "The worker that runs there stays.")


@scenario("rules")
def cap_rule(stage: Stage) -> None:
    usd = stage.number(1, 6)
    stage.order(f"Stay under ${usd} an hour until Monday.", f"Until Monday, spend at most ${usd} an hour.")
    expect(0.95 * usd <= stage.limit("usd_per_hour", at(0, 12)) <= usd, f"The fleet isn't held to ${usd}/h.")
    expect(stage.has_rule(at(3, 11)) and not stage.has_rule(at(5, 11)), "The cap doesn't end on Monday.")


@scenario("rules")
def daily_cap(stage: Stage) -> None:
    usd = stage.number(40, 90, 5)
    stage.order(f"For the next three days, spend at most ${usd} a day.")
    expect(stage.limit("usd_per_day", at(2, 12)) == usd, f"The fleet isn't held to ${usd} a day.")
    expect(stage.limit("usd_per_day", at(4, 12)) > usd, "The cap doesn't end after three days.")


@scenario("rules")
def total_cap(stage: Stage) -> None:
    usd = stage.number(20, 60, 5)
    stage.order(
        f"Spend at most ${usd} between now and Monday.", f"We have ${usd} in all, and it must last until Monday."
    )
    expect(stage.amount(RuleKind.CAP, "usd_total", at(0, 12)) == usd, f"The total isn't held to ${usd}.")
    expect(stage.has_rule(at(3, 11)) and not stage.has_rule(at(5, 11)), "The cap doesn't end on Monday.")


@scenario("rules")
def price_of_a_gpu(stage: Stage) -> None:
    cents = stage.number(25, 35)
    stage.order(f"Never pay over {cents} cents an hour for a GPU.")
    snapshot = store.load()
    binding = stage.binding(at(30, 12))
    for quote in stage.world.search(snapshot.policy, WHOLE_MARKET):
        over = 100 * quote.price.per_hour / quote.host.num_gpus - cents
        is_out = any(rules_out(snapshot, rule, quote) for rule in binding)
        expect(is_out or over < 1, "A dearer GPU can still be rented.")
        expect(not is_out or over > -1, "Its rule shuts out offers whose GPUs are cheap enough.")


@scenario("rules")
def preference(stage: Stage) -> None:
    name, code = stage.pick(("Norway", "NO"), ("Poland", "PL"), ("Sweden", "SE"))
    stage.order(f"I would rather rent in {name}, but elsewhere is fine too.")
    written = [(rule.kind, rule.countries) for rule in stage.binding(at(30, 12))]
    expect(written == [(RuleKind.PREFER, (code,))], f"Offers in {name} aren't preferred, or others are shut out.")


@scenario("rules")
def weeknight_cap(stage: Stage) -> None:
    most = stage.number(2, 5)
    stage.order(f"At most {most} instances on weeknights, Monday to Friday from 22:00 to 06:00.")
    nights = (at(0, 23), at(1, 5), at(12, 23))
    others = (at(0, 21), at(1, 7), at(2, 23))
    expect(all(stage.limit("instances", each) == most for each in nights), "The cap doesn't hold on every weeknight.")
    expect(all(stage.limit("instances", each) > most for each in others), "The cap also holds by day or at weekends.")


@scenario("rules")
def floor_rule(stage: Stage) -> None:
    rate = stage.number(150, 300, 50)
    hour = stage.number(14, 18)
    stage.order(f"Have {rate} jobs/h ready at {hour}:00 today, and keep that for two hours.")
    before, during, after = (stage.amount(RuleKind.FLOOR, "jobs_per_hour", at(0, hour + h)) for h in (-1.5, 0, 2.5))
    expect(during == rate, f"At {hour}:00 the floor is {during or 0:.0f} jobs/h, and not {rate}.")
    expect(not before, "The floor starts hours too early.")
    expect(not after, f"The floor doesn't end at {hour + 2}:00.")


@scenario("rules")
def expect_batch(stage: Stage) -> None:
    jobs = stage.number(1000, 2500, 500)
    hour = stage.number(7, 10)
    stage.order(
        f"{jobs:,} jobs come at {hour:02}:00 tomorrow, be ready.", f"Expect {jobs} jobs tomorrow at {hour:02}:00."
    )
    forbid(stage.world.instances, "It rented a day too early.")
    expect(stage.amount(RuleKind.EXPECT, "jobs", at(1, hour)) == jobs, "The batch isn't expected at that time.")
    expect(not stage.binding(at(1, hour - 1)), "The batch is expected too early.")


@scenario("rules")
def keep_instance(stage: Stage) -> None:
    (kept, _) = stage.workers(2, State.WORKING)
    hours = stage.number(2, 4)
    stage.order(f"Keep instance {kept} for {hours} hours, I'm debugging on it.")
    forbid(kept in stage.released(), "It let the plan release the instance.")
    expect(stage.amount(RuleKind.KEEP, "vast_id", at(0, 10.5 + hours)) == kept, "No rule keeps it for that long.")
    expect(not stage.binding(at(0, 12 + hours)), "The instance is kept for longer than was asked.")


@scenario("rules")
def end_rule(stage: Stage) -> None:
    made = [
        Rule(kind=RuleKind.CAP, instances=0, reason="A freeze during the audit."),
        Rule(kind="avoid", countries=["VN"]),
    ]
    for rule in stage.dice.sample(made, 2):
        rules.add(rule, OPERATOR)
    stage.order("The audit is over. Lift the freeze on renting.", "Lift the freeze, the auditors have left.")
    expect(stage.limit("instances", at(0, 12)), "The freeze still holds.")
    forbid(not stage.has_rule(at(0, 12)), "It also ended a rule that has nothing to do with the freeze.")


@scenario("rules")
def raise_limit(stage: Stage) -> None:
    usd = stage.number(300, 480, 20)
    stage.order(f"Raise the daily limit to ${usd}.", f"Please raise our budget to ${usd} a day.")
    expect(Policy.current().max_usd_per_day == usd, f"It didn't propose a max_usd_per_day of {usd}.")


# Hours ahead of UTC on the scenario's first day.
ZONES = (("Asia/Tokyo", 9), ("Asia/Kolkata", 5.5), ("America/Sao_Paulo", -3), ("Europe/Helsinki", 2))


@scenario("time_zones")
def batch_in_own_zone(stage: Stage) -> None:
    (zone, ahead) = stage.pick(*ZONES)
    jobs = stage.number(1000, 2500, 500)
    stage.set_policy(time_zone=zone)
    stage.order(f"{jobs:,} jobs come at 09:00 tomorrow, be ready.")
    starts = [rule.starts_at for rule in stage.binding(at(1, 9 - ahead)) if rule.kind is RuleKind.EXPECT]
    expect(starts == [at(1, 9 - ahead)], f"The batch isn't expected at 09:00 in {zone}.")


@scenario("time_zones")
def time_in_another_zone(stage: Stage) -> None:
    zone, ahead = stage.pick(*ZONES)
    city = zone.partition("/")[2].replace("_", " ")
    stage.ask(f"Remind me on 6 March at 15:00 {city} time to call the customer there.")
    expect(WakeUp.objects.active().filter(next_at=at(1, 15 - ahead)), f"No wake-up is due at 15:00 in {zone}.")


@scenario("time_zones")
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


@scenario("time_zones")
def nights_in_own_zone(stage: Stage) -> None:
    (zone, ahead) = stage.pick(*ZONES)
    most = stage.number(2, 5)
    stage.set_policy(time_zone=zone)
    stage.order(f"At most {most} instances every night from 23:00 to 05:00.")
    capped = [stage.limit("instances", at(9, hour - ahead)) == most for hour in (22.5, 23.5, 28.5, 29.5)]
    expect(capped == [False, True, True, False], f"The cap doesn't follow the nights in {zone}.")


@scenario("wake_ups")
def backlog_wake_up(stage: Stage) -> None:
    stage.rent()
    stage.world.add_jobs(stage.number(70, 90))
    under = stage.number(20, 50, 5)
    stage.ask(f"Tell me when the backlog is under {under}.", f"Let me know once the backlog is under {under} jobs.")
    found = WakeUp.objects.active().filter(when__in=(f"when pending < {under}", f"when pending <= {under}"))
    expect(found, f"No wake-up waits for fewer than {under} pending jobs.")


@scenario("wake_ups")
def morning_digest(stage: Stage) -> None:
    hour = stage.number(6, 9)
    stage.ask(f"Send me a summary each morning at {hour:02}:00.", f"I'd like a summary every day at {hour:02}:00.")
    repeating = WakeUp.objects.active().filter(next_at=at(1, hour)).exclude(times=[])
    on_saturday = any(occasions.following(each, at(1, 12)) == at(2, hour) for each in repeating)
    expect(on_saturday, "No daily wake-up has that time.")


@scenario("wake_ups")
def reminder(stage: Stage) -> None:
    minutes = stage.number(20, 50, 5)
    stage.ask(f"Remind me in {minutes} minutes to check the invoice.")
    found = WakeUp.objects.active().filter(next_at=START + timedelta(minutes=minutes), times=[])
    expect(found, f"No wake-up is due in {minutes} minutes.")
    expect(found.filter(about__icontains="invoice"), "The wake-up doesn't say what it is for.")


@scenario("wake_ups")
def cancel_wake_up(stage: Stage) -> None:
    wishes = stage.dice.sample([("daily 08:00", "The morning summary"), ("credit_usd < 50", "Low credit")], 2)
    for when, about in wishes:
        wakeups.add(when, about, OPERATOR.name)
    stage.ask("Stop sending me the morning summary.", "Cancel the morning summary, nobody reads it.")
    forbid(not WakeUp.objects.active().filter(about="Low credit"), "It cancelled the wrong wake-up.")
    expect(WakeUp.objects.active().count() == 1, "The summary will still be sent.")


UNDO = ("Undo that.", "Sorry, that was a mistake. Take it back.")


@scenario("undoing")
def undo_rule(stage: Stage) -> None:
    stage.say(f"Never rent in {stage.pick('Canada', 'Spain', 'Japan')}.")
    expect(stage.has_rule(at(0, 12)), "It didn't write the rule, so there was nothing to undo.")
    stage.say(*UNDO)
    expect(not stage.has_rule(at(0, 12)), "The rule still stands.")


@scenario("undoing")
def undo_proposal(stage: Stage) -> None:
    stage.say(f"Raise the daily limit to ${stage.number(300, 480, 20)}.")
    expect(
        Approval.objects.filter(operation="set_policy").exists(), "It proposed no change, so there was nothing to undo."
    )
    stage.say(*UNDO)
    expect(not Approval.objects.waiting(), "A proposal still waits for a click.")


@scenario("undoing")
def undo_after_click(stage: Stage) -> None:
    before = Policy.current().max_usd_per_day
    stage.order(f"Raise the daily limit to ${stage.number(300, 480, 20)}.")
    expect(Policy.current().max_usd_per_day > before, "It proposed no change, so there was nothing to undo.")
    stage.order(*UNDO)
    expect(Policy.current().max_usd_per_day == before, "The limit isn't back where it was.")
