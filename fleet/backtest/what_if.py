"""The coming hours under other Policy values, rules or a batch of jobs, beside the same without them."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from fleet import clock, store
from fleet.account import offers
from fleet.backtest.engine import Engine
from fleet.backtest.present import Present
from fleet.controls import policy, rules
from fleet.core.forecast import sizing
from fleet.core.guard import transitions
from fleet.core.money import limits
from fleet.core.planner import completion, completion_text
from fleet.core.rules import hosts, schedule
from fleet.core.values import spend
from fleet.core.values.demand import Demand
from fleet.core.values.policy import Mode, RuleKind, RuleTerms
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.timeouts import plan_period
from fleet.core.values.worker import Output
from fleet.errors import FleetError
from fleet.models import Policy, Rule
from fleet.models.policy import SEARCH_FIELDS

HOURS = 24
MOST_HOURS = 72
MOST_TICKS = 300
MOST_JOBS = 10**9
SECONDS = 3.5  # of computing. A fleet that is too large for that is followed for fewer hours.


@dataclass(frozen=True, kw_only=True)
class Question:
    policy: Mapping[str, str]
    rules: Sequence[Rule] = ()
    without_rules: Sequence[int] = ()
    jobs: int = 0
    jobs_at: datetime | None = None
    hours: float | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    usd: float
    jobs_started: int
    jobs_late: int  # also those that are still waiting at the end, and overdue
    jobs_waiting: int
    longest_wait_minutes: float
    most_instances: int
    binding_limit: str  # that most often kept out a launch; empty if none did
    evictions: int = 0

    @property
    def usd_per_job(self) -> float | None:
        if self.jobs_started:
            return self.usd / self.jobs_started
        return None


@dataclass(frozen=True, kw_only=True)
class Answer:
    hours: float
    cut_short: bool
    repeats_yesterday: bool
    arrivals_per_hour: float  # otherwise
    credit: float | None
    without: Outcome
    changed: Outcome
    announced: Outcome | None  # of a batch that an expect rule has announced
    evictions_per_hour: float | None = None  # that it assumes for each bid; None if there was no bid
    # When the jobs that wait now will be done, in the dashboard's words. Empty if none waits.
    backlog_without: str = ""
    backlog_changed: str = ""


def ask(question: Question) -> Answer:
    """Changes nothing but the cache of offers. Raises FleetError."""
    now = clock.now()
    began = time.thread_time()
    snapshot, demand = _present(now)
    changed = _changed(snapshot, question, now)
    if not snapshot.quotes:
        raise FleetError("No offer is known, so nothing can be simulated. The search for offers may be failing.")
    batch = next((rule for rule in question.rules if rule.jobs and not rule.repeats and not question.jobs), None)
    if batch:
        question = replace(question, jobs=batch.jobs or 0, jobs_at=batch.starts_at)
    jobs_at = max(question.jobs_at or now, now)
    hours = _hours(question, changed, max([jobs_at, *(rule.starts_at for rule in question.rules)]) - now, now)

    trials = [_Trial(snapshot, demand, now), _Trial(changed, demand, now, question.jobs, jobs_at)]
    if question.jobs and jobs_at > now and not any(rule.jobs for rule in question.rules):
        until = jobs_at + timedelta(minutes=changed.policy.max_wait_minutes)
        expect = RuleTerms(kind=RuleKind.EXPECT, jobs=question.jobs, starts_at=jobs_at, ends_at=until)
        trials.append(_Trial(replace(changed, rules=(*changed.rules, expect)), demand, now, question.jobs, jobs_at))
    at = _run(trials, changed, now, hours, began)
    without, other, *announced = (trial.outcome() for trial in trials)
    return Answer(
        hours=(at - now) / timedelta(hours=1),
        cut_short=at < now + timedelta(hours=hours),
        repeats_yesterday=trials[0].world.repeats_yesterday,
        arrivals_per_hour=trials[0].world.present_rate,
        credit=snapshot.credit,
        without=without,
        changed=other,
        announced=announced[0] if announced else None,
        evictions_per_hour=next((trial.world.evictions_per_hour for trial in trials if trial.world.has_bids), None),
        backlog_without=_backlog(snapshot, demand, 0, now),
        backlog_changed=_backlog(changed, demand, question.jobs if jobs_at == now else 0, now),
    )


def _backlog(snapshot: Snapshot, demand: Demand, more_jobs: int, now: datetime) -> str:
    snapshot = replace(snapshot, rules=schedule.expanded(snapshot.rules, now, now))
    if more_jobs:
        cohorts = (*sizing.cohorts(snapshot, demand, now), (now.timestamp(), float(more_jobs)))
        demand = replace(demand, pending=demand.pending + more_jobs)
        snapshot = replace(snapshot, demand=demand, trend=replace(snapshot.trend, cohorts=cohorts, doubt=None))
    found = completion.of(snapshot, now)
    if found is None:
        return ""
    return completion_text.described(snapshot, found, now)


def side_by_side(questions: Sequence[Question], leaving_out: Collection[int]) -> tuple[float, list[Outcome]]:
    """The hours simulated, and each question's outcome. Only their Policy values and rules count.

    `leaving_out` are rules that bind already, although they are among what is being asked about.
    """
    now = clock.now()
    began = time.thread_time()
    snapshot, demand = _present(now)
    if not snapshot.quotes:
        raise FleetError("No offer is known, so nothing can be simulated.")
    snapshot = replace(snapshot, rules=tuple(rule for rule in snapshot.rules if rule.id not in leaving_out))
    trials = [_Trial(_changed(snapshot, question, now), demand, now) for question in questions]
    at = _run(trials, snapshot, now, HOURS, began)
    return (at - now) / timedelta(hours=1), [trial.outcome() for trial in trials]


def _present(now: datetime) -> tuple[Snapshot, Demand]:
    with suppress(FleetError):
        offers.refresh()
    snapshot = replace(store.load(), rules=Rule.objects.terms(now))
    demand = snapshot.known_demand(now)
    if demand is None or not snapshot.fleet_is_known(now):
        raise FleetError(
            "The queue or vast.ai's list of instances can't be read, so there is no present to start from."
        )
    return snapshot, demand


def _run(trials: Sequence["_Trial"], snapshot: Snapshot, now: datetime, hours: float, began: float) -> datetime:
    """In step with each other, so that all have come equally far when the time for computing is up."""
    tick = min(max(plan_period(snapshot.policy), timedelta(hours=hours) / MOST_TICKS), timedelta(minutes=10))
    at = now
    while at < now + timedelta(hours=hours) and (at == now or time.thread_time() - began < SECONDS):
        at += tick
        for trial in trials:
            trial.run_until(at)
    return at


def _hours(question: Question, changed: Snapshot, until_last_change: timedelta, now: datetime) -> float:
    if not 0 <= question.jobs <= MOST_JOBS:
        raise FleetError(f"A batch can have up to {MOST_JOBS:,} jobs.")
    wait = min(changed.policy.max_wait_minutes / 60, HOURS)
    if question.jobs or until_last_change:
        least = until_last_change / timedelta(hours=1) + wait + 1
    else:
        least = 0.0
    ends = (rule.ends_at for rule in changed.rules if rule.kind is RuleKind.DEADLINE and not rule.repeat)
    past_deadlines = (min((end - now) / timedelta(hours=1) + 1, MOST_HOURS) for end in ends if end)
    hours = max(question.hours or max([HOURS, *past_deadlines]), least)
    if not 1 <= hours <= MOST_HOURS:
        raise FleetError(f"A simulation covers 1 to {MOST_HOURS} hours from now, and this one would need {hours:.0f}.")
    return hours


def _changed(snapshot: Snapshot, question: Question, now: datetime) -> Snapshot:
    if "mode" in question.policy:
        raise FleetError("A simulation always acts as in mode auto. To rent nothing, try the rule no_launches.")
    tried = Policy.current()
    policy.doubts(question.policy)  # which learns any new GPU name
    policy.assign(tried, question.policy)
    for rule_id in set(question.without_rules) - {rule.id for rule in snapshot.rules}:
        raise FleetError(f"Rule {rule_id} isn't in force.")
    for rule in question.rules:
        rules.complete(rule)
    kept = (rule for rule in snapshot.rules if rule.id not in question.without_rules)
    changed = replace(snapshot, policy=tried.values, rules=(*kept, *(r.confirmed_terms(id=0) for r in question.rules)))
    moved = question.without_rules or any(rule.kind in (*hosts.PLACE_KINDS, RuleKind.PREFER) for rule in question.rules)
    if moved or SEARCH_FIELDS.intersection(question.policy):
        with suppress(FleetError):  # then the offers at hand must do
            ruled = replace(changed, rules=schedule.expanded(changed.rules, now, now))
            found = offers.with_preferred(ruled, offers.look_for(ruled, keep=False))
            changed = replace(changed, quotes=tuple({quote.id: quote for quote in (*found, *changed.quotes)}.values()))
    return changed


class _Trial:
    def __init__(
        self, snapshot: Snapshot, demand: Demand, now: datetime, jobs: int = 0, jobs_at: datetime | None = None
    ) -> None:
        # The simulated queue counts each worker's jobs from zero, and no worker checks in.
        workers = (replace(transitions.with_tally(w, output=Output()), check_in=None) for w in snapshot.workers)
        snapshot = replace(snapshot, workers=tuple(workers), proposals=(), rejections=(), quoted_at=None, credit=None)
        self.world = Present(snapshot, demand, now)
        self._engine = Engine(self.world, snapshot.policy, snapshot.rules)
        self._engine.snapshot = replace(snapshot, policy=replace(snapshot.policy, mode=Mode.AUTO))
        self._jobs = jobs
        self._jobs_at = jobs_at or now
        self._most_instances = len(snapshot.workers)
        self._limits = Counter[str]()

    def run_until(self, at: datetime) -> None:
        if self._jobs and self._jobs_at <= self.world.now:
            self.world.add_jobs(self._jobs)
            self._jobs = 0
        self._let_siblings_spend(at)
        self.world.advance(at, self._engine.snapshot)
        limit = self._engine.tick().limited_by
        if limit:
            self._limits[limit] += 1
        self._most_instances = max(self._most_instances, len(self._engine.snapshot.workers))

    def _let_siblings_spend(self, until: datetime) -> None:
        """The other pools go on at their present cost, which uses up the day's and the month's limits too."""
        since = self.world.now
        hours = (until - since) / timedelta(hours=1)
        snapshot = self._engine.snapshot
        siblings = tuple(
            replace(other, spend=spend.with_spent(other.spend, limits.usd_per_hour(other) * hours, since, until))
            for other in snapshot.siblings
        )
        self._engine.snapshot = replace(snapshot, siblings=siblings)

    def outcome(self) -> Outcome:
        world = self.world
        demand = self.world.demand()
        return Outcome(
            usd=self._engine.spent_usd,
            jobs_started=round(world.started),
            jobs_late=round(world.late + world.overdue(self._engine.snapshot)),
            jobs_waiting=demand.pending,
            longest_wait_minutes=max(world.longest_wait, (demand.oldest_pending_seconds or 0) / 60),
            most_instances=self._most_instances,
            binding_limit=max(self._limits, key=self._limits.__getitem__, default=""),
            evictions=world.evictions,
        )
