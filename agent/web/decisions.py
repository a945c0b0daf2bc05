"""All that one run asks a person to decide about rules and Policy, as one card with one click."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from django.urls import reverse

from conversation.models import Kind, Message
from fleet import clock, store
from fleet.controls import policy_proposals, rules
from fleet.errors import FleetError
from fleet.models import PolicyProposal, Rule

KEY = re.compile(r"(rule|ending|policy)-(\d{1,18})")


@dataclass(frozen=True)
class RuleCard:
    rule: Rule
    ending: bool  # about the model's wish to end the rule, not about its draft

    @property
    def key(self) -> str:
        return f"{'ending' if self.ending else 'rule'}-{self.rule.pk}"

    @property
    def waits(self) -> bool:
        stands = self.rule.status in (Rule.Status.ACTIVE, Rule.Status.DRAFT)
        return stands and (bool(self.rule.ending_reason) if self.ending else self.rule.status == Rule.Status.DRAFT)

    @property
    def state(self) -> str:
        if self.waits:
            return "proposed" if self.ending else "draft"
        stands = self.rule.status in (Rule.Status.ACTIVE, Rule.Status.DRAFT)
        return "kept" if self.ending and stands else self.rule.status

    @property
    def may_change(self) -> bool:
        return self.waits or (self.rule.status == Rule.Status.ACTIVE and self.rule.unconfirmed)


@dataclass(frozen=True)
class PolicyCard:
    proposal: PolicyProposal

    @property
    def key(self) -> str:
        return f"policy-{self.proposal.pk}"

    @property
    def waits(self) -> bool:
        return self.proposal.waits(clock.now())

    @property
    def state(self) -> str:
        return "expired" if self.proposal.status == "proposed" and not self.waits else self.proposal.status

    may_change = waits


@dataclass(frozen=True)
class Decision:
    items: list[RuleCard | PolicyCard]

    @property
    def waiting(self) -> list[RuleCard | PolicyCard]:
        return [item for item in self.items if item.waits]

    @property
    def may_change(self) -> bool:
        return any(item.may_change for item in self.items)

    @property
    def needs_admin(self) -> bool:
        return bool(self.waiting) and all(isinstance(item, PolicyCard) for item in self.waiting)

    @property
    def buttons(self) -> tuple[tuple[str, str], tuple[str, str]]:
        """The words and the address of yes, and of no."""
        decide = reverse("conversation:decide")
        match self.waiting:
            case [RuleCard(rule, ending)]:
                yes, no = (reverse(f"conversation:{verb}_rule", args=[rule.pk]) for verb in ("confirm", "reject"))
                return ("End it" if ending else "Confirm", yes), ("Keep it" if ending else "Reject", no)
            case [PolicyCard()]:
                return ("Accept", decide), ("Reject", decide)
        return ("Confirm the ticked ones", decide), ("Reject them", decide)


def of(messages: Sequence[Message]) -> dict[int, Decision]:
    """By the message that shows it, which is the first of its run to ask for something."""
    asking = [message for message in messages if _asks(message)]
    if runs := {message.run_id for message in asking if message.run_id}:
        others = Message.objects.filter(run_id__in=runs, kind=Kind.TOOL_RESULT).only(
            "run_id", "kind", "refs", "tool_name"
        )
        asking = sorted({*asking, *filter(_asks, others)}, key=lambda message: message.pk)
    drafts = Rule.objects.in_bulk([pk for message in asking for pk in message.refs.get("rules", ())])
    changes = PolicyProposal.objects.in_bulk(
        [pk for message in asking for pk in message.refs.get("policy_proposals", ())]
    )
    firsts: dict[int, int] = {}
    items: dict[int, dict[str, RuleCard | PolicyCard]] = {}
    for message in asking:
        first = firsts.setdefault(message.run_id, message.pk) if message.run_id else message.pk
        ending = message.tool_name in ("end_rule", "undo")
        cards: list[RuleCard | PolicyCard] = [
            *(RuleCard(drafts[pk], ending) for pk in message.refs.get("rules", ()) if pk in drafts),
            *(PolicyCard(changes[pk]) for pk in message.refs.get("policy_proposals", ()) if pk in changes),
        ]
        items.setdefault(first, {}).update((card.key, card) for card in cards)
    return {first: Decision(list(cards.values())) for first, cards in items.items() if cards}


def decide(keys: Sequence[str], by: str, *, accept: bool, may_change_policy: bool) -> None:
    """All of them or none. Raises FleetError."""
    chosen = [(named[1], int(named[2])) for key in dict.fromkeys(keys) if (named := KEY.fullmatch(key))]
    if not chosen:
        raise FleetError("Tick at least one item.")
    if not may_change_policy and any(kind == "policy" for kind, _ in chosen):
        raise FleetError("Only an admin can decide on a change to Policy. Untick it to decide the rest.")
    with store.locked():
        for kind, pk in chosen:
            if kind == "policy":
                (policy_proposals.accept if accept else policy_proposals.reject)(pk, by)
            else:
                (rules.confirm if accept else rules.reject)(pk, by, ending=kind == "ending")


def _asks(message: Message) -> bool:
    """A later note about the decision only links to it."""
    return message.kind == Kind.TOOL_RESULT and bool(message.refs.get("rules") or message.refs.get("policy_proposals"))
