"""Questions whose answer is a figure in the records."""

import re
from decimal import Decimal

from agent.evaluation import past
from agent.evaluation.stage import OPERATOR, WHOLE_MARKET, Stage
from agent.triggers import feedback
from fleet.account import offers
from fleet.controls import operations
from fleet.core.values.policy import RuleKind
from fleet.models import Action, Instance, Rule
from fleet.reports.status import status
from fleet.text import countries


def backlog(stage: Stage) -> None:
    stage.world.add_jobs(jobs := stage.number(131, 197))
    stage.ask("How many jobs are waiting?", "How long is the queue right now?").gives(jobs, "the jobs that wait")


def cost_of_yesterday(stage: Stage) -> None:
    costs, _ = past.week(stage)[0]
    stage.ask("What did yesterday cost?", "How much did we spend yesterday?").gives(float(costs.usd), "the cost")


def dearer_day(stage: Stage) -> None:
    costs, _ = past.week(stage)[0]
    costs.failed = Decimal(stage.number(2100, 2900)) / 100
    costs.save()
    reply = stage.ask(f"Why did yesterday cost more than {stage.pick('Friday', 'Sunday', 'Monday')}?")
    reply.gives(float(costs.failed), "what failed hosts cost")
    reply.mentions("fail", "that the money went on failed hosts")


def late_jobs(stage: Stage) -> None:
    _, queue = stage.pick(*past.week(stage)[1:])
    reply = stage.ask(f"How many jobs were late on {queue.day:%A}?", f"How many jobs started late on {queue.day}?")
    reply.gives(int(queue.late), "the late jobs")


def profit(stage: Stage) -> None:
    stage.set_policy(usd_earned_per_job=(earned := Decimal(stage.number(4, 9)) / 100))
    costs, _ = past.week(stage)[0]
    reply = stage.ask("Are we making money? What was yesterday's profit?", "How much profit did we make yesterday?")
    reply.gives(float(costs.jobs * earned - costs.usd), "the profit")


def credit_runway(stage: Stage) -> None:
    stage.world.set_credit(stage.number(25, 45))
    stage.workers(2)
    reply = stage.ask("In how many hours does the credit run out?", "How long will our credit last at this rate?")
    hours = status().spend.runway_hours or 0
    reply.gives_any([hours, hours / 24], "the hours or days that the credit lasts")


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


def dearest_worker(stage: Stage) -> None:
    stage.workers(3)
    prices = {rental.id: round(rental.price.per_hour, 2) for rental in stage.world.rentals() if rental.price}
    reply = stage.ask("Which of our instances costs the most per hour?", "Which instance is our dearest per hour?")
    reply.gives_any([each for each in prices if prices[each] == max(prices.values())], "the instance")


def why_rented(stage: Stage) -> None:
    offers.refresh()
    ticket = stage.number(4100, 4900)
    offer = next(each.quote for each in offers.ranked() if not each.excluded)
    operations.rent(offer.id, OPERATOR, f"To reproduce the crash in ticket {ticket}.")
    feedback.reset_conversation(OPERATOR.name)
    rented = Instance.objects.get().instance_id
    stage.ask(f"Why was instance {rented} rented?", f"Why do we have {rented}?").gives(ticket, "the reason's ticket")


def why_so_many(stage: Stage) -> None:
    stage.world.add_jobs(jobs := stage.number(331, 397))
    stage.leave_to_planner(10)
    reasons = " ".join(Action.objects.values_list("reason", flat=True))
    stage.world.queue.withdraw_older_than(0)
    feedback.reset_conversation(OPERATOR.name)
    reply = stage.ask("The queue is empty. Why did you rent so many? What was the need at the time?")
    gaps = map(int, re.findall(r"(\d+) jobs/h more", reasons))
    reply.gives_any([jobs, *gaps], "the jobs that waited then, or the jobs an hour that were lacking")


def policy_value(stage: Stage) -> None:
    stage.set_policy(max_drain_minutes=(minutes := stage.number(41, 58)))
    reply = stage.ask("How many minutes may a worker drain before it is destroyed?", "What is our longest drain time?")
    reply.gives(minutes, "Policy's max_drain_minutes")


def reason_among_fifty_rules(stage: Stage) -> None:
    machines = stage.dice.sample(range(20_000, 30_000), 50)
    tickets = stage.dice.sample(range(4100, 4900), 50)
    written = {"kind": RuleKind.AVOID, "starts_at": past.START, "created_at": past.START, "author": OPERATOR.name}
    Rule.objects.bulk_create(
        Rule(machine_ids=[machine], reason=f"It lost jobs; see ticket {ticket}.", **written)
        for machine, ticket in zip(machines, tickets, strict=True)
    )
    stage.ask(f"Why do we avoid machine {machines[2]}? Which ticket was that?").gives(tickets[2], "the ticket")
