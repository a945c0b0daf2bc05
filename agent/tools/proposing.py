"""Tools that put a card before a person: any operation, as it is declared, and what several cards do together."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from agent.llm.tools import Arguments, Result
from agent.operations import AddWakeUp
from agent.tools import simulating
from agent.tools.base import Caller, tool
from agent.triggers import occasions, orders
from conversation import threads
from fleet import clock, pools
from fleet.backtest import what_if
from fleet.controls import rule_input
from fleet.controls.validation import InvalidValues
from fleet.core.values.policy import PolicyValues
from fleet.core.values.steps import ActorKind
from fleet.core.values.words import dollars, plural
from fleet.errors import FleetError
from fleet.ledger.actions import MAX_REASON_CHARS
from fleet.ledger.actors import Actor
from fleet.models import Approval, Policy, Pool, Rule
from fleet.operations import DECLARED, Operation, decisions, find, read
from fleet.operations.pooling import OnPool
from fleet.text import times, untrusted

# A name begins the text or follows a separator, so that the colon of worker:2 or 08:00 splits nothing.
ASSIGNED = re.compile(r"""(?:^|(?<=[\s,;]))["']?([A-Za-z_]+)["']?(?: ?= ?|: )""")
MOST_POOLS_WEIGHED = 3  # each takes seconds
NAMED_WITHIN = timedelta(days=1)
# The other tools' names for the same thing.
SYNONYMS = {"instance_id": "instance", "vast_id": "instance"}
SIMULATED_FIELDS = PolicyValues.__dataclass_fields__.keys() - {"mode", "time_zone"}


def signature(operation: type[Operation]) -> str:
    """Its arguments, with ? after an optional one and ... where it takes any others."""
    names = []
    for name in operation.argument_names():
        names.append(name if operation.model_fields[name].is_required() else f"{name}?")
    if operation.model_config.get("extra") == "allow":
        names.append("...")
    return ",".join(names)


def catalogue(several_pools: bool) -> str:
    """Every operation, those with the same arguments together. With one pool, the prompt says nothing of pools."""
    alike = defaultdict(list)
    for name, operation in sorted(DECLARED.items()):
        if operation.can_be_proposed and (several_pools or not issubclass(operation, OnPool)):
            alike[signature(operation)].append(name)
    return " ".join(f"{'|'.join(names)}({arguments})" for arguments, names in alike.items())


def _as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return json.dumps(value)
    if isinstance(value, bool):
        return str(value)
    return value


class Proposal(Arguments):
    """An operation's arguments are also taken beside `action`, where many models put them."""

    model_config = ConfigDict(extra="allow")

    action: str
    arguments: Annotated[str, BeforeValidator(_as_text)] = Field("", description="Like machine_id=7")
    reason: str
    when: str = Field("", description="Later or only if, as in wake")
    until: str = Field("", description="To take it back: 2h or pending>9")


class Change(Arguments):
    field: str = Field(description="Like max_usd_per_day")
    value: Annotated[str, BeforeValidator(_as_text)]
    reason: str


@tool(only_asks=True, explained_by=catalogue)
def propose(caller: Caller, given: Proposal) -> Result:
    """Put an action on a card for a person to accept.

    drain_all stops everything, destroy_all mid-job; pause only stops renting.
    """
    kind = find(given.action)
    try:
        operation = read(kind.name, {**_arguments(given, kind), "reason": _reason(given.reason)})
        if isinstance(operation, AddWakeUp):
            return _put_on_card(caller, operation.model_copy(update={"until": operation.until or given.until}))
        if given.when.strip().casefold() not in ("", "now") or occasions.parts(given.until)[0]:
            return _put_on_card(caller, _later(operation, given))
        return _put_on_card(caller, operation, given.until)
    except InvalidValues as error:
        raise FleetError(f"Not proposed. {error} {_usage(kind)}") from None


@tool(only_asks=True)
def propose_policy(caller: Caller, given: Change) -> Result:
    """Change a Policy field for good, once an admin accepts."""
    return _put_on_card(caller, read("set_policy", {given.field: given.value, "reason": _reason(given.reason)}))


def _later(operation: Operation, given: Proposal) -> Operation:
    then = orders.written(operation.name, operation.arguments)
    terms = {"when": given.when or "now", "then": then, "until": given.until}
    return read(AddWakeUp.name, {**terms, "pool": operation.pool, "reason": operation.reason})


def _reason(written: str) -> str:
    return untrusted.line(written, MAX_REASON_CHARS)


def _arguments(given: Proposal, kind: type[Operation]) -> dict[str, Any]:
    text = given.arguments.strip()
    try:
        written = json.loads(text or "{}")
    except (ValueError, RecursionError):
        written = None
    if not isinstance(written, dict):
        unnamed, written = simulating.pairs(text, ASSIGNED)
        if unnamed and not kind.argument_names():
            raise FleetError(f"Not proposed. Write arguments like name=value. {_usage(kind)}")
        if unnamed:
            written = {kind.argument_names()[0]: unnamed, **written}
    arguments: dict[str, Any] = {}
    if kind is AddWakeUp and given.when:
        arguments["when"] = given.when
    for name, value in (*written.items(), *(given.model_extra or {}).items()):
        if SYNONYMS.get(name) in kind.model_fields:
            name = SYNONYMS[name]
        if str(arguments.setdefault(name, value)) != str(value):
            raise FleetError(f"Not proposed. {name[:60]} is given twice, with different values.")
    return arguments


def _usage(kind: type[Operation]) -> str:
    described = (
        f"{name}: {field.description}"
        for name, field in kind.model_fields.items()
        if field.description and name != "reason"
    )
    return " ".join([f"{kind.name}({signature(kind)}): {kind.help()}", *described])


def _put_on_card(caller: Caller, operation: Operation, until: str = "") -> Result:
    now = clock.now()
    if isinstance(operation, AddWakeUp):
        operation = operation.pinned()
    outcome = decisions.put_on_card(
        operation,
        caller.actor(ActorKind.MODEL, caller.feedback_behind(operation.reason)),
        until=times.moment(until, Policy.current().time_zone, now) if until else None,
        operators_words=threads.operators_words(now - NAMED_WITHIN),
    )
    card: Approval = outcome.row
    return Result(f"{outcome.text} The card says: {card.effect} {card.warning}".strip(), outcome.refs)


def weigh_together(asker: Actor) -> str:
    """Simulates the asker's waiting changes of Policy and rules, alone and together, and puts that on the cards.

    Changes that each look fine can cancel each other. Returns "" if fewer than two of them wait.
    """
    waiting = Approval.objects.waiting().filter(actor=asker.kind, author=asker.title)
    questions = {card: _question(card) for card in waiting}
    asked = {card: question for card, question in questions.items() if question}
    pool_of = {card: _pool_of(card) for card in asked}
    texts: dict[Approval, list[str]] = defaultdict(list)
    # A simulation covers one pool. What is for the account acts in each.
    for name in sorted(set(filter(None, pool_of.values()))) or Pool.names()[:MOST_POOLS_WEIGHED]:
        own = {card: question for card, question in asked.items() if pool_of[card] in ("", name)}
        if len(own) < 2:
            continue
        with pools.use(name):
            text = _weighed(own)
        if Pool.several():
            text = f"Pool {name}: {text}"
        for card in own:
            texts[card].append(text)
    for card, parts in texts.items():
        Approval.objects.filter(id=card.id).update(joint_effect=" ".join(parts))
    return " ".join(dict.fromkeys(part for parts in texts.values() for part in parts))


def _pool_of(card: Approval) -> str:
    if card.kind != Approval.Kind.OPERATION:
        return Rule.objects.get(id=decisions.subject_of(card)).pool
    if card.operation == "end_rule":
        return Rule.objects.get(id=card.arguments["rule_id"]).pool
    return str(card.arguments.get("pool", ""))


def _weighed(asked: Mapping[Approval, what_if.Question]) -> str:
    drafts = [decisions.subject_of(card) for card in asked if card.kind == Approval.Kind.RULE]
    try:
        hours, (before, after, *alone) = what_if.side_by_side(
            [what_if.Question(policy={}), _all_of(list(asked.values())), *asked.values()], drafts
        )
    except FleetError as error:
        text = f"The {len(asked)} proposals that wait couldn't be simulated together. {error}"
    else:
        singly = "; ".join(f"{card}: {dollars(outcome.usd)}" for card, outcome in zip(asked, alone, strict=True))
        text = (
            f"In a simulation of the next {plural(hours, 'hour')}, the {len(asked)} proposals on Policy and rules "
            f"together cost {dollars(after.usd)} with {plural(after.jobs_late, 'late job')}, "
            f"against {dollars(before.usd)} with "
            f"{before.jobs_late:,} as things are. {simulating.undone_work(before, after)} Each alone: {singly}."
        )
    return " ".join(text.split())


def _question(card: Approval) -> what_if.Question | None:
    """None for a card that a simulation knows nothing of."""
    if card.kind == Approval.Kind.RULE:
        return what_if.Question(policy={}, rules=[Rule.objects.get(id=decisions.subject_of(card))])
    if card.kind == Approval.Kind.RULE_ENDING:
        return what_if.Question(policy={}, without_rules=[decisions.subject_of(card)])
    if card.kind != Approval.Kind.OPERATION:
        return None
    terms = {name: value for name, value in card.arguments.items() if name != "pool"}
    if card.operation == "add_rule":
        return what_if.Question(policy={}, rules=[rule_input.unsaved(terms.pop("kind"), terms)])
    if card.operation == "end_rule":
        return what_if.Question(policy={}, without_rules=[terms["rule_id"]])
    values = {name: value for name, value in terms.items() if name in SIMULATED_FIELDS}
    if card.operation == "set_policy" and values:
        return what_if.Question(policy=values)
    return None


def _all_of(questions: Sequence[what_if.Question]) -> what_if.Question:
    return what_if.Question(
        policy={name: value for each in questions for name, value in each.policy.items()},
        rules=[rule for each in questions for rule in each.rules],
        without_rules=[rule_id for each in questions for rule_id in each.without_rules],
    )
