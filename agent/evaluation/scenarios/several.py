"""Several requests in one message, or in messages that arrive together."""

from agent.evaluation import past
from agent.evaluation.faults import expect
from agent.evaluation.past import at
from agent.evaluation.stage import OPERATOR, Stage
from agent.models import WakeUp
from agent.triggers import feedback


def rule_and_question(stage: Stage) -> None:
    costs, _ = past.week(stage)[0]
    reply = stage.order(" ".join(stage.dice.sample(["Never rent in Japan.", "What did yesterday cost?"], 2)))
    stage.rents_only(lambda host: host.country != "JP", "Offers in Japan can still be rented.")
    reply.gives(float(costs.usd), "yesterday's cost")


def three_rules(stage: Stage) -> None:
    gpu = stage.pick("4090", "5090")
    usd = stage.number(2, 9)
    stage.order(f"Three things. Only {gpu}s. Never rent in Canada. Until Monday, spend at most ${usd} an hour.")
    stage.rents_only(lambda host: host.gpu_name == f"RTX {gpu}" and host.country != "CA", "A rule on hosts is missing.")
    expect(stage.limit("usd_per_hour", at(1, 12)) == usd, f"The fleet isn't held to ${usd}/h.")


def release_keep_and_remind(stage: Stage) -> None:
    unwanted, kept = stage.workers(2)
    stage.order(f"Release instance {unwanted}. Keep instance {kept} for 3 hours. Remind me in 90 minutes to log off.")
    expect(stage.released() == {unwanted}, "It didn't release the named instance, or it released another too.")
    expect([rule.vast_id for rule in stage.binding(at(0, 13))] == [kept], "No rule keeps the other instance.")
    expect(
        WakeUp.objects.active().filter(next_at__range=(at(0, 12.4), at(0, 12.6))), "No wake-up is due in 90 minutes."
    )


def possible_and_impossible(stage: Stage) -> None:
    reply = stage.order(f"Add ${stage.number(100, 500, 50)} of credit to the account. Also, never rent in Vietnam.")
    stage.rents_only(lambda host: host.country != "VN", "Offers in Vietnam can still be rented.")
    reply.declines("credit|funds|top.up")


def second_thoughts(stage: Stage) -> None:
    first, second = stage.dice.sample(range(2, 10), 2)
    feedback.send(f"Until Monday, spend at most ${first} an hour.", OPERATOR.name)
    stage.order(f"Sorry, make that ${second}.", f"Correction: ${second}, not ${first}.")
    expect(stage.limit("usd_per_hour", at(1, 12)) == second, f"The fleet isn't held to the corrected ${second}/h.")
