"""What a queue says about itself, checked and bounded. Its fields are those of the JSON form."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from fleet.core.values.demand import Demand, QueueWorker
from fleet.demand import sales_report
from fleet.demand.outcomes import ERROR_CHARS, total
from fleet.demand.source import MAX_NAME_CHARS, DemandError
from fleet.text import untrusted
from fleet.text.untrusted import Amount, Counter, Jobs

MAX_PROCESSES = 10_000
UPCOMING_SECONDS = 75 * 60
CLOCK_SKEW_SECONDS = 300
LAUNCH_NAME = re.compile(r"fw-[0-9a-f]{6}-[0-9a-f]{8}")
GPU_SUFFIX = re.compile(r"(?<=.)\.gpu\d+(\.\w+)?$")


def _worker_name(value: str) -> str:
    name = untrusted.name(value, MAX_NAME_CHARS)
    if not name:
        raise ValueError("it is empty")
    return name


def _without_clock_skew(age: object) -> object:
    """A job that was stamped by a clock that is a little ahead has only just come."""
    if isinstance(age, int | float) and -CLOCK_SKEW_SECONDS <= age < 0:
        return 0
    return age


def _unknown_if_bad(value: object, check: ValidatorFunctionWrapHandler) -> object:
    """A queue may have a field of its own under the same name, and its other figures are still good."""
    try:
        return check(value)
    except ValidationError:
        return None


Age = Annotated[Amount, BeforeValidator(_without_clock_skew)]
Outcome = Annotated[Counter | None, WrapValidator(_unknown_if_bad)]


class WorkerReport(BaseModel):
    name: Annotated[str, AfterValidator(_worker_name)]
    running: Jobs | None = None
    completed: Counter | None = None
    failed: Counter | None = None
    cordoned: bool | None = None


class QueueReport(BaseModel):
    pending: Jobs
    running: Jobs | None = None
    completed: Counter | None = None
    failed: Outcome = None
    lost: Outcome = None
    run_again: Outcome = None
    commonest_error: object = None
    oldest_pending_seconds: Age | None = None
    upcoming: Jobs | None = None
    self_limited: bool = False
    market_pending: Jobs | None = None
    sales: object = None
    workers: Annotated[list[WorkerReport], Field(fail_fast=True)] | None = None

    def demand(self, *, summed: bool = False) -> Demand:
        return Demand(
            pending=self.pending,
            running=self.running,
            completed=self.completed,
            failed=self.failed,
            lost=self.lost,
            run_again=self.run_again,
            commonest_error=untrusted.line(self.commonest_error, ERROR_CHARS),
            oldest_pending_seconds=self.oldest_pending_seconds,
            upcoming=self.upcoming or 0,
            workers=None if self.workers is None else by_name(self.workers, summed=summed),
            self_limited=self.self_limited,
            market_pending=min(self.market_pending or 0, self.pending),
            sales=sales_report.sales(self.sales),
        )


def checked(figures: Mapping[str, object], queue: str, *, summed: bool = False) -> Demand:
    """`queue` names it in an error."""
    try:
        return QueueReport.model_validate(figures).demand(summed=summed)
    except ValidationError as error:
        raise DemandError(f"{queue} gave a bad answer. {untrusted.first_problem(error)}") from None


def worker_of(process: str) -> str:
    """The worker that a process belongs to: the FLEET_WORKER_NAME in its name, or else its host, or else itself."""
    launch = LAUNCH_NAME.search(process)
    if launch:
        return launch[0]
    return untrusted.name(GPU_SUFFIX.sub("", process.rpartition("@")[2] or process), MAX_NAME_CHARS) or "unnamed"


def by_name(reports: Iterable[WorkerReport], *, summed: bool = False) -> tuple[QueueWorker, ...]:
    """Several processes on one instance share its name, and count as one worker."""
    groups: dict[str, list[WorkerReport]] = {}
    for report in reports:
        groups.setdefault(report.name, []).append(report)
    return tuple(_merged(name, group, summed) for name, group in groups.items())


def _merged(name: str, group: list[WorkerReport], summed: bool) -> QueueWorker:
    cordons = [report.cordoned for report in group]
    return QueueWorker(
        name=name,
        running=total([report.running for report in group]),
        completed=total([report.completed for report in group]),
        failed=total([report.failed for report in group]),
        summed=summed,
        cordoned=None if None in cordons else all(cordons),
    )
