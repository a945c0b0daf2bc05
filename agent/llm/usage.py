"""What the model has used, against Policy's daily limit and at the operator's prices."""

from datetime import timedelta

from django.db.models import F, Sum

from agent.models import RequestedDiagnosis, Run
from fleet import clock
from fleet.models import Policy

DAY = timedelta(days=1)
MILLION = 1_000_000


def tokens_used() -> int:
    """In the last 24 hours, in runs and in diagnoses."""
    now = clock.now()
    total = 0
    for uses in (Run.objects, RequestedDiagnosis.objects):
        lately = uses.filter(started_at__range=(now - DAY, now + DAY))
        total += lately.aggregate(tokens=Sum(F("prompt_tokens") + F("completion_tokens"), default=0))["tokens"]
    return total


def tokens_left() -> int:
    return max(Policy.current().tokens_per_day - tokens_used(), 0)


def usd(prompt_tokens: int, completion_tokens: int) -> float | None:
    """None unless Policy has a price. One price stands for both."""
    policy = Policy.current()
    both = (policy.usd_per_million_prompt_tokens, policy.usd_per_million_reply_tokens)
    prices = [float(price) for price in both if price is not None]
    if not prices:
        return None
    return (prompt_tokens * prices[0] + completion_tokens * prices[-1]) / MILLION
