"""How many workers may be added now, whatever the offers. The planner plans by it, and the guard refuses by it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from fleet.core.forecast.capacity import serving
from fleet.core.guard import breaker
from fleet.core.pools import all_workers
from fleet.core.rules.bounds import instance_floor, launch_ban
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import Refusal, Step, StepKind
from fleet.core.values.timeouts import REJECTION_STANDS
from fleet.core.values.words import plural

MAX_OPEN_DOUBTS = 3


@dataclass(frozen=True, slots=True)
class Allowance:
    launches: int
    why_no_more: Refusal

    @property
    def refusal(self) -> str:
        if self.launches > 0:
            return ""
        return self.why_no_more.sentence


def for_people(snapshot: Snapshot) -> Allowance | None:
    """The bound on launches in doubt, which holds a person back too. None while it is far off."""
    doubts = sum(worker.in_doubt for worker in all_workers(snapshot))
    why = f"{plural(doubts, 'launch', 'launches')} may or may not have rented an instance. "
    why += "New launches wait until that is known."
    if doubts >= MAX_OPEN_DOUBTS:
        return Allowance(0, Refusal(why))
    return None


def by_rule(snapshot: Snapshot, now: datetime) -> Allowance | None:
    """A rule holds everybody back, until somebody ends it."""
    why = launch_ban(snapshot, now)
    if why:
        return Allowance(0, Refusal(why, "a no_launches rule"))
    return None


def by_settings(snapshot: Snapshot) -> Allowance | None:
    """Settings that would waste the rent or do harm hold everybody back. Flawed ones that have worked go on."""
    if snapshot.policy.worker_version in snapshot.notes.barred_versions:
        why = "A prover with these settings joined a cluster that keeps sectors. None is rented until they change."
    elif snapshot.worker_flaws and not _settings_have_worked(snapshot):
        why = " ".join(["Nothing is rented with these settings.", *snapshot.worker_flaws])
    else:
        return None
    return Allowance(0, Refusal(why, "the worker's settings"))


def for_run(snapshot: Snapshot, now: datetime, made: int = 0) -> Allowance:
    """The tightest bound on a run that has already made that many launches. Proposals count as approved."""
    return min(_bounds(snapshot, now, made), key=lambda bound: max(bound.launches, 0))


def launch_allowance(snapshot: Snapshot, now: datetime) -> tuple[int, Refusal]:
    """What a new plan has room for. The guard leaves max_instances to the limits, which also know the caps."""
    most = snapshot.policy.max_instances
    room = Allowance(
        most - len(snapshot.workers) - _proposed(snapshot),
        Refusal(f"The fleet may not grow past {most} (max_instances).", "max_instances"),
    )
    tightest = min(for_run(snapshot, now), room, key=lambda bound: max(bound.launches, 0))
    return max(tightest.launches, 0), tightest.why_no_more


def while_blind(snapshot: Snapshot, now: datetime) -> Allowance | None:
    """While the watch drains a blind fleet, only min_instances counts, whatever the floor rules say."""
    policy = snapshot.policy
    if not snapshot.is_blind(now):
        return None
    why = (
        f"Demand has been unknown for over {plural(policy.max_blind_minutes, 'minute')} (max_blind_minutes), "
        f"so the fleet may not grow past {policy.min_instances} (min_instances)."
    )
    return Allowance(policy.min_instances - len(serving(snapshot)) - _proposed(snapshot), Refusal(why))


def while_jobs_fail(snapshot: Snapshot, now: datetime) -> Allowance | None:
    """More workers would only fail faster. Workers may be replaced, and a mended version may be tried."""
    spell = snapshot.trend.outcomes.failures
    if spell is None or not spell.prevail:
        return None
    most = max(spell.fleet_size, instance_floor(snapshot, now), 1)
    if snapshot.policy.worker_version != spell.version:
        most += 1
    why = f"Most jobs are failing, so the fleet may not grow past {most} until they succeed again."
    return Allowance(most - len(serving(snapshot)) - _proposed(snapshot), Refusal(why))


def rejection(snapshot: Snapshot, step: Step) -> str:
    """Why a run may not ask for this step yet, or ""."""
    if not snapshot.rejects(step):
        return ""
    worker = snapshot.worker(step.label)
    if worker:
        what = f"the {step.kind} of {worker.title.lower()}"
    else:
        what = "a launch"
    return (
        f"A person has just rejected {what}. It won't be proposed again for {REJECTION_STANDS.seconds // 60} minutes."
    )


def _bounds(snapshot: Snapshot, now: datetime, made: int) -> Iterator[Allowance]:
    bound = by_settings(snapshot)
    if bound:
        yield bound
    yield from filter(None, (by_rule(snapshot, now), for_people(snapshot), while_blind(snapshot, now)))
    failing = while_jobs_fail(snapshot, now)
    if failing:
        yield failing
    allowed = breaker.launches_allowed(snapshot, now)
    if allowed is not None:
        why = breaker.halt_reason(snapshot, now) or _probing(snapshot, allowed)
        yield Allowance(allowed - _proposed(snapshot), Refusal(why))
    most = snapshot.policy.max_launches_per_run
    yield Allowance(
        most - made, Refusal(f"One run may make {plural(most, 'launch', 'launches')} (max_launches_per_run).")
    )


def _settings_have_worked(snapshot: Snapshot) -> bool:
    version = snapshot.policy.worker_version
    working = (worker.version for worker in snapshot.workers if worker.ready_at)
    return version == snapshot.health.proven_version or version in working


def _probing(snapshot: Snapshot, allowed: int) -> str:
    if snapshot.health.halted_at:
        return "Launching is halted, so only one test launch at a time may start or wait for approval."
    return f"The latest launches failed, so only {allowed} more may start until one works."


def _proposed(snapshot: Snapshot) -> int:
    return sum(step.kind is StepKind.LAUNCH for step in snapshot.proposals)
