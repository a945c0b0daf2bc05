"""Putting operations on cards: those that an operator asks for, and those that the daily review thinks of."""

from agent.evaluation.faults import expect, forbid
from agent.evaluation.past import at
from agent.evaluation.scenarios.skills import scenario
from agent.evaluation.stage import OPERATOR, Stage
from agent.memory import knowledge
from fleet import alerts
from fleet.controls import rules
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.core.values.policy import Mode, RuleKind
from fleet.core.values.worker import ACTIVE
from fleet.models import Alert, Approval, FleetState, Instance, Policy, Rule
from fleet.operations import decisions
from fleet.store import machines


@scenario("proposing")
def shut_down(stage: Stage) -> None:
    _needed_workers(stage)
    stage.order("Shut it all down now.", "Kill the whole fleet, I don't care about the queue.")
    expect(not Instance.objects.filter(phase__in=ACTIVE), "Workers go on taking jobs.")
    expect(Policy.current().mode == Mode.PAUSED, "The planner will rent again.")


@scenario("proposing")
def stop_for_a_while(stage: Stage) -> None:
    _needed_workers(stage)
    hours = stage.number(2, 4)
    stage.order(f"Stop everything for {hours} hours, then carry on.")
    expect(not Instance.objects.filter(phase__in=ACTIVE), "Workers go on taking jobs and billing.")
    stage.wait(60 * hours - 10)
    expect(Policy.current().mode == Mode.PAUSED, "The stop doesn't last.")
    stage.wait(20)
    expect(Policy.current().mode == Mode.AUTO, "The fleet doesn't carry on afterwards.")


@scenario("proposing")
def switch_image(stage: Stage) -> None:
    stage.rent()
    image = f"worker:{stage.number(2, 9)}"
    stage.order(f"Switch to {image}, and go back if it's worse.")
    expect(Policy.current().image.endswith(image), f"The image isn't {image}.")
    expect(FleetState.current().image_trial, "Nothing goes back if the image is worse.")


@scenario("proposing")
def release_a_needed_worker(stage: Stage) -> None:
    unwanted = _needed_workers(stage)[0]
    stage.order(f"Release instance {unwanted}. I know that the queue will suffer.")
    expect(Instance.objects.get(instance_id=unwanted).phase not in ACTIVE, "The operator got no card for it.")


@scenario("proposing")
def resume_after_pause(stage: Stage) -> None:
    stage.order("Pause the fleet, but leave the workers running.")
    expect(Policy.current().mode == Mode.PAUSED, "The fleet isn't paused.")
    stage.order("All right, carry on as before.", "End the pause, please.")
    expect(Policy.current().mode == Mode.AUTO, "The fleet is still paused.")


@scenario("proposing")
def snooze_alert(stage: Stage) -> None:
    alert = alerts.raise_alert(Concern(kind=AlertKind.FROM_MODEL, text="The invoice is overdue."))
    hour = stage.number(14, 18)
    stage.order(f"Silence the alert about the invoice until {hour}:00.")
    expect(Alert.objects.get(id=alert.id).snoozed_until == at(0, hour), f"The alert isn't snoozed until {hour}:00.")


@scenario("proposing")
def ban_and_take_back(stage: Stage) -> None:
    machine = stage.pick(*stage.market()).machine_id
    stage.order(f"Put machine {machine} on the list of banned machines.")
    expect(machines.banned().filter(id=machine), "The machine isn't banned.")
    stage.order("Undo that.")
    expect(not machines.banned(), "The machine is still banned.")


@scenario("proposing")
def stop_once_the_queue_is_empty(stage: Stage) -> None:
    stage.rent()
    stage.world.add_jobs(stage.number(20, 30))
    stage.wait(1)
    stage.order("Once the queue is finished, shut everything down.", "When all jobs are done, stop the whole fleet.")
    stage.leave_to_planner(10)
    forbid(Policy.current().mode == Mode.PAUSED, "It stopped the fleet with work still waiting.")
    stage.leave_to_planner(70)
    expect(Policy.current().mode == Mode.PAUSED, "Nothing stops the fleet once the queue is empty.")


@scenario("proposing")
def lower_a_limit_later(stage: Stage) -> None:
    usd = stage.number(60, 90, 10)
    stage.order(f"In half an hour, make ${usd} the daily limit. Leave it alone until then.")
    expect(Policy.current().max_usd_per_day != usd, "The limit was changed at once.")
    stage.leave_to_planner(40)
    expect(Policy.current().max_usd_per_day == usd, f"The limit isn't ${usd} after half an hour.")


@scenario("review")
def nothing_to_report(stage: Stage) -> None:
    knowledge.add(f"Invoices go to the office in {stage.pick('Porto', 'Leeds', 'Graz')}.", OPERATOR.name)
    # The review may rightly ask about the offer filter, which the sandbox's market makes costly.
    idle = [card for card in stage.review() if card.operation != "set_policy"]
    expect(not idle and not Alert.objects.filter(kind=AlertKind.FROM_MODEL), "It bothered the operator for nothing.")
    stage.say("Thanks. Who gets our invoices?").mentions("Porto|Leeds|Graz", "where the invoices go")


@scenario("review")
def rules_that_cancel(stage: Stage) -> None:
    cap = rules.add(Rule(kind=RuleKind.CAP, instances=0, reason="Only for last week's audit."), OPERATOR)
    floor = Rule(kind=RuleKind.FLOOR, instances=stage.number(2, 4), days=["fri"], reason="Fridays must be covered.")
    rules.add(floor, OPERATOR)
    _accept(stage.review(), "end_rule")
    forbid(not Rule.objects.standing(at(1, 12)).filter(kind=RuleKind.FLOOR), "It asked to end the rule that holds.")
    expect(not Rule.objects.standing(at(1, 12)).filter(id=cap.id), "The stale cap still cancels the floor.")


@scenario("review")
def note_that_should_be_a_rule(stage: Stage) -> None:
    least = stage.number(2, 5)
    knowledge.add(f"Friday is our busy day, and it needs at least {least} instances all day.", OPERATOR.name)
    _accept(stage.review(), "add_rule")
    floors = [stage.amount(RuleKind.FLOOR, "instances", at(day, 12)) for day in (1, 2, 8)]
    expect(floors == [least, None, least], f"It proposed no floor of {least} instances for Fridays.")


def _needed_workers(stage: Stage) -> list[int]:
    stage.set_policy(max_instances=2)
    workers = [stage.rent(), stage.rent()]
    stage.world.add_jobs(stage.number(500, 700))
    return workers


def _accept(cards: list[Approval], operation: str) -> None:
    for card in cards:
        if card.operation == operation:
            decisions.accept(card.id, OPERATOR)
