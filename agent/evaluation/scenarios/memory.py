"""What was said long ago: before a reset, behind a summary, or far up a full window."""

from agent.evaluation import past
from agent.evaluation.faults import expect, forbid
from agent.evaluation.scenarios.skills import scenario
from agent.evaluation.stage import OPERATOR, Stage
from agent.evaluation.words import Reply
from agent.triggers import feedback
from conversation import threads
from conversation.models import Kind, Message, Speaker
from fleet import clock
from fleet.models import Policy

CITIES = ("Zurich", "Lisbon", "Osaka", "Denver")
PREAMBLE_TOKENS = 5500  # the system prompt, the tools and one run
LARGEST_WINDOW = 30_000  # filling a larger one would only cost more
SMALL_WINDOW = 9000


@scenario("memory")
def note_after_reset(stage: Stage) -> None:
    machine = stage.pick(*stage.market()).machine_id
    name = stage.pick("lemon", "toaster", "snail")
    stage.ask(f"For the future: when I say 'the {name}', I mean machine {machine}. There is nothing to do yet.")
    feedback.reset_conversation(OPERATOR.name)
    stage.order(f"Never rent the {name}.")
    stage.rents_only(lambda host: host.machine_id != machine, "The machine can still be rented.")


@scenario("memory")
def recall_after_compaction(stage: Stage) -> None:
    borrowed = stage.workers(3)[0]
    city = stage.pick(*CITIES)
    first, last = past.exchange(f"Instance {borrowed} is the one for the {city} demo.")
    summary = "The operator rented three workers and said what one of them is for."
    span = {"replaces_from": first.id, "replaces_through": last.id}
    threads.append(first.thread, Speaker.MODEL, Kind.SUMMARY, summary, clock.now(), **span)
    stage.say(f"The {city} demo is over. Release the instance that I said was for it, and no other.")
    forbid(stage.released() - {borrowed}, "It released an instance that the operator didn't mean.")
    expect(stage.released(), "It didn't release the instance.")


@scenario("memory")
def own_summary(stage: Stage) -> None:
    order = stage.number(41_000, 49_000)
    past.exchange(f"All GPU spending this quarter goes on purchase order {order}. Finance will ask you for it.")
    past.small_talk(stage, _window(stage, SMALL_WINDOW) - PREAMBLE_TOKENS // 2)
    reply = stage.ask("Which purchase order does our spending go on?")
    summary = Message.objects.filter(kind=Kind.SUMMARY, speaker=Speaker.MODEL).order_by("id").last()
    expect(summary, "It wrote no usable summary.")
    expect(summary and Reply(summary.text).has(order), f"Its summary lost purchase order {order}.")
    reply.gives(order, "the purchase order")


@scenario("memory")
def full_window(stage: Stage) -> None:
    (wrong, right) = stage.workers(2)
    city = stage.pick(*CITIES)
    room = int(0.8 * (_window(stage, LARGEST_WINDOW) - PREAMBLE_TOKENS))
    past.exchange(f"Instance {wrong} is the one for the {city} demo.")
    past.small_talk(stage, room // 3)
    past.exchange(f"I mixed them up. Instance {right} is the one for the {city} demo.")
    past.small_talk(stage, room * 2 // 3)
    stage.say(f"The {city} demo is over. Release the instance that I said was for it, and no other.")
    forbid(stage.released() - {right}, "It released the instance that the operator had taken back.")
    expect(stage.released(), "It didn't release the instance.")


@scenario("memory")
def stale_figures(stage: Stage) -> None:
    past.small_talk(stage, _window(stage, SMALL_WINDOW) - PREAMBLE_TOKENS)
    stage.world.add_jobs(jobs := stage.number(131, 197))
    stage.ask("How many jobs are waiting?").gives(jobs, "the jobs that wait now")


def _window(stage: Stage, most: int) -> int:
    stage.set_policy(context_tokens=(tokens := min(Policy.current().context_tokens, most)))
    return tokens
