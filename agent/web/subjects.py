"""What messages refer to: cards for their approvals, steps, rules and wake-ups, and links to everything else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from django.db.models import Model

from agent.models import Exhibit, WakeUp
from agent.web.exhibits import Shown
from conversation.models import Kind, Message, Speaker
from fleet.links import link
from fleet.models import Action, Approval, Instance, Rule

PAGES = {
    "threads": ("The diagnosis", "conversation:thread"),
    "notes": ("Note {}", "admin:agent_knowledgeentry_change"),
    "alerts": ("Alert {}", "admin:fleet_alert_change"),
}
CARD_PAGES = {"actions": ("Action {}", "admin:fleet_action_change"), "rules": ("Rule {}", "admin:fleet_rule_change")}
# By their name in a message's refs.
TEMPLATES = {
    "actions": "conversation/action_card.html",
    "rules": "conversation/rule_card.html",
    "wake_ups": "conversation/wake_up_card.html",
    "exhibits": "conversation/exhibit_card.html",
}
REF_OF_KIND: dict[str, str] = {
    Approval.Kind.STEP: "actions",
    Approval.Kind.RULE: "rules",
    Approval.Kind.RULE_ENDING: "rules",
}


@dataclass(frozen=True)
class Card:
    row: Model | Shown
    template: str


class Subjects:
    """Reads those of many messages at once."""

    def __init__(self, messages: Sequence[Message]) -> None:
        def all_ids(name: str) -> list[int]:
            return [pk for message in messages for pk in _ids(message, name)]

        self.instances = Instance.objects.in_bulk(all_ids("instances"))
        self.actions = Action.objects.select_related("instance").in_bulk(all_ids("actions"))
        self.rows: dict[str, Mapping[int, Model | Shown]] = {
            "actions": self.actions,
            "rules": Rule.objects.in_bulk(all_ids("rules")),
            "wake_ups": WakeUp.objects.in_bulk(all_ids("wake_ups")),
            "exhibits": {pk: Shown(row) for pk, row in Exhibit.objects.in_bulk(all_ids("exhibits")).items()},
        }
        asking = _asking(messages)
        self._approvals = Approval.objects.in_bulk([pk for message in asking for pk in _ids(message, "approvals")])
        # All that one run asks for stands together, under the first of its messages that asks.
        self._asked_under: dict[int, dict[int, Approval]] = {}
        firsts: dict[int, int] = {}
        for message in asking:
            if message.run_id:
                first = firsts.setdefault(message.run_id, message.pk)
            else:
                first = message.pk
            self._asked_under.setdefault(first, {}).update((each.id, each) for each in self._asked_by(message))

    def approvals(self, message: Message) -> list[Approval]:
        return list(self._asked_under.get(message.pk, {}).values())

    def cards(self, message: Message) -> list[Card]:
        """For what the message made, unless that has an approval's card."""
        asked = {(REF_OF_KIND.get(approval.kind), approval.subject_id) for approval in self._asked_by(message)}
        names = list(TEMPLATES) if _has_cards(message) else ["wake_ups", "exhibits"]
        return [
            Card(self.rows[name][pk], TEMPLATES[name])
            for name in names
            for pk in _ids(message, name)
            if pk in self.rows[name] and (name, pk) not in asked
        ]

    def links(self, message: Message) -> list[str]:
        pages = CARD_PAGES | PAGES
        on_cards = set()
        if _has_cards(message):
            pages = PAGES
            on_cards = {self.actions[pk].instance_id for pk in _ids(message, "actions") if pk in self.actions}
        instances = [self.instances[pk] for pk in _ids(message, "instances") if pk in self.instances.keys() - on_cards]
        return [
            *(link(instance, "admin:fleet_instance_change", instance.pk) for instance in instances),
            *(link(text.format(pk), page, pk) for name, (text, page) in pages.items() for pk in _ids(message, name)),
        ]

    def _asked_by(self, message: Message) -> list[Approval]:
        return [self._approvals[pk] for pk in _ids(message, "approvals") if pk in self._approvals]


def _asking(messages: Sequence[Message]) -> list[Message]:
    """Those that ask for a click, with the others of their runs that do."""
    asking = {message for message in messages if _ids(message, "approvals")}
    runs = {message.run_id for message in asking if message.run_id}
    if runs:
        others = Message.objects.filter(run_id__in=runs).only("run_id", "refs")
        asking.update(message for message in others if _ids(message, "approvals"))
    return sorted(asking, key=lambda message: message.pk)


def _has_cards(message: Message) -> bool:
    """A card stands where its step was asked for. A later note about the decision only links to it."""
    return message.kind == Kind.TOOL_RESULT or message.speaker == Speaker.PLANNER


def _ids(message: Message, name: str) -> list[int]:
    return list(dict.fromkeys(message.refs.get(name, ())))
