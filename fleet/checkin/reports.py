"""Takes in what a worker says about itself. It runs on a stranger's host, so all of it is bounded."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from django.db import transaction
from pydantic import BaseModel, ConfigDict

from fleet import clock, pools
from fleet.checkin import tokens
from fleet.core.guard import unattended
from fleet.core.values import timeouts
from fleet.core.values.demand import OutcomeRecord
from fleet.core.values.policy import PolicyValues, RuleKind
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import CheckIn, Phase, Worker
from fleet.core.watch import outcomes
from fleet.errors import FleetError
from fleet.models import FleetState, Instance, LogLine, Policy, Rule, columns
from fleet.text import untrusted
from fleet.text.redaction import MASK

LINES_PER_REPORT = 200
LINES_KEPT = 1000
# A worker may send BURST reports at once, and earns another every GAP.
BURST = 10
GAP = timedelta(seconds=5)
# The time by which it has earned them all back. It is stored beside the core's CheckIn, which ignores it.
RESTED_AT = "rested_at"


class UnknownWorker(FleetError):
    def __init__(self) -> None:
        super().__init__("The token is wrong, or its instance is gone. Send Authorization: Bearer FLEET_CHECKIN_TOKEN.")


class TooSoon(FleetError):
    def __init__(self, wait: timedelta) -> None:
        self.seconds = math.ceil(wait.total_seconds())
        super().__init__(
            f"A worker may send {BURST} check-ins at once, and then one every {GAP.seconds} s. Wait {self.seconds} s."
        )


class Report(BaseModel):
    # A misspelt field must not pass for one that wasn't sent.
    model_config = ConfigDict(extra="forbid")

    phase: Literal["warming", "working", "failed"] | None = None
    benchmark_jobs_per_hour: untrusted.Amount | None = None
    running: untrusted.Jobs | None = None
    completed: untrusted.Counter | None = None
    failed: untrusted.Counter | None = None
    log: list[str] | str | None = None


@dataclass(frozen=True)
class Orders:
    drain: bool
    benchmark_passed: bool | None
    may_destroy_itself: bool  # once it has heard nothing for half an hour, and has no job
    failing_jobs: int  # how many have failed, while most do, and otherwise 0


def authenticate(token: str) -> str:
    """The label of the instance that the token is for."""
    label = tokens.label_of(token)
    if label is None:
        raise UnknownWorker
    return label


def record(label: str, report: Report) -> Orders:
    with pools.use(Instance.objects.pool_of(label)):
        return _record(label, report)


def _record(label: str, report: Report) -> Orders:
    policy = Policy.current().values
    with transaction.atomic():
        # The lock orders this against a release, so a report stamped after one was surely told to drain.
        instance = Instance.objects.live().managed().select_for_update().filter(label=label).first()
        if instance is None:
            raise UnknownWorker
        now = clock.now()
        worker = instance.worker
        rested_at = _spend_turn(instance, now)
        check_in = _updated(worker.check_in or CheckIn(at=now), report, now)
        instance.check_in = {**columns.to_json(check_in), RESTED_AT: rested_at.isoformat()}
        instance.save(update_fields=["check_in"])
        if report.log:
            _keep_log(instance, report.log if isinstance(report.log, str) else "\n".join(report.log), now)
    state = FleetState.current()
    passed = timeouts.passes_benchmark(replace(worker, check_in=check_in), policy)
    return Orders(
        drain=worker.phase == Phase.DRAINING or passed is False,
        benchmark_passed=passed,
        may_destroy_itself=_may_destroy_itself(worker, policy, state),
        failing_jobs=outcomes.failing_jobs(worker, columns.from_json(OutcomeRecord, state.trend.get("outcomes", {}))),
    )


def _may_destroy_itself(worker: Worker, policy: PolicyValues, state: FleetState) -> bool:
    now = clock.now() - state.clock_lead
    keeping = Rule.objects.filter(kind=RuleKind.KEEP, vast_id=worker.instance_id).terms(now)
    return unattended.may_destroy_itself(Snapshot(policy=policy, rules=tuple(keeping)), worker, now)


def _spend_turn(instance: Instance, now: datetime) -> datetime:
    stored = (instance.check_in or {}).get(RESTED_AT)
    if stored:
        owed = max(datetime.fromisoformat(stored) - now, timedelta())
    else:
        owed = timedelta()
    if owed > 2 * BURST * GAP:  # The clock has been set back.
        owed = timedelta()
    if owed > (BURST - 1) * GAP:
        raise TooSoon(owed - (BURST - 1) * GAP)
    return now + owed + GAP


def _updated(last: CheckIn, report: Report, now: datetime) -> CheckIn:
    """What isn't said again still stands, except the load: an old zero would pass for an idle worker."""
    said = report.model_dump(exclude={"log", "running"}, exclude_none=True)
    return replace(last, at=now, running=report.running, **said)


def _keep_log(instance: Instance, text: str, now: datetime) -> None:
    lines = untrusted.log_lines(text.replace(tokens.issue(instance.label), MASK), LINES_PER_REPORT)
    LogLine.objects.bulk_create(LogLine(instance=instance, at=now, text=line) for line in lines)
    for newest_dropped in instance.log_lines.order_by("-id").values_list("id", flat=True)[LINES_KEPT : LINES_KEPT + 1]:
        instance.log_lines.filter(id__lte=newest_dropped).delete()
