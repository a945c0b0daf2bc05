"""What a person asks a backtest to replay, by the command or on its page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleet.backtest import study
from fleet.backtest.traces import CsvOptions, Trace, history, read_csv
from fleet.backtest.traces.trace import from_shape
from fleet.controls import policy
from fleet.errors import FleetError
from fleet.models import Policy, Rule

DAYS = 14
SHAPE_JOBS_PER_HOUR = 300
DAY_FIRST = {"day-first": True, "month-first": False}


@dataclass(frozen=True, kw_only=True)
class Request:
    """With no file and no history, the demand is a built-in shape."""

    csv: Path | None = None
    reading: CsvOptions = field(default_factory=CsvOptions)
    samples: bool = False
    curio: bool = False
    shape: str | None = None
    days: float = DAYS
    jobs_per_hour: float | None = None
    changes: Mapping[str, str] = field(default_factory=dict)  # to Policy, for the replay only
    no_rules: bool = False
    conditions: Mapping[str, Any] = field(default_factory=dict)  # further fields of `study.Setup`

    def setup(self) -> study.Setup:
        """In the current pool. Raises FleetError."""
        tried = self.tried_policy()
        trace = self._trace()
        if self.jobs_per_hour:
            trace = trace.scaled(self.jobs_per_hour)
        lasting = Rule.objects.filter(status=Rule.Status.ACTIVE, ends_at=None).order_by("id")
        setup = study.Setup(
            trace=trace,
            policy=tried.values,
            rules={} if self.no_rules else {str(rule): rule.confirmed_terms() for rule in lasting},
            changes={name: policy.shown(name, getattr(tried, name)) for name in self.changes},
            weighs_bids=True,
            **self.conditions,
        )
        setup.check()
        return setup

    def tried_policy(self) -> Policy:
        if "mode" in self.changes:
            raise FleetError("A backtest always acts as in mode auto. Leave mode out of --set.")
        tried = Policy.current()
        policy.assign(tried, self.changes)
        return tried

    def _trace(self) -> Trace:
        if self.csv:
            return read_csv(self.csv, self.reading).first(self.days)
        if self.reading != CsvOptions():
            raise FleetError("--dates, --values and the like say how to read a CSV file, and none was named.")
        if self.samples:
            return history.from_samples(self.days)
        if self.curio:
            return history.from_curio(self.days)
        return from_shape(self.shape or "daily", self.jobs_per_hour or SHAPE_JOBS_PER_HOUR, self.days)
