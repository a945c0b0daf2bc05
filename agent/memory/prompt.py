"""The system prompts. Nothing in them changes by itself, so that a provider's cache keeps hitting."""

from functools import cache
from pathlib import Path

from agent.llm.text import MORE_TOKENS, fitted, fitting, quoted
from agent.memory import knowledge
from agent.models import WakeUp
from agent.triggers import wakeups
from conversation.tokens import estimate
from fleet import clock
from fleet.core.values.policy import RuleKind
from fleet.models import Policy, Rule

# Rules, notes and wake-ups share this. It is what the instructions and the tools leave of their 4,500 tokens.
MEMORY_TOKENS = 870
POOL_ARGUMENT_TOKENS = 100  # that the tools grow by when there are several pools
REASON_CHARS = 80
WAKE_UP_CHARS = 25


@cache
def read(name: str) -> str:
    return (Path(__file__).parents[1] / "prompts" / f"{name}.md").read_text(encoding="utf-8").strip()


def system() -> str:
    """The fixed instructions, and then what outlives summaries and resets."""
    policies = Policy.of_each_pool()
    if len(policies) == 1:
        sections = {"Policy": _limits(policies[0]), **memory()}
    else:
        about_pools = _pools(policies)
        room = MEMORY_TOKENS - _size(about_pools) - POOL_ARGUMENT_TOKENS
        sections = {"Policy": [*_limits(policies[0]), *about_pools], **memory(room)}
    return "\n\n".join([read("system"), *(_section(title, lines) for title, lines in sections.items())])


def memory(tokens: int = MEMORY_TOKENS) -> dict[str, list[str]]:
    """Wake-ups get a fifth of the room and rules two fifths of the rest. What one leaves, the others may use.

    Pinned notes may take half of those shares. Code enforces a rule and fires a wake-up, but a note works only if read.
    """
    standing = standing_rules()
    rules = [rule_line(rule) for rule in standing]
    awaited = [wakeups.line(each, WAKE_UP_CHARS) for each in WakeUp.objects.active().order_by("id")]
    for_notes = _size(knowledge.prompt_lines())
    for_pins = knowledge.pinned_tokens() + MORE_TOKENS  # the line on what is left out may run over

    room = max(_share(tokens // 5, tokens * 4 // 5 - for_pins), tokens - _size(rules) - for_notes)
    awaited = fitted(awaited, room, more="And {} more. Call wake with no argument to list them.")
    left = tokens - _size(awaited)
    room = max(_share(left * 2 // 5, left - for_pins), left - for_notes)
    if len(fitting(rules, room)) < len(rules):
        rules = [rule_line(rule, reason_chars=0) for rule in standing]
    rules = fitted(rules, room, more="{} more rules are also enforced. Call query to list them.")
    notes = knowledge.prompt_lines(min(knowledge.PROMPT_TOKENS, left - _size(rules)))
    return {"Rules": rules, "Notes": notes, "Wake-ups": awaited}


def _share(usual: int, beside_pins: int) -> int:
    return max(min(usual, beside_pins), usual // 2)


def _size(lines: list[str]) -> int:
    return sum(estimate(line) + 1 for line in lines)


def standing_rules() -> list[Rule]:
    """Caps and floors first: they are few, and explain more of a plan than one more thing to avoid.

    Then the newest, which an operator is likeliest to speak of. The model's drafts can't crowd out a person's rule.
    """

    def place(rule: Rule) -> tuple[bool, bool, int]:
        return rule.status == Rule.Status.DRAFT, rule.kind == RuleKind.AVOID, -rule.id

    return sorted(Rule.objects.standing(clock.now()), key=place)


def rule_line(rule: Rule, reason_chars: int = REASON_CHARS) -> str:
    waiting = ""
    if rule.status == Rule.Status.DRAFT:
        waiting = " (unconfirmed)"
    elif rule.ending_reason:
        waiting = " (its end waits for a click)"
    if rule.ends_at or rule.starts_at > rule.created_at:
        period = f", {rule.period}"
    else:
        period = ""
    if rule.reason and reason_chars:
        why = f" Why: {quoted(rule.reason, reason_chars)}"
    else:
        why = ""
    return f"Rule {rule.id}{waiting}: {rule}{period}.{why}"


def _limits(policy: Policy) -> list[str]:
    dollars = {
        "an hour": policy.max_usd_per_hour,
        "a day": policy.max_usd_per_day,
        "a month": policy.max_usd_per_month,
        "a job": policy.max_usd_per_job,
        "an hour for one instance": policy.max_offer_usd_per_hour,
    }
    limits = ", ".join(f"${usd.normalize():f} {per}" for per, usd in dollars.items() if usd is not None)
    return [
        f"The operator's time zone is {policy.time_zone}. Limits: {limits}; {policy.min_instances} to "
        f"{policy.max_instances} instances. A job is on time if it starts within {policy.max_wait_minutes} minutes."
    ]


def _pools(policies: list[Policy]) -> list[str]:
    waits = ", ".join(f"{policy.pool} ({policy.max_wait_minutes})" for policy in policies)
    return [
        f"Pools, each with its own queue and workers (and minutes of wait): {waits}. They share the limits of an hour, "
        "a day, a month and instances; the rest above is default's. Give tools the `pool`. To limit one pool, set a "
        "cap rule with its name."
    ]


def _section(title: str, lines: list[str]) -> str:
    return "\n".join([f"# {title}", *(lines or ["None."])])
