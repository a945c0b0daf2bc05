"""Telling a hold from a fumble: a small model often says that it agrees with the plan, and calls nothing."""

import re

from agent.llm.loop import Outcome
from fleet.core.values.steps import Plan
from fleet.ledger import planning

HOLDS = re.compile(
    r"(?<!n.t )(?<!not )(?<!to )\b(hold|holding|held|disagree|nothing to do)\b|\b(will|ll|would|should) wait\b"
    r"|\b(won.t|will not|not (yet|now))\b|(\bnot|n.t) (been )?(agree|appl|rent|launch|releas)",
    re.IGNORECASE,
)
AGREES = re.compile(
    r"\b(agree\w*|approve[ds]?|appl(y|ied|ying|y_plan)|proceed\w*|go ahead|(looks|sounds|plan is) (good|fine|right))\b"
    r"|\b(I|we)('ll|'ve| will| have| am| are)? (launch|rent|releas)|^\W*(ok|okay|yes|sure)\W*$",
    re.IGNORECASE,
)
QUESTION = (
    "The plan has not been carried out, because words do nothing. To carry it out, the model must call apply_plan. "
    'To hold it, the model must write "I hold the plan" and why.'
)


def question(shown: Plan, outcome: Outcome) -> str:
    """What to ask a model that left the plan standing without clearly holding it, or ""."""
    if not shown.steps or outcome.moved_money or HOLDS.search(outcome.reply):
        return ""
    # A rule that it has just set may have done away with the plan.
    if planning.within(planning.make_plan()[1], shown).steps:
        return QUESTION
    return ""


def is_fumble(outcome: Outcome) -> bool:
    """Words that are neither count as a hold, which spends nothing and is overruled before work is late."""
    return not outcome.moved_money and bool(AGREES.search(outcome.reply)) and not HOLDS.search(outcome.reply)
