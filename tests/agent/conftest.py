from itertools import count

import pytest

from agent.llm.client import ChatModel
from agent.run.service import run_agent
from conversation.models import Kind, Message
from tests.fixtures.model import call


@pytest.fixture
def use_tool(yard, model):
    """Has the model make one call in a forced run, and returns the message that holds its result."""

    def use(name, /, **arguments):
        model.script = [call(name, **arguments), "Done."]
        return Message.objects.get(run_id=run_agent(force=True).id, kind=Kind.TOOL_RESULT)

    return use


@pytest.fixture
def meanwhile(monkeypatch):
    """`meanwhile(action)` does it once, in the run's own thread, while the model thinks of its first reply."""
    complete, actions = ChatModel.complete, []

    def complete_slowly(*arguments):
        reply = complete(*arguments)
        while actions:
            actions.pop()()
        return reply

    monkeypatch.setattr(ChatModel, "complete", complete_slowly)
    return actions.append


@pytest.fixture
def crash_at_request(monkeypatch):
    """`crash_at_request(2)` breaks our own code as it is about to ask the model for the second time."""

    def arm(number, error=RuntimeError, complete=ChatModel.complete):
        numbers = count(1)

        def complete_or_crash(*arguments):
            if next(numbers) == number:
                raise error
            return complete(*arguments)

        monkeypatch.setattr(ChatModel, "complete", complete_or_crash)

    return arm


@pytest.fixture
def busy(yard):
    """Work that needs workers, with time to spare."""
    yard.world.add_jobs(100)
    return yard


@pytest.fixture(autouse=True)
def whole_simulations(monkeypatch):
    """What a what-if covers must not depend on the machine's speed."""
    monkeypatch.setattr("fleet.backtest.what_if.SECONDS", 600)
