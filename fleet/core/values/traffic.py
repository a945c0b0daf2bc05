"""What vast.ai's charges have shown: of one worker, and of the traffic that a job causes."""

from dataclasses import dataclass
from datetime import datetime

from fleet.core.values.market import Price

PRIOR_JOBS = 1.0  # that moved nothing
KEPT_SHARE = 0.95  # of the evidence, whenever more comes in


@dataclass(frozen=True, slots=True, kw_only=True)
class Billed:
    """A worker's charges at the last comparison. It is stored as JSON."""

    at: datetime
    download_usd: float = 0.0
    upload_usd: float = 0.0
    jobs: int = 0  # that it had finished by then
    excess_usd: float = 0.0  # beyond our count and not for traffic, which the limits have been told of
    earlier_usd: float = 0.0  # from before it was adopted, like the next
    earlier_traffic_usd: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Flow:
    """Traffic in one direction, and the jobs that caused it."""

    gb: float = 0.0
    jobs: float = 0.0

    @property
    def gb_per_job(self) -> float:
        return self.gb / (self.jobs + PRIOR_JOBS)

    def after(self, news: "Flow") -> "Flow":
        if not news.jobs and not news.gb:
            return self
        return Flow(gb=self.gb * KEPT_SHARE + news.gb, jobs=self.jobs * KEPT_SHARE + news.jobs)


@dataclass(frozen=True, slots=True, kw_only=True)
class JobTraffic:
    """It is stored as JSON, so every field has a default."""

    version: str = ""  # of the worker that it was measured on
    down: Flow = Flow()
    up: Flow = Flow()

    def usd_per_job(self, price: Price) -> float:
        return self.down.gb_per_job * price.download_per_gb + self.up.gb_per_job * price.upload_per_gb
