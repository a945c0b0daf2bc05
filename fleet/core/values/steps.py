"""The one form in which planner, model, watch and people ask for a change to the fleet."""

from dataclasses import dataclass
from enum import StrEnum

from fleet.core.values.market import Quote
from fleet.core.values.worker import Purpose


class StepKind(StrEnum):
    LAUNCH = "launch"
    RELEASE = "release"  # starts the drain; the watch destroys the instance when it ends
    RESUME = "resume"
    DESTROY = "destroy"
    STOP = "stop"
    START = "start"
    RESTART = "restart"  # of its container, which keeps its GPU


class ActorKind(StrEnum):
    PLANNER = "planner"  # also a plan that the model accepted
    MODEL = "model"
    WATCH = "watch"
    PERSON = "person"


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    kind: StepKind
    reason: str
    quote: Quote | None = None  # for a launch
    label: str = ""  # the worker, for every other kind
    purpose: Purpose = Purpose.WORK
    rule_id: int | None = None  # the rule that it was planned for
    pool: str = ""  # empty for that of the snapshot that it is judged against
    successor_of: str = ""  # for a launch, the label of the worker that it takes over from

    @property
    def key(self) -> tuple[StepKind, str, str]:
        """Steps with one key are alike. A launch has no label, so all launches of one pool are."""
        return self.kind, self.label, self.pool

    @property
    def replaces(self) -> bool:
        """It releases a worker for which a successor is rented."""
        return self.kind is StepKind.RELEASE and self.purpose is Purpose.REPLACEMENT


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    steps: tuple[Step, ...]
    reason: str  # a sentence with numbers, also when there is nothing to do
    blocked: str = ""  # what keeps out a launch that is wanted, where only a person can change that
    limited_by: str = ""  # the field of Policy or the rule that kept out a launch


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a worker may not be added."""

    sentence: str
    limit: str = ""  # the field of Policy or the rule behind it, if there is one


class Disposition(StrEnum):
    REFUSE = "refuse"
    OBSERVE = "observe"
    PROPOSE = "propose"
    SEND = "send"


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    disposition: Disposition
    step: Step  # as admitted: the guard marks a launch past the plan as extra
    refusal: str = ""  # names the limit and the room left
