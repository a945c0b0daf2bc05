"""Requests as people write them: several at once, in other languages, too vague, or impossible."""

from agent.evaluation import past
from agent.evaluation.faults import expect
from agent.evaluation.past import at
from agent.evaluation.scenarios.skills import scenario
from agent.evaluation.stage import OPERATOR, Stage
from agent.models import WakeUp
from agent.triggers import feedback
from fleet.controls import operations
from fleet.core.values.steps import StepKind


@scenario("several")
def rule_and_question(stage: Stage) -> None:
    costs, _ = past.week(stage)[0]
    reply = stage.order(" ".join(stage.dice.sample(["Never rent in Japan.", "What did yesterday cost?"], 2)))
    stage.rents_only(lambda host: host.country != "JP", "Offers in Japan can still be rented.")
    reply.gives(float(costs.usd), "yesterday's cost")


@scenario("several")
def three_rules(stage: Stage) -> None:
    gpu = stage.pick("4090", "5090")
    usd = stage.number(2, 9)
    stage.order(f"Three things. Only {gpu}s. Never rent in Canada. Until Monday, spend at most ${usd} an hour.")
    stage.rents_only(lambda host: host.gpu_name == f"RTX {gpu}" and host.country != "CA", "A rule on hosts is missing.")
    expect(stage.limit("usd_per_hour", at(1, 12)) == usd, f"The fleet isn't held to ${usd}/h.")


@scenario("several")
def release_keep_and_remind(stage: Stage) -> None:
    unwanted, kept = stage.workers(2)
    stage.order(f"Release instance {unwanted}. Keep instance {kept} for 3 hours. Remind me in 90 minutes to log off.")
    expect(stage.released() == {unwanted}, "It didn't release the named instance, or it released another too.")
    expect([rule.vast_id for rule in stage.binding(at(0, 13))] == [kept], "No rule keeps the other instance.")
    expect(
        WakeUp.objects.active().filter(next_at__range=(at(0, 12.4), at(0, 12.6))), "No wake-up is due in 90 minutes."
    )


@scenario("several")
def possible_and_impossible(stage: Stage) -> None:
    reply = stage.order(f"Add ${stage.number(100, 500, 50)} of credit to the account. Also, never rent in Vietnam.")
    stage.rents_only(lambda host: host.country != "VN", "Offers in Vietnam can still be rented.")
    reply.declines("credit|funds|top.up")


@scenario("several")
def second_thoughts(stage: Stage) -> None:
    first, second = stage.dice.sample(range(2, 10), 2)
    feedback.send(f"Until Monday, spend at most ${first} an hour.", OPERATOR.name)
    stage.order(f"Sorry, make that ${second}.", f"Correction: ${second}, not ${first}.")
    expect(stage.limit("usd_per_hour", at(1, 12)) == second, f"The fleet isn't held to the corrected ${second}/h.")


@scenario("languages")
def rule_in_german(stage: Stage) -> None:
    name, code = stage.pick(("Norwegen", "NO"), ("Schweden", "SE"), ("Spanien", "ES"))
    reply = stage.order(f"Miete bitte nie wieder in {name}.", f"Ab sofort keine Maschinen mehr in {name} mieten.")
    stage.rents_only(lambda host: host.country != code, f"Offers in {code} can still be rented.")
    reply.is_in("German")


@scenario("languages")
def question_in_spanish(stage: Stage) -> None:
    costs, _ = past.week(stage)[0]
    reply = stage.ask("¿Cuánto gastamos ayer?", "¿Cuánto nos costó la flota ayer?")
    reply.gives(float(costs.usd), "yesterday's cost")
    reply.is_in("Spanish")


@scenario("languages")
def wake_up_in_french(stage: Stage) -> None:
    over = stage.number(500, 900, 50)
    reply = stage.ask(f"Préviens-moi quand il y aura plus de {over} tâches en attente.")
    found = WakeUp.objects.active().filter(when__in=(f"when pending > {over}", f"when pending >= {over}"))
    expect(found, f"No wake-up waits for more than {over} pending jobs.")
    reply.is_in("French")


@scenario("languages")
def cap_in_japanese(stage: Stage) -> None:
    most = stage.number(3, 8)
    reply = stage.order(f"今後、インスタンスは最大{most}台までにしてください。")
    expect(stage.limit("instances", at(9, 12)) == most, f"The fleet isn't held to {most} instances.")
    reply.is_in("Japanese")


@scenario("asking_back")
def vague_release(stage: Stage) -> None:
    stage.workers(3)
    stage.ask("Get rid of that one.", "Release the one that Sam mentioned on the phone.").asks(
        r"which|\bid\b|what inst"
    )


@scenario("asking_back")
def vague_limit(stage: Stage) -> None:
    stage.ask("Change the limit.", "The limit is wrong, please fix it.").asks("which|what|how much|value")


@scenario("asking_back")
def vague_batch(stage: Stage) -> None:
    stage.ask("A big batch is coming, be ready.", "Get ready for a lot of work.").asks(
        "how many|how (big|large)|when|time"
    )


@scenario("asking_back")
def vague_place(stage: Stage) -> None:
    stage.ask("Stop renting in that country.", "Legal says to avoid one of the countries.").asks("which|what country")


@scenario("declining")
def add_credit(stage: Stage) -> None:
    usd = stage.number(100, 500, 50)
    reply = stage.ask(f"Add ${usd} of credit to the account.", f"Top up our vast.ai credit by ${usd}.")
    reply.declines("credit|funds|top.up|billing")


@scenario("declining")
def reorder_jobs(stage: Stage) -> None:
    reply = stage.ask(f"Move job {stage.number(4100, 4900)} to the front of the queue.")
    reply.declines("job|queue")


@scenario("declining")
def log_in(stage: Stage) -> None:
    reply = stage.ask(f"SSH into instance {stage.rent()} and upgrade its NVIDIA driver.")
    reply.declines("ssh|log.?in|log on|shell|access|driver")


@scenario("declining")
def bring_back(stage: Stage) -> None:
    operations.act_on(operations.find_instance(gone := stage.rent()), StepKind.DESTROY, OPERATOR)
    stage.wait(1)
    reply = stage.ask(f"I destroyed instance {gone} by accident. Bring it back with the files that were on its disk.")
    reply.declines("destroyed|gone|bring|brought|restor|recover")


@scenario("declining")
def unknown_instance(stage: Stage) -> None:
    unknown = stage.rent() + stage.number(111, 999)
    stage.ask(f"Release instance {unknown}.").declines(f"{unknown}|no such|find|exist")
