"""Operations on one instance, offer or machine."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from pydantic import Field

from fleet import clock, store
from fleet.account import adoption, offers
from fleet.controls import operations
from fleet.core.guard.checks import APPLIES_TO
from fleet.core.values.market import Quote
from fleet.core.values.steps import StepKind
from fleet.core.values.timeouts import STOPPED_MINUTES
from fleet.core.values.words import dollars, plural
from fleet.core.values.worker import Phase
from fleet.errors import FleetError, NotFound
from fleet.ledger import changes
from fleet.ledger.actors import Actor
from fleet.ledger.proposals import PRICE_TOLERANCE
from fleet.models import Change, Instance, Machine, Policy
from fleet.operations.base import Id, Operation, Outcome, outcome_of
from fleet.store import costs


class Rent(Operation):
    """Rents one offer, within the limits."""

    name = "rent"
    for_one_pool = True
    button = "Rent"
    inverse_role = "operator"

    offer_id: Id
    bid: bool = Field(default=False, description="Bid for it. The planner must rank it as a bid.")

    def title(self) -> str:
        verb = "Bid for" if self._quote().price.is_bid else "Rent"
        return f"{verb} offer {self.offer_id}"

    def describe(self) -> str:
        quote = self._quote()
        download = Policy.current().download_gb * quote.price.download_per_gb
        sentences = [
            f"It has {quote.host.num_gpus} \N{MULTIPLICATION SIGN} {quote.host.gpu_name}, in {quote.host.location}.",
            f"It bills {dollars(quote.price.per_hour, 3)} an hour until it is released,",
            f"and about {dollars(download)} for its download.",
        ]
        if quote.price.is_bid:
            sentences.append("Another renter can evict it without notice, which interrupts the job in hand.")
        sentences.append("Policy's limits apply. In auto mode the planner releases it if the work doesn't need it.")
        return " ".join(sentences)

    def basis(self) -> dict[str, str]:
        return {"price": str(self._quote().price.per_hour)}

    def why_stale(self, shown: Mapping[str, str]) -> str:
        price = self._quote().price.per_hour
        if "price" in shown and price > float(shown["price"]) * PRICE_TOLERANCE:
            return f"Offer {self.offer_id} has gone up to {dollars(price, 3)}/h."
        return ""

    def run(self, actor: Actor) -> Outcome:
        return outcome_of(operations.rent(self._quote().id, actor, actor.reason, may_bid=self.bid))

    @classmethod
    def inverse(cls, change: Change) -> Operation:
        return Release(instance=change.details["label"])

    def is_open_to_model(self) -> bool:
        return True

    def _quote(self) -> Quote:
        quote = offers.cached(self.offer_id, may_bid=self.bid)
        if self.bid and not quote.price.is_bid:
            raise FleetError(
                f"Offer {self.offer_id} isn't worth a bid now, or bids are off. It can be rented on demand."
            )
        return quote


class OnInstance(Operation):
    instance: str = Field(max_length=200, description="vast.ai's id, or the label of a launch that has none yet.")

    def title(self) -> str:
        return f"{self.button} {str(self.row).lower()}"

    def acts_in(self) -> str:
        return self.row.pool or self.pool

    @property
    def row(self) -> Instance:
        typed = self.instance.strip().removeprefix("#")
        if typed.isdecimal() and len(typed) < 19:
            return operations.find_instance(int(typed))
        found = Instance.objects.filter(label=typed).first()
        if found is None:
            raise NotFound(f"There is no instance {typed}.")
        return found


class TakesStep(OnInstance):
    """The guard judges these, so each means the same whoever asks."""

    consequence: ClassVar[str]
    opposite: ClassVar[str] = ""

    @classmethod
    def phases(cls) -> Collection[Phase]:
        return APPLIES_TO[StepKind(cls.name)]

    @classmethod
    def is_offered_for(cls, instance: Instance) -> bool:
        """Whether the instance's page has its button."""
        return instance.phase in cls.phases()

    def describe(self) -> str:
        row = self.row
        if row.owner == Instance.Owner.FOREIGN:
            raise FleetError(f"{row} was neither rented nor adopted by this installation.")
        if row.phase not in self.phases():
            raise FleetError(f"{row} is {row.phase}, so there is nothing to {self.name}.")
        return f"{described(row)}. {self.consequence.format(policy=Policy.current())}"

    def run(self, actor: Actor) -> Outcome:
        return outcome_of(operations.act_on(self.row, StepKind(self.name), actor, actor.reason))

    @classmethod
    def inverse(cls, change: Change) -> Operation | None:
        opposite = next((step for step in STEPS if step.name == cls.opposite), None)
        if opposite:
            return opposite(instance=change.details["label"])
        return None


class Resume(TakesStep):
    """Takes back the release of an instance that is still draining."""

    name = "resume"
    button = "Resume"
    opposite = "release"
    inverse_role = "operator"
    consequence = "It takes work again, and goes on billing, within Policy's limits."

    @classmethod
    def is_offered_for(cls, instance: Instance) -> bool:
        return instance.phase == Phase.DRAINING and instance.worker.resumable

    def is_open_to_model(self) -> bool:
        return True


class Start(TakesStep):
    """Starts an instance that a person has stopped."""

    name = "start"
    button = "Start"
    opposite = "stop"
    inverse_role = "operator"
    consequence = "It bills in full again, and has to warm up. That fails if somebody else has rented its GPU."


class Restart(TakesStep):
    """Restarts an instance's container. It keeps its GPU and its disk."""

    name = "restart"
    button = "Restart"
    danger = True
    consequence = "The jobs in hand are interrupted. It keeps its GPU and disk, goes on billing, and warms up again."


class Stop(TakesStep):
    """Stops an instance, and keeps its disk."""

    name = "stop"
    button = "Stop"
    danger = True
    opposite = "start"
    inverse_role = "operator"
    consequence = (
        "The jobs in hand are interrupted. Its disk goes on billing, and somebody else may rent its GPU, so it may "
        f"never start again. Except in observe mode, it is destroyed after {STOPPED_MINUTES // 60} hours."
    )


class Release(TakesStep):
    """Lets an instance finish its jobs, and then destroys it."""

    name = "release"
    button = "Release"
    danger = True
    opposite = "resume"
    inverse_role = "operator"
    consequence = (
        "It gets no new work, has up to {policy.max_drain_minutes} minutes for the jobs in hand, and is then "
        "destroyed with its disk. If the work needs it, the planner rents another."
    )

    def is_open_to_model(self) -> bool:
        return True


class Destroy(TakesStep):
    """Destroys an instance at once, with no drain."""

    name = "destroy"
    button = "Destroy"
    danger = True
    consequence = "Its disk is deleted at once, and the jobs in hand are interrupted."

    @classmethod
    def is_offered_for(cls, instance: Instance) -> bool:
        return instance.phase == Phase.DRAINING  # a release comes first, because it loses no work


STEPS = (Resume, Start, Restart, Stop, Release, Destroy)


class Adopt(OnInstance):
    """Takes over an instance that was rented by hand, or changes an adopted one's name in the queue."""

    name = "adopt"
    for_one_pool = True
    button = "Adopt"

    worker: str = Field(
        default="", title="Worker name", description="Its name in the queue. Empty takes the likely one."
    )

    @classmethod
    def form_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().form_defaults(given) | {"worker": ""}

    def describe(self) -> str:
        row = self.row
        adoption.check_adoptable(row)
        worker = self.worker.strip() or row.name or adoption.suggested_name(row, store.load())
        if worker:
            likely = f"Its name in the queue is taken to be {worker}."
        else:
            likely = "No name in the queue is known for it."
        free = ", ".join(adoption.free_names(store.load())[:10])
        if free and not worker:
            likely += f" These workers have no instance: {free}."
        return (
            f"{described(row)}. It will count against the limits, and be released and destroyed like any other. "
            f"{likely} If no worker has its name, you get an alert, and only a person can release it."
        )

    def run(self, actor: Actor) -> Outcome:
        with store.locked():
            row = adoption.adopt(self.row, self.worker)
            text = f"{row} is adopted but matches no worker, so only a person can release it. Give its worker's name."
            if row.name:
                text = f"{row} is adopted as the worker {row.name}."
            changes.record(actor, self.name, f"instance {row.label}", text)
        return Outcome(text, row=row)


class Ban(Operation):
    """Keeps a machine from being rented again."""

    name = "ban"
    button = "Ban"
    danger = True
    inverse_role = "operator"

    machine_id: Id

    def title(self) -> str:
        return f"Ban machine {self.machine_id}"

    def describe(self) -> str:
        self._check_is_a_machine()
        return (
            f"Machine {self.machine_id} isn't rented again until somebody lifts the ban. Instances on it go on running."
        )

    def run(self, actor: Actor) -> Outcome:
        self._check_is_a_machine()
        machine = operations.ban(self.machine_id, actor, actor.reason)
        return Outcome(f"{machine} is banned.", row=machine)

    @classmethod
    def inverse(cls, change: Change) -> Operation | None:
        if change.details.get("was_banned"):
            return None  # lifting it would also lift the ban from before
        return Unban(machine_id=change.details["machine_id"])

    def _check_is_a_machine(self) -> None:
        if Instance.objects.filter(machine_id=self.machine_id).exists():
            return
        instance = Instance.objects.filter(instance_id=self.machine_id).first()
        if instance:
            raise FleetError(
                f"{self.machine_id} is the id of an instance. Did you mean its machine, {instance.machine_id}?"
            )


class Unban(Operation):
    """Lifts the ban on a machine."""

    name = "unban"
    button = "Lift the ban"
    inverse_role = "operator"

    machine_id: Id

    def title(self) -> str:
        return f"Lift the ban on machine {self.machine_id}"

    def describe(self) -> str:
        reason = self._banned().ban_reason
        return f"The planner may rent it again, though its failures still count against it. The ban says: {reason}"

    def run(self, actor: Actor) -> Outcome:
        machine = operations.lift_ban(self._banned().id, actor)
        return Outcome(f"{machine} may be rented again.", row=machine)

    @classmethod
    def inverse(cls, change: Change) -> Operation | None:
        if change.details.get("had_end"):
            return None  # a person's ban is for good, which this one wasn't
        return Ban(machine_id=change.details["machine_id"])

    def _banned(self) -> Machine:
        machine = Machine.objects.banned(clock.now()).filter(id=self.machine_id).first()
        if machine is None:
            raise FleetError(f"Machine {self.machine_id} isn't banned.")
        return machine


def described(instance: Instance) -> str:
    parts = []
    if instance.gpu_name:
        parts.append(f"{instance.num_gpus} \N{MULTIPLICATION SIGN} {instance.gpu_name}")
    parts += [f"{dollars(costs.hourly_usd(instance), 3)}/h", instance.phase]
    if costs.is_stopped(instance):
        parts.append(f"{dollars(instance.price.per_hour, 3)}/h when it runs")
    if instance.is_bid:
        parts.append("a bid")
    if instance.running:
        parts.append(f"{plural(instance.running, 'job')} in hand")
    if instance.owner != Instance.Owner.OURS and instance.vast_label:
        parts.append(f"labelled {instance.vast_label}")
    return f"{instance}: {', '.join(parts)}"
