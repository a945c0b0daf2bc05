"""The daily review: what arithmetic can find out about the fleet's settings, put to a model that can judge it."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from agent.llm.text import fitted
from agent.memory import prompt
from agent.models import KnowledgeEntry, Run
from fleet import clock, pools, store
from fleet.account import offers
from fleet.core.planner import ranking
from fleet.core.rules import hosts
from fleet.core.values.policy import PolicyValues
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.words import dollars, plural
from fleet.errors import FleetError
from fleet.models import Approval, Pool
from fleet.text import untrusted

EVERY = timedelta(days=1)
DECLINED_WITHIN = timedelta(days=30)
WORTHWHILE_SAVING = 0.15
WRONG_GUESS = 0.25  # the share by which a measured speed differs from the expected one
LOOKING_TIME = timedelta(seconds=20)
RULE_TOKENS = 700
FINDING_TOKENS = 500
DECLINED_TOKENS = 250
TASK = (
    "This run is the daily review, and no operator is waiting. Look for a note that should be a rule, a rule that is "
    "stale or cancels another, a filter that costs much, and a speed that is only a guess. For each that is worth an "
    "operator's time, call propose (add_rule takes set_rule's terms), and give the evidence as its reason. "
    'If you find nothing, call nothing and reply "Nothing found."'
)


def is_due() -> bool:
    """The first comes after a day, when there is something to look back on."""
    since = clock.now() - EVERY
    if Run.objects.filter(trigger=Run.Trigger.REVIEW, started_at__range=(since, since + 2 * EVERY)).exists():
        return False
    return Run.objects.filter(started_at__lte=since).exists()


def agenda() -> list[str]:
    """Empty if there is nothing to review, so that no model is paid to say so."""
    rules = fitted(list(_rules()), RULE_TOKENS)
    findings = fitted(_findings(), FINDING_TOKENS)
    if not (rules or findings or KnowledgeEntry.objects.current().exists()):
        return []
    return [TASK, *rules, *findings, *fitted(list(_already_asked()), DECLINED_TOKENS)]


def _rules() -> Iterator[str]:
    for rule in sorted(prompt.standing_rules(), key=lambda rule: rule.id):
        yield f"{prompt.rule_line(rule)} It is {plural((clock.now() - rule.created_at).days, 'day')} old."


def _findings() -> list[str]:
    """Each day another pool comes first, since neither the time nor the tokens may reach to the last."""
    snapshots = store.load_all()
    first = clock.now().toordinal() % len(snapshots)
    give_up_at = clock.now() + LOOKING_TIME
    findings: list[str] = []
    for snapshot in snapshots[first:] + snapshots[:first]:
        with pools.use(snapshot.pool):
            findings += map(Pool.naming, [*_costly_filters(snapshot, give_up_at), *_guessed_speeds(snapshot)])
    return findings


def _costly_filters(snapshot: Snapshot, give_up_at: datetime) -> Iterator[str]:
    """Each limit is eased by itself, with a short search, since the cached offers hold only what passes them all."""
    if clock.now() >= give_up_at:
        return
    try:
        as_it_is = _best_usd_per_job(snapshot)
        for words, eased in _eased(snapshot):
            if clock.now() >= give_up_at:
                return
            best = _best_usd_per_job(eased)
            if as_it_is and best and best <= as_it_is * (1 - WORTHWHILE_SAVING):
                yield (
                    f"{words}, a job on the best offer should cost {dollars(best, 4)} "
                    f"in place of {dollars(as_it_is, 4)}. Only the operator knows whether the work allows that."
                )
    except FleetError:
        return  # tomorrow's review searches again


def _eased(snapshot: Snapshot) -> Iterator[tuple[str, Snapshot]]:
    places = [rule for rule in snapshot.rules if rule.kind in hosts.PLACE_KINDS]
    if places:
        others = tuple(rule for rule in snapshot.rules if rule not in places)
        yield f"Without rule {', '.join(str(rule.id) for rule in places)}", replace(snapshot, rules=others)
    for name, value in _easier_values(snapshot.policy).items():
        if getattr(snapshot.policy, name) != value:
            shown = "empty" if value in ((), None) else value
            yield f"With {name}={shown}", replace(snapshot, policy=replace(snapshot.policy, **{name: value}))


def _easier_values(policy: PolicyValues) -> dict[str, Any]:
    halved = ("min_ram_gb", "min_vram_gb", "min_cpu_cores", "min_download_mbps")
    return {
        "gpu_names": (),
        "max_gpus_per_instance": None,
        "min_reliability": min(policy.min_reliability, PolicyValues().min_reliability),
        "max_offer_usd_per_hour": 2 * policy.max_offer_usd_per_hour,
        **{name: getattr(policy, name) / 2 for name in halved},
    }


def _best_usd_per_job(snapshot: Snapshot) -> float | None:
    found = offers.look_for(snapshot, keep=False)
    ranked = ranking.ranked(replace(snapshot, quotes=found), clock.now())
    return min((offer.usd_per_job for offer in ranked if not offer.excluded), default=None)


def _guessed_speeds(snapshot: Snapshot) -> Iterator[str]:
    expected = snapshot.policy.expected_jobs_per_hour
    measured = snapshot.trend.gpu_rates
    for name in sorted({worker.host.gpu_name for worker in snapshot.workers} - measured.keys()):
        yield f"We rent the {untrusted.gpu_name(name)}, and its speed has never been measured, so it is a guess."
    if measured and all(abs(rate / expected - 1) > WRONG_GUESS for rate in measured.values()):
        rates = ", ".join(f"{untrusted.gpu_name(name)} {rate:.0f}" for name, rate in measured.items())
        yield f"expected_jobs_per_hour is {expected:g}, but these jobs an hour were measured for a GPU: {rates}."


def _already_asked() -> Iterator[str]:
    lately = Approval.objects.filter(asked_at__gt=clock.now() - DECLINED_WITHIN).exclude(kind=Approval.Kind.STEP)
    for approval in lately.exclude(status__in=(Approval.Status.ACCEPTED, Approval.Status.WITHDRAWN))[:20]:
        yield untrusted.line(f"Don't propose this again ({approval.state}): {approval}", 160)
