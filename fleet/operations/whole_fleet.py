"""Operations on the whole fleet: its mode, the emergency stop, a trial and rollouts."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from fleet import clock, store
from fleet.controls import operations, policy
from fleet.core.values.policy import Mode
from fleet.core.values.words import dollars, launches_in, plural
from fleet.errors import FleetError, Refused
from fleet.ledger import billing
from fleet.ledger.actors import Actor
from fleet.models import Action, Change, FleetState, Instance, Policy, Pool
from fleet.operations.base import Operation, Outcome, normal_name, outcome_of
from fleet.operations.instances import Release
from fleet.reports import freshness, mode_effect

PAUSED = "Instances go on working and billing, and the limits are still enforced."
MODES = {
    Mode.OBSERVE: (
        "Launches and releases are only recorded. Deadlines and limits raise alerts but are not enforced, so "
        "instances go on billing until a person releases them."
    ),
    Mode.APPROVE: "Each launch and release waits up to 30 minutes for a click. Deadlines and limits are enforced.",
    Mode.AUTO: "Workers are rented and released without asking, for up to ${hour:,.2f} an hour and ${day:,.2f} a day.",
    Mode.PAUSED: f"Nothing is rented or released for the work until an admin resumes the fleet. {PAUSED}",
}


def _in_lower_case(typed: Any) -> Any:
    if isinstance(typed, str):
        return normal_name(typed)
    return typed


def _no_pool(typed: str) -> str:
    """Whoever names one pool doesn't mean to drain all of them, or to let all of them spend."""
    if typed and Pool.several():
        raise ValueError("This acts on all pools, so name none. To hold back one pool, add a cap rule for it")
    return ""


class ChangesMode(Operation):
    inverse_role = "admin"

    pool: SkipJsonSchema[Annotated[str, AfterValidator(_no_pool)]] = ""

    def basis(self) -> dict[str, str]:
        return {"the mode": Policy.current().mode}

    @classmethod
    def inverse(cls, change: Change) -> Operation | None:
        before = change.details.get("before")
        if before is None:
            return None
        if before == {"mode": Mode.PAUSED}:
            return Pause()
        return SetMode(**{"mode": Policy.current().mode, **before})


class Pause(ChangesMode):
    """Stops renting and releasing for the work. Only an admin can resume."""

    name = "pause"
    button = "Pause"

    def describe(self) -> str:
        return MODES[Mode.PAUSED]

    def basis(self) -> dict[str, str]:
        return {}  # pausing is right whatever the mode has become

    def run(self, actor: Actor) -> Outcome:
        policy.change({"mode": Mode.PAUSED}, actor)
        return Outcome(f"Paused. {PAUSED}")


class SetMode(ChangesMode):
    """Chooses observe, approve, auto or paused."""

    name = "set_mode"
    role = "admin"
    button = "Switch"

    mode: Annotated[Mode, BeforeValidator(_in_lower_case)]
    max_usd_per_day: str = Field(
        default="", title="Limit per day ($)", description="Needed the first time that a live account goes to auto."
    )

    @classmethod
    def form_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        if given.get("mode") == Mode.AUTO and not policy.daily_limit_is_chosen():
            return {"max_usd_per_day": ""}
        return super().form_defaults(given)

    def title(self) -> str:
        return f"Switch to {self.mode}"

    def describe(self) -> str:
        limits = Policy.current()
        if self.max_usd_per_day:
            policy.assign(limits, self._values())
        text = MODES[self.mode].format(hour=limits.max_usd_per_hour, day=limits.max_usd_per_day)
        if self.mode in (Mode.AUTO, Mode.APPROVE) and limits.mode in (Mode.OBSERVE, Mode.PAUSED):
            return f"{text} {mode_effect.in_auto(store.load_all(with_offers=False))}".strip()
        return text

    def questions(self) -> list[str]:
        if not self.max_usd_per_day:
            return []
        return list(policy.doubts(self._values()).values())

    def run(self, actor: Actor) -> Outcome:
        policy.change(self._values(), actor, logged_as=self.name)
        return Outcome(f"The mode is {self.mode}.")

    def _values(self) -> dict[str, str]:
        if self.max_usd_per_day:
            return {"mode": self.mode, "max_usd_per_day": self.max_usd_per_day}
        return {"mode": self.mode}


class ResumeFleet(ChangesMode):
    """Ends a pause, and goes back to the mode from before it."""

    name = "resume_fleet"
    role = "admin"
    button = "Resume"
    inverse_role = "operator"

    def title(self) -> str:
        return f"Resume in {self._switch().mode}"

    def describe(self) -> str:
        return self._switch().describe()

    def run(self, actor: Actor) -> Outcome:
        with store.locked():
            mode = self._switch().mode
            policy.change({"mode": mode}, actor, logged_as=self.name)
        return Outcome(f"The mode is {mode}.")

    def _switch(self) -> SetMode:
        mode = Policy.current().mode
        if mode != Mode.PAUSED:
            raise FleetError(f"The fleet isn't paused. Its mode is {mode}.")
        return SetMode(mode=policy.mode_before_pause())


class DrainAll(Pause):
    """Pauses, and releases every instance of ours. Each finishes its jobs, and is then destroyed."""

    name = "drain_all"
    button = "Drain everything and pause"
    danger = True

    def title(self) -> str:
        return self.button

    def describe(self) -> str:
        minutes = Policy.longest_drain() // timedelta(minutes=1)
        return (
            f"Every instance of ours ({Instance.objects.live().managed().count()} now) gets no new work, has up to "
            f"{plural(minutes, 'minute')} for the jobs in hand, and is then destroyed. Nothing is "
            "rented until an admin resumes the fleet, so work will be late."
        )

    def run(self, actor: Actor) -> Outcome:
        return _ended(operations.drain_all(actor))


def _ended(released: list[Action]) -> Outcome:
    snapshot = store.load_account()
    paused = f"Paused at {clock.now():%H:%M} UTC."
    sentences = [billing.still_billing(snapshot), *billing.left_earlier(released)]
    refusals = billing.summaries(action for action in released if action.status == Action.Status.REFUSED)
    if refusals:
        raise Refused(" ".join([paused, *refusals, *sentences]))
    if not snapshot.workers and snapshot.fleet_is_known(clock.now()):
        return Outcome(" ".join([paused, *sentences]), actions=released)
    if snapshot.workers and freshness.of(FleetState.current()).watch.stale:
        sentences.append("The watch isn't running, so nothing is destroyed until you run `drain_all` or `serve`.")
    return Outcome(paused, warning=" ".join(sentences), actions=released)


class DestroyAll(Pause):
    """Pauses, and destroys every instance of ours at once. The jobs in hand are interrupted."""

    name = "destroy_all"
    button = "Destroy everything and pause"
    danger = True
    inverse_role = ""

    def title(self) -> str:
        return self.button

    def describe(self) -> str:
        return (
            f"Every instance of ours ({Instance.objects.live().managed().count()} now) is destroyed at once with its "
            "disk, and the jobs in hand are interrupted. Nothing is rented until an admin resumes the fleet."
        )

    def run(self, actor: Actor) -> Outcome:
        return _ended(operations.destroy_all(actor))


class TryOneWorker(Operation):
    """Rents the best offer in any mode, to see whether the worker's settings work."""

    name = "try_one_worker"
    for_one_pool = True
    button = "Rent one"
    inverse_role = "operator"

    def describe(self) -> str:
        return (
            f"The best offer is rented in any mode, for at most {dollars(Policy.current().max_offer_usd_per_hour)} an "
            "hour. An alert says when it finishes a job or fails. In observe and paused modes it is then released."
        )

    def run(self, actor: Actor) -> Outcome:
        return outcome_of(operations.try_one_worker(actor))

    @classmethod
    def inverse(cls, change: Change) -> Operation:
        return Release(instance=change.details["label"])


class StartRollout(Operation):
    """Replaces the workers that run an older image or older settings, one at a time."""

    name = "start_rollout"
    for_one_pool = True
    button = "Start"
    inverse_role = "operator"

    def title(self) -> str:
        return "Start a rollout"

    def describe(self) -> str:
        return (
            "One new worker is rented with the current image and settings. Once it works, the old ones are replaced "
            "one at a time, as the limits and the mode allow. The rollout halts if a new worker fails. "
            "If the limits have no room for the new one, one old worker is released first, but never the last one."
        )

    def run(self, actor: Actor) -> Outcome:
        started = f"The rollout has started. Workers to replace: {operations.start_rollout(actor)}."
        return Outcome(started, launches_in(Mode(Policy.current().mode)))

    @classmethod
    def inverse(cls, change: Change) -> Operation:
        return CancelRollout()


class CancelRollout(Operation):
    """Stops replacing old workers."""

    name = "cancel_rollout"
    for_one_pool = True
    button = "Cancel the rollout"
    inverse_role = "operator"

    def describe(self) -> str:
        self._halted_by()
        return "No more workers are replaced. Those of both versions go on, and new ones get the current settings."

    def run(self, actor: Actor) -> Outcome:
        halted_by = self._halted_by()
        operations.cancel_rollout(actor)
        if not halted_by:
            return Outcome("The rollout is cancelled. Workers of both versions go on.")
        advice = "Correct them in Policy, or go back to the last ones that worked."
        warning = f"The next launch will still use the settings that failed. {halted_by} {advice}"
        return Outcome("The rollout is cancelled.", warning)

    @classmethod
    def inverse(cls, change: Change) -> Operation:
        return StartRollout()

    def _halted_by(self) -> str:
        rollout = store.load().rollout
        if rollout is None:
            raise FleetError("No rollout is under way.")
        return rollout.halted


class GoBack(Operation):
    """Puts the worker's last settings that worked back into Policy, and ends any rollout."""

    name = "go_back"
    for_one_pool = True
    role = "admin"
    button = "Go back"

    def title(self) -> str:
        return "Go back to the last settings that worked"

    def describe(self) -> str:
        current = Policy.current()
        proven = operations.proven_settings()
        fields = [
            f"{name}: {policy.shown(name, value) or 'empty'}"
            for name, value in proven.items()
            if value != getattr(current, name)
        ]
        return f"Any rollout ends, running workers stay as they are, and Policy goes back to {'; '.join(fields)}."

    def run(self, actor: Actor) -> Outcome:
        operations.go_back(actor)
        return Outcome("Policy is back on the last settings that worked, and new launches use them.")
