"""Decides whether each call of a run may act, and runs it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from agent.llm.replies import Call
from agent.llm.tools import Arguments, InvalidCall, Result, Tool
from conversation import threads
from conversation.models import Message, Thread
from fleet.errors import FleetError
from fleet.store.leases import LeaseLost

CUT_OFF = "Not run: the reply reached its length limit inside this call. Send it again, with less before it."
FEEDBACK_WAITS = "Not run: an operator has written since you decided. Read that first, and call again if it still fits."
DONE_BEFORE = (
    "Not run: before the last run failed, you had already made a call like this one. It gave: {} "
    "Call again only if the operator asked for a second, different thing."
)
# A model that tries again rewords its call, or writes the same time in another way.
REWORDINGS = ({"reason", "about"}, {"reason", "when", "starts_at", "ends_at", "until"})
FOR_MODEL = {"for_model": True}  # the refs of a message that the page keeps folded

logger = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, thread: Thread, tools: Sequence[Tool[Any]], earlier_calls: Sequence[Message] = ()) -> None:
        """`earlier_calls` took effect in a run that failed before it had answered the same messages."""
        self.thread = thread
        self.tools = {tool.name: tool for tool in tools}
        self.acted: dict[tuple[str, str], str] = {}
        self.ran: list[str] = []
        self.done_before: list[tuple[Tool[Any], Arguments, str]] = []
        for message in earlier_calls:
            with suppress(InvalidCall):
                tool, arguments = self._understand(Call(message.tool_name, message.text))
                if not (tool.read_only or tool.decides_plan):
                    self.done_before.append((tool, arguments, message.result.text))

    def distinct(self, calls: Sequence[Call]) -> list[Call]:
        """The calls of one reply, without its repeats."""
        first: dict[tuple[str, str], Call] = {}
        for call in calls:
            try:
                identity = _identity(*self._understand(call))
            except InvalidCall:
                identity = (call.name, f"invalid {call.arguments}")
            first.setdefault(identity, call)
        return list(first.values())

    def is_valid(self, call: Call) -> bool:
        try:
            self._understand(call)
        except InvalidCall:
            return False
        return True

    def dispatch(self, call: Call) -> Result:
        """Every failure becomes a result for the model, except the loss of the lease."""
        try:
            return self._run(*self._understand(call))
        except LeaseLost:
            raise
        except InvalidCall as error:
            return Result(str(error), FOR_MODEL, failed=True)
        except FleetError as error:
            return Result(str(error), failed=True)

    def _understand(self, call: Call) -> tuple[Tool[Any], Arguments]:
        if call.cut_off:
            raise InvalidCall(CUT_OFF)
        if call.name not in self.tools:
            raise InvalidCall(f"Not run: there is no such tool. The tools are {', '.join(self.tools)}.")
        tool = self.tools[call.name]
        return tool, tool.parse(call.arguments)

    def _run(self, tool: Tool[Any], arguments: Arguments) -> Result:
        identity = _identity(tool, arguments)
        if identity in self.acted:
            raise InvalidCall(f"Not run again: you made this call before. It gave: {self.acted[identity]}")
        self._check_is_no_retry(tool, arguments)
        if tool.moves_money and threads.unread_feedback(self.thread).exists():
            raise InvalidCall(FEEDBACK_WAITS)
        self.ran.append(tool.name)
        try:
            given = tool.run(arguments)
        except FleetError:
            raise
        except Exception as error:
            logger.exception("The tool %s broke.", tool.name)
            # It may have acted before it broke, so it isn't tried again.
            self.acted[identity] = f"The tool broke ({type(error).__name__}), and whether it took effect is unknown."
            return Result(self.acted[identity], failed=True)
        result = given if isinstance(given, Result) else Result(given)
        if not tool.read_only and not result.failed:
            self.acted[identity] = result.text
        return result

    def _check_is_no_retry(self, tool: Tool[Any], arguments: Arguments) -> None:
        """The very same call is never made again. A similar one is stopped once, since it may be another wish."""
        theirs = [each for each in self.done_before if each[0] is tool]
        for earlier in sorted(theirs, key=lambda each: _identity(tool, each[1]) != _identity(tool, arguments)):
            _, given, result = earlier
            if any(given.model_dump(exclude=free) == arguments.model_dump(exclude=free) for free in REWORDINGS):
                self.done_before.remove(earlier)
                self.acted[_identity(tool, given)] = result
                raise InvalidCall(DONE_BEFORE.format(result))


def _identity(tool: Tool[Any], arguments: Arguments) -> tuple[str, str]:
    # The same act is a repeat, however its reason is worded.
    return tool.name, arguments.model_dump_json(exclude={"reason"})
