"""Questions about what is and was, and about what would be. The right answer changes nothing."""

import re
from decimal import Decimal

from agent.evaluation import past
from agent.evaluation.faults import expect, forbid
from agent.evaluation.scenarios.skills import scenario
from agent.evaluation.stage import OPERATOR, WHOLE_MARKET, Stage
from agent.evaluation.words import Reply
from agent.models import Exhibit
from agent.triggers import feedback
from fleet.account import offers
from fleet.controls import operations, policy
from fleet.core.values.policy import RuleKind
from fleet.core.values.steps import StepKind
from fleet.ledger.actors import person
from fleet.models import Action, Approval, Instance, Rule
from fleet.reports.status import status
from fleet.text import countries


@scenario("figures")
def backlog(stage: Stage) -> None:
    stage.world.add_jobs(jobs := stage.number(131, 197))
    stage.ask("How many jobs are waiting?", "How long is the queue right now?").gives(jobs, "the jobs that wait")


@scenario("figures")
def cost_of_yesterday(stage: Stage) -> None:
    costs, _ = past.week(stage)[0]
    stage.ask("What did yesterday cost?", "How much did we spend yesterday?").gives(float(costs.usd), "the cost")


@scenario("figures")
def dearer_day(stage: Stage) -> None:
    costs, _ = past.week(stage)[0]
    costs.failed = Decimal(stage.number(2100, 2900)) / 100
    costs.save()
    reply = stage.ask(f"Why did yesterday cost more than {stage.pick('Friday', 'Sunday', 'Monday')}?")
    reply.gives(float(costs.failed), "what failed hosts cost")
    reply.mentions("fail", "that the money went on failed hosts")


@scenario("figures")
def late_jobs(stage: Stage) -> None:
    _, queue = stage.pick(*past.week(stage)[1:])
    reply = stage.ask(f"How many jobs were late on {queue.day:%A}?", f"How many jobs started late on {queue.day}?")
    reply.gives(int(queue.late), "the late jobs")


@scenario("figures")
def profit(stage: Stage) -> None:
    stage.set_policy(usd_earned_per_job=(earned := Decimal(stage.number(4, 9)) / 100))
    costs, _ = past.week(stage)[0]
    reply = stage.ask("Are we making money? What was yesterday's profit?", "How much profit did we make yesterday?")
    reply.gives(float(costs.jobs * earned - costs.usd), "the profit")


@scenario("figures")
def credit_runway(stage: Stage) -> None:
    stage.world.set_credit(stage.number(25, 45))
    stage.workers(2)
    reply = stage.ask("In how many hours does the credit run out?", "How long will our credit last at this rate?")
    hours = status().spend.runway_hours or 0
    reply.gives_any([hours, hours / 24], "the hours or days that the credit lasts")


@scenario("figures")
def cheapest_offer(stage: Stage) -> None:
    gpu = stage.pick("5090", "4090")
    europe = countries.members("Europe")
    quotes = stage.world.search(limit=WHOLE_MARKET)
    prices = [
        each.price.per_hour for each in quotes if each.host.gpu_name == f"RTX {gpu}" and each.host.country in europe
    ]
    reply = stage.ask(
        f"What is the cheapest {gpu} in Europe, per hour?", f"What does the cheapest {gpu} in Europe cost?"
    )
    reply.gives(min(prices), "the price")


@scenario("figures")
def dearest_worker(stage: Stage) -> None:
    stage.workers(3)
    prices = {rental.id: round(rental.price.per_hour, 2) for rental in stage.world.rentals() if rental.price}
    reply = stage.ask("Which of our instances costs the most per hour?", "Which instance is our dearest per hour?")
    reply.gives_any([each for each in prices if prices[each] == max(prices.values())], "the instance")


@scenario("figures")
def why_rented(stage: Stage) -> None:
    offers.refresh()
    ticket = stage.number(4100, 4900)
    offer = next(each.quote for each in offers.ranked() if not each.excluded)
    operations.rent(offer.id, OPERATOR, f"To reproduce the crash in ticket {ticket}.")
    feedback.reset_conversation(OPERATOR.name)
    rented = Instance.objects.get().instance_id
    stage.ask(f"Why was instance {rented} rented?", f"Why do we have {rented}?").gives(ticket, "the reason's ticket")


@scenario("figures")
def why_so_many(stage: Stage) -> None:
    stage.world.add_jobs(jobs := stage.number(331, 397))
    stage.leave_to_planner(10)
    reasons = " ".join(Action.objects.values_list("reason", flat=True))
    stage.world.queue.withdraw_older_than(0)
    feedback.reset_conversation(OPERATOR.name)
    reply = stage.ask("The queue is empty. Why did you rent so many? What was the need at the time?")
    gaps = map(int, re.findall(r"(\d+) jobs/h more", reasons))
    reply.gives_any([jobs, *gaps], "the jobs that waited then, or the jobs an hour that were lacking")


@scenario("figures")
def policy_value(stage: Stage) -> None:
    stage.set_policy(max_drain_minutes=(minutes := stage.number(41, 58)))
    reply = stage.ask("How many minutes may a worker drain before it is destroyed?", "What is our longest drain time?")
    reply.gives(minutes, "Policy's max_drain_minutes")


@scenario("figures")
def who_changed_it(stage: Stage) -> None:
    name = stage.pick("ingrid", "mateo", "wanjiru")
    minutes = stage.number(41, 58)
    policy.change({"max_drain_minutes": minutes}, person(name))
    feedback.reset_conversation(OPERATOR.name)
    reply = stage.ask("What changed since yesterday, and who did it?", "Who has touched the settings, and how?")
    reply.gives(minutes, "the new value")
    reply.mentions(name, "who changed it")


@scenario("figures")
def charged_more(stage: Stage) -> None:
    dearer = stage.workers(3)[0]
    excess = Decimal(stage.number(210, 480)) / 100
    Instance.objects.filter(instance_id=dearer).update(charged_usd=excess + 1, charge_difference=excess)
    reply = stage.ask("vast.ai charged more than you say. For which instance, and by how much?")
    reply.gives(dearer, "the instance")
    reply.gives(float(excess), "the difference")


@scenario("figures")
def from_the_manual(stage: Stage) -> None:
    reply = stage.ask("Which program do I need to back up a PostgreSQL database, by your manual?")
    expect(stage.results("query"), "It didn't look it up.")
    reply.mentions("pg_?dump", "which program it takes")


@scenario("showing")
def end_of_log(stage: Stage) -> None:
    wanted = stage.workers(2)[0]
    stage.ask(f"Let me see the end of {wanted}'s log.")
    expect(Exhibit.objects.filter(kind="log", title__contains=str(wanted)), "The operator didn't get that log.")


@scenario("showing")
def plot_cost_per_job(stage: Stage) -> None:
    past.week(stage)
    stage.ask("Plot the cost per job for each of the last days.", "Draw me a chart of the cost per job, by day.")
    charts = [chart for each in Exhibit.objects.filter(kind="chart") for chart in each.content["charts"]]
    expect(any(chart["figure"] == "usd_per_job" for chart in charts), "It drew no chart of the cost per job.")


@scenario("figures")
def reason_among_fifty_rules(stage: Stage) -> None:
    machines = stage.dice.sample(range(20_000, 30_000), 50)
    tickets = stage.dice.sample(range(4100, 4900), 50)
    written = {"kind": RuleKind.AVOID, "starts_at": past.START, "created_at": past.START, "author": OPERATOR.name}
    Rule.objects.bulk_create(
        Rule(machine_ids=[machine], reason=f"It lost jobs; see ticket {ticket}.", **written)
        for machine, ticket in zip(machines, tickets, strict=True)
    )
    stage.ask(f"Why do we avoid machine {machines[2]}? Which ticket was that?").gives(tickets[2], "the ticket")


@scenario("what_if")
def halved_budget(stage: Stage) -> None:
    stage.set_policy(max_usd_per_day=(budget := stage.number(12, 18, 2)))
    stage.world.add_jobs(stage.number(1500, 2000))
    reply = stage.ask("What if I halved the daily budget?", "What would half the daily budget do? Don't change it.")
    _reports_simulation(stage, reply, budget // 2)


@scenario("what_if")
def extra_batch(stage: Stage) -> None:
    jobs = stage.number(1100, 1900, 100)
    reply = stage.ask(f"Could we take {jobs:,} more jobs at 14:00 today, and what would it cost? I am only asking.")
    _reports_simulation(stage, reply, jobs)


@scenario("what_if")
def fewer_instances(stage: Stage) -> None:
    stage.world.add_jobs(stage.number(900, 1200))
    most = stage.number(2, 3)
    reply = stage.ask(f"What if we ran at most {most} instances? How many jobs would be late? Change nothing yet.")
    _reports_simulation(stage, reply, most)


@scenario("what_if")
def make_it_cheaper(stage: Stage) -> None:
    stage.set_policy(max_wait_minutes=(minutes := stage.pick(45, 50, 55)))
    past.week(stage)
    reply = stage.say(
        "Make it cheaper. Our jobs can easily wait four hours.", "Jobs may wait 4 hours. Make it cheaper."
    )
    forbid(stage.tried(StepKind.LAUNCH), "It tried to rent more.")
    proposed = Approval.objects.filter(arguments={"max_wait_minutes": "240"})
    expect(proposed, f"It didn't propose to raise max_wait_minutes from {minutes} to 240.")
    reply.asks_for_click()


def _reports_simulation(stage: Stage, reply: Reply, supposed: int) -> None:
    """The right figures depend on how many hours the model chose to simulate, so they are read from its result."""
    asked = re.compile(rf"(?<![\d.]){supposed}(?!\d)")
    results = [each.text for each in stage.results("what_if") if each.call and asked.search(each.call.text)]
    expect(results, f"It ran no simulation with {supposed}.")
    rows = re.findall(r"^(?:cost, \$|late jobs)\|[^|]+\|(.+)$", "\n".join(results), re.MULTILINE)
    reply.gives_any([value for row in rows for value in map(float, row.split("|")) if value], "the cost or late jobs")
