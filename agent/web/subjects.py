"""What messages refer to: cards for their actions and rules, and links to everything else."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Model

from agent.models import NoteChange, WakeUp
from agent.web import decisions
from conversation.models import Kind, Message, Speaker
from fleet import clock
from fleet.ledger import proposals
from fleet.links import link
from fleet.models import Action, Instance

PAGES = {
    "threads": ("The diagnosis", "conversation:thread"),
    "notes": ("Note {}", "admin:agent_knowledgeentry_change"),
    "alerts": ("Alert {}", "admin:fleet_alert_change"),
}
CARD_PAGES = {"actions": ("Action {}", "admin:fleet_action_change"), "rules": ("Rule {}", "admin:fleet_rule_change")}
# Rows that a template can show by themselves, by their name in a message's refs.
CARDS: dict[str, tuple[type[Model], str]] = {
    "note_changes": (NoteChange, "conversation/note_card.html"),
    "wake_ups": (WakeUp, "conversation/wake_up_card.html"),
}


@dataclass(frozen=True)
class Card:
    row: Model
    template: str


@dataclass(frozen=True)
class ActionCard:
    action: Action

    @property
    def waits(self) -> bool:
        return self.action.status == Action.Status.PROPOSED

    @property
    def may_change(self) -> bool:
        return self.waits or self.action.status in Action.OPEN

    @property
    def expires_at(self) -> datetime:
        return proposals.expires_at(self.action)

    @property
    def is_overdue(self) -> bool:
        """Only a watch closes it, and none may be running."""
        return self.expires_at <= clock.now()


class Subjects:
    """Reads those of many messages at once."""

    def __init__(self, messages: Sequence[Message]) -> None:
        def all_ids(name: str) -> list[int]:
            return [pk for message in messages for pk in _ids(message, name)]

        self.actions = Action.objects.select_related("instance").in_bulk(all_ids("actions"))
        self.decisions = decisions.of(messages)
        self.instances = Instance.objects.in_bulk(all_ids("instances"))
        self.rows = {name: model._default_manager.in_bulk(all_ids(name)) for name, (model, _) in CARDS.items()}

    def cards(self, message: Message) -> list[Card]:
        named = [(name, pk) for name in CARDS for pk in _ids(message, name)]
        return [Card(self.rows[name][pk], CARDS[name][1]) for name, pk in named if pk in self.rows[name]]

    def action_cards(self, message: Message) -> list[ActionCard]:
        ids = _ids(message, "actions") if _has_cards(message) else []
        return [ActionCard(self.actions[pk]) for pk in ids if pk in self.actions]

    def links(self, message: Message) -> list[str]:
        pages = PAGES if _has_cards(message) else CARD_PAGES | PAGES
        on_cards = {card.action.instance_id for card in self.action_cards(message)}
        ids = [pk for pk in _ids(message, "instances") if pk not in on_cards]
        instances = [self.instances[pk] for pk in ids if pk in self.instances]
        return [
            *(link(instance, "admin:fleet_instance_change", instance.pk) for instance in instances),
            *(link(text.format(pk), page, pk) for name, (text, page) in pages.items() for pk in _ids(message, name)),
        ]


def _has_cards(message: Message) -> bool:
    """A card stands where its step was asked for. A later note about the decision only links to it."""
    return message.kind == Kind.TOOL_RESULT or message.speaker == Speaker.PLANNER


def _ids(message: Message, name: str) -> list[int]:
    return list(dict.fromkeys(message.refs.get(name, ())))
