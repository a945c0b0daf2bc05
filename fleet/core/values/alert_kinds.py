"""What an operator can be told about."""

from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"


class AlertKind(StrEnum):
    WORK_LATE = "work_late"
    JOBS_FAILING = "jobs_failing"
    JOBS_LOST = "jobs_lost"
    LONG_DRAIN = "long_drain"
    BUDGET_REACHED = "budget_reached"
    CREDIT_LOW = "credit_low"
    LAUNCHES_FAILING = "launches_failing"
    WORKER_SETTINGS = "worker_settings"
    LAUNCHES_IN_DOUBT = "launches_in_doubt"
    WORKER_SICK = "worker_sick"
    WORKER_UNMATCHED = "worker_unmatched"
    INSTANCE_STOPPED = "instance_stopped"
    PRICE_ROSE = "price_rose"
    ROLLOUT_HALTED = "rollout_halted"
    VAST_UNREACHABLE = "vast_unreachable"
    DEMAND_UNREACHABLE = "demand_unreachable"
    MODEL_UNREACHABLE = "model_unreachable"
    DESTROY_FAILING = "destroy_failing"
    SEARCH_QUOTA = "search_quota"
    CHARGES_DIFFER = "charges_differ"
    INSTANCE_FOUND = "instance_found"
    TRIAL_ENDED = "trial_ended"
    APPROVAL_WAITING = "approval_waiting"
    AGENT_NOT_RUNNING = "agent_not_running"
    HOLD_OVERRULED = "hold_overruled"
    NOT_TAKEN_BACK = "not_taken_back"
    WENT_BACK = "went_back"
    TOKEN_LIMIT = "token_limit"
    FROM_MODEL = "from_model"
    PART_FAILING = "part_failing"
    CLOCK_WRONG = "clock_wrong"
    STORAGE_FAILING = "storage_failing"
    ODD_READING = "odd_reading"
    PLAN_BLOCKED = "plan_blocked"
    FLEET_DRAINED = "fleet_drained"
    CLUSTER_AT_RISK = "cluster_at_risk"
    WAKE_UP = "wake_up"
    DIGEST = "digest"
    TIMER_FAILING = "timer_failing"
    WORKERS_ENDED = "workers_ended"
    WORKERS_IDLE = "workers_idle"
    WORKERS_PER_GPU = "workers_per_gpu"
    EARLIER_WORKERS = "earlier_workers"


@dataclass(frozen=True, slots=True, kw_only=True)
class Concern:
    """A condition that holds now. Its alert stays open for as long as it does."""

    kind: AlertKind
    text: str
    severity: Severity = Severity.WARNING
    subject: str = ""  # tells apart alerts of one kind: a worker's label, say
    pool: str = ""  # empty for the account
    hosts_words: str = ""  # for people only: a stranger wrote them, so no model that can act may read them
