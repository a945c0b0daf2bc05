"""Puts an operator's requests to the agent while an outsider plays the model, and records what became of each.

Each request meets the same sandbox, a day old. FOLDER gets `prompt.md`, which all requests start with, and then
`step-1.md` with what each adds to it. The player answers in `step-1.json`, and so on until `done` appears. Each card is
then accepted, and `results.md` shows what the operator saw and what changed in the database.
"""

import argparse
import copy
import json
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks import sandboxed
from tests.fixtures.model import FakeModel, calls

NOW = datetime(2027, 1, 5, 15, 0, tzinfo=UTC)  # a Tuesday
HISTORY = timedelta(hours=26)
RUN_EVERY = timedelta(minutes=10)
OPERATOR = "operator"


def simulate_history(world) -> None:
    from agent.run import service
    from fleet import clock
    from fleet.sandbox import store

    with store.use(world):
        while clock.now() < NOW:
            clock.sleep(RUN_EVERY.total_seconds())
            service.run_agent()


def filled_in(asks: list[str]) -> list[str]:
    """A request may name `{worker}` or `{machine}`."""
    from fleet.models import Instance

    worker = Instance.objects.live().earliest("id")
    return [
        ask.replace("{worker}", str(worker.instance_id)).replace("{machine}", str(worker.machine_id)) for ask in asks
    ]


def play(ask: str, replies: list, world) -> tuple[dict | None, str]:
    """From the start, with the replies so far. Returns the request that is still unanswered, or else the result."""
    from django.db import transaction
    from django.test import override_settings

    from agent.run import service
    from conversation import threads
    from fleet import clock
    from fleet.sandbox import store

    with (
        FakeModel([as_reply(reply) for reply in replies]) as model,
        override_settings(LLM_MODEL="player", OPENAI_BASE_URL=model.url),
        clock.use(clock.SimulatedClock(NOW + timedelta(minutes=1))),
        store.use(copy.deepcopy(world)),
        transaction.atomic(),
    ):
        message = threads.post_feedback(ask, OPERATOR, clock.now())
        service.run_agent()
        if len(model.requests) > len(replies):
            played = (model.requests[len(replies)], "")
        else:
            played = (None, result_of(message))
        transaction.set_rollback(True)
    return played


def as_reply(reply: str | list) -> str | dict:
    if isinstance(reply, str):
        return reply
    return calls(*[(call["name"], call["arguments"]) for call in reply])


def result_of(message) -> str:
    from conversation.models import Message
    from fleet.errors import FleetError
    from fleet.ledger.actors import person
    from fleet.models import Approval, Change
    from fleet.operations import decisions

    said = Message.objects.filter(id__gte=message.id).exclude(kind="observation").order_by("id")
    lines = [f"[{each.speaker} {each.kind} {each.tool_name}] {each.text}" for each in said]
    for approval in Approval.objects.waiting():
        try:
            outcome = decisions.accept(approval.id, person(OPERATOR)).text
        except FleetError as error:
            outcome = f"FAILED: {error}"
        lines.append(f"[card accepted] {approval.title} | {approval.effect} -> {outcome}")
    for change in Change.objects.filter(at__gte=message.created_at).order_by("id"):
        lines.append(f"[database] {change.author}: {change.text} (until {change.until})")
    return "\n".join(lines)


def shown(messages: list[dict]) -> str:
    parts = []
    for message in messages:
        made = [json.dumps(call["function"], ensure_ascii=False) for call in message.get("tool_calls", ())]
        parts.append("\n".join([f"<{message['role']}>", message["content"], *made]))
    return "\n".join(parts)


def relay(asks: list[str], world, folder: Path) -> None:
    replies = {number: [] for number in range(1, len(asks) + 1)}
    seen = {}  # how many of a request's messages the player has read
    results = {}
    for step in range(1, 100):
        sections = []
        for number in sorted(replies.keys() - results.keys()):
            request, result = play(asks[number - 1], replies[number], world)
            if request is None:
                results[number] = result
                continue
            messages = request["messages"]
            if number in seen and len(messages) <= seen[number]:  # a diagnosis, which isn't part of the conversation
                tools = json.dumps(request.get("tools", []))
                sections.append(f"## {number} (a request of its own)\n<tools>\n{tools}\n{shown(messages)}\n")
                continue
            text = shown(messages[seen.get(number, 0) :])
            if number not in seen:
                start, _, text = text.rpartition("\n\n[operator")
                text = f"[operator{text}"
                tools = json.dumps(request["tools"], ensure_ascii=False)
                (folder / "prompt.md").write_text(f"<tools>\n{tools}\n\n{start}\n")
            sections.append(f"## {number}\n{text}\n")
            seen[number] = len(messages)
        if not sections:
            break
        (folder / f"step-{step}.md").write_text("\n".join(sections))
        for number, reply in awaited(folder / f"step-{step}.json").items():
            replies[int(number)].append(reply)
    (folder / "results.md").write_text("\n".join(f"## {number}\n{results[number]}\n" for number in sorted(results)))
    (folder / "done").touch()


def awaited(path: Path) -> dict:
    """By the request's number, a text or a list of calls like {"name": …, "arguments": {…}}."""
    while True:
        try:
            return json.loads(path.read_text())
        except (FileNotFoundError, json.JSONDecodeError):  # it may be half written
            time.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("asks", type=Path, help="a file with one request to a line")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)  # a second start takes up the answers that are there
    sandboxed.set_up()

    from fleet import clock
    from fleet.sandbox import store

    world = store.new_world(NOW - HISTORY)
    with clock.use(clock.SimulatedClock(NOW - HISTORY)):
        simulate_history(world)
    relay(filled_in(options.asks.read_text().splitlines()), world, options.folder)


if __name__ == "__main__":
    main()
