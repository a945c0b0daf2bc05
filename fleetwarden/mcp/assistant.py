"""An outside assistant as the caller of one tool. It is a model, so the mode, the guard and the clicks apply to it."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

from agent.llm.loop import Outcome
from agent.llm.text import quoted
from agent.llm.tools import Result
from agent.tools import proposing
from agent.tools.base import Decision, Spec
from conversation import threads
from conversation.models import Speaker
from fleet import alerts, clock
from fleet.core.values.steps import ActorKind, Plan
from fleet.errors import FleetError
from fleet.ledger import planning
from fleet.ledger.actors import Actor, new_request_id
from fleet.models import Pool
from fleet.models.change import Interface
from fleet.text.redaction import redact
from fleetwarden.models import ApiToken

logger = logging.getLogger(__name__)

# Clients and proxies commonly give up after a minute.
CALL_TIME = timedelta(seconds=45)
NOTED_CHARS = 600
AFTER_EVERY_MESSAGE = 2**63 - 1


class Assistant:
    """Its conversation is held elsewhere, so it has no run, and no message here is the cause of what it does."""

    run_id = None
    cause_id: int | None = None
    opening_id = AFTER_EVERY_MESSAGE
    may_only_propose = False
    decision: Decision | None = None

    def __init__(self, token: ApiToken) -> None:
        self.name = f"{token.name} (MCP)"
        self.applying_ends = clock.now() + CALL_TIME
        self._plan: Plan | None = None
        self._tokens = 0
        self._request_id = new_request_id()

    def use(self, spec: Spec[Any], arguments: Mapping[str, Any]) -> Result:
        """Every failure becomes a result. What may have changed something is noted in the conversation."""
        tool = spec.bound(self, several_pools=Pool.several())
        try:
            given = tool.run(tool.parse(json.dumps(arguments)))
        except FleetError as error:
            return Result(redact(str(error)), failed=True)
        except Exception as error:
            logger.exception("The tool %s broke.", tool.name)
            given = Result(f"The tool broke ({type(error).__name__}), and its effect is unknown.", failed=True)
        result = given if isinstance(given, Result) else Result(given)
        if result.refs.get("approvals"):
            with alerts.contained("Simulating the proposals together", atomic=False):
                together = proposing.weigh_together(self.actor(ActorKind.MODEL))
                result = replace(result, text=f"{result.text}\n{together}".strip())
        if not tool.read_only:
            with alerts.contained("Noting an assistant's call"):
                self._note(tool.name, result)
        return Result(redact(result.text), result.refs, result.failed)

    @property
    def plan(self) -> Plan:
        """No request knows what an earlier one showed, so this is the plan of the moment."""
        self._plan = self._plan or planning.make_plan()[1]
        return self._plan

    @plan.setter
    def plan(self, plan: Plan) -> None:
        self._plan = plan

    @property
    def seconds_left(self) -> float:
        return (self.applying_ends - clock.now()).total_seconds()

    def actor(self, kind: ActorKind, message_id: int | None = None) -> Actor:
        assert kind in (ActorKind.MODEL, ActorKind.PLANNER)
        return Actor(kind=kind, name=self.name, via=Interface.MCP, request_id=self._request_id)

    def feedback_behind(self, words: str, *, least_share: float = 0.0) -> None:
        """What it passes on as the operator's words is only its own word for them."""

    def check_lease(self) -> None:
        """It holds none."""

    def count(self, outcome: Outcome) -> None:
        self._tokens += outcome.prompt_tokens + outcome.completion_tokens

    def _note(self, tool: str, result: Result) -> None:
        # Quoted, because a result repeats the assistant's words, and the agent's own model reads this note.
        text = f"The assistant {self.name} called {tool}, which gave: {quoted(result.text, NOTED_CHARS)}"
        if self._tokens:
            cost = f" That took {self._tokens:,} tokens of the agent's model."
        else:
            cost = ""
        fields = {"author": self.name, "tool_name": tool, "refs": dict(result.refs)}
        threads.post_note(Speaker.SYSTEM, text + cost, clock.now(), **fields)
