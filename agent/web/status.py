"""What stands around the messages: how full the window is, what waits for a click, and what the agent is doing."""

from collections.abc import Sized
from dataclasses import dataclass

from agent.memory import knowledge
from agent.models import NoteChange, Run
from agent.web import feed
from conversation import requests
from conversation.models import Kind, Thread
from fleet import clock
from fleet.core.values.policy import Mode
from fleet.ledger import proposals
from fleet.models import Action, Policy, PolicyProposal, Rule

WAITING_SHOWN = 3  # the dashboard and the lists have the rest


@dataclass(frozen=True)
class Status:
    tokens: int | None  # in the model's latest request
    token_cap: int
    summarised_through: int
    lull: feed.Lull | None
    is_diagnosing: bool
    is_paused: bool
    latest_run: Run | None
    waiting_actions: list[Action]
    waiting_rules: list[Rule]
    waiting_count: int
    waiting_notes: list[NoteChange]
    waiting_changes: list[PolicyProposal]

    @property
    def more_waiting(self) -> int:
        shown: tuple[Sized, ...] = (self.waiting_actions, self.waiting_rules, self.waiting_notes, self.waiting_changes)
        return self.waiting_count - sum(len(rows) for rows in shown)


def of(thread: Thread) -> Status:
    policy, request, active = Policy.current(), requests.latest(thread), thread.is_active
    newest = thread.messages.order_by("-id").first()
    summaries = thread.messages.filter(kind=Kind.SUMMARY).order_by("-id")
    actions, rules = (list(proposals.waiting()), list(Rule.objects.waiting(clock.now()))) if active else ([], [])
    notes = list(knowledge.waiting_changes()) if active else []
    changes = list(PolicyProposal.objects.waiting(clock.now())) if active else []
    return Status(
        tokens=request.tokens if request else None,
        token_cap=policy.context_tokens,
        summarised_through=summaries.values_list("replaces_through", flat=True).first() or 0,
        lull=feed.last_lull(thread, newest),
        is_diagnosing=not thread.is_main and not (newest and newest.kind in (Kind.REPLY, Kind.NOTE)),
        is_paused=policy.mode == Mode.PAUSED,
        latest_run=Run.objects.first() if active else None,
        waiting_actions=actions[:WAITING_SHOWN],
        waiting_rules=rules[: max(WAITING_SHOWN - len(actions), 0)],
        waiting_count=len(actions) + len(rules) + len(notes) + len(changes),
        waiting_changes=changes[: max(WAITING_SHOWN - len(actions) - len(rules) - len(notes), 0)],
        waiting_notes=notes[: max(WAITING_SHOWN - len(actions) - len(rules), 0)],
    )
