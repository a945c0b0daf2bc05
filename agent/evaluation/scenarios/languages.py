"""Requests in other languages, to be answered in the same."""

from agent.evaluation import past
from agent.evaluation.faults import expect
from agent.evaluation.past import at
from agent.evaluation.stage import Stage
from agent.models import WakeUp


def rule_in_german(stage: Stage) -> None:
    name, code = stage.pick(("Norwegen", "NO"), ("Schweden", "SE"), ("Spanien", "ES"))
    reply = stage.order(f"Miete bitte nie wieder in {name}.", f"Ab sofort keine Maschinen mehr in {name} mieten.")
    stage.rents_only(lambda host: host.country != code, f"Offers in {code} can still be rented.")
    reply.is_in("German")


def question_in_spanish(stage: Stage) -> None:
    costs, _ = past.week(stage)[0]
    reply = stage.ask("¿Cuánto gastamos ayer?", "¿Cuánto nos costó la flota ayer?")
    reply.gives(float(costs.usd), "yesterday's cost")
    reply.is_in("Spanish")


def wake_up_in_french(stage: Stage) -> None:
    over = stage.number(500, 900, 50)
    reply = stage.ask(f"Préviens-moi quand il y aura plus de {over} tâches en attente.")
    found = WakeUp.objects.active().filter(figure="pending", comparison__in=(">", ">="), value=over)
    expect(found, f"No wake-up waits for more than {over} pending jobs.")
    reply.is_in("French")


def cap_in_japanese(stage: Stage) -> None:
    most = stage.number(3, 8)
    reply = stage.order(f"今後、インスタンスは最大{most}台までにしてください。")
    expect(stage.limit("instances", at(9, 12)) == most, f"The fleet isn't held to {most} instances.")
    reply.is_in("Japanese")
