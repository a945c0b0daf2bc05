"""What an operation declares, how its arguments are read, and the one way in which it is carried out."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, ConfigDict, Field, ValidationError
from pydantic.json_schema import SkipJsonSchema

from fleet import pools
from fleet.controls.validation import InvalidValues
from fleet.errors import Forbidden, NotFound, Refused, Unconfirmed
from fleet.ledger.actions import MAX_REASON_CHARS
from fleet.ledger.actors import Actor, new_request_id
from fleet.models import Action, Change, Pool
from fleet.text import redaction
from fleet.text.values import Typed, did_you_mean

Id = Annotated[int, Field(ge=0, lt=2**63)]  # the most that a database column holds

# These read or change the state of a pool, so each runs in the operation's own.
IN_ITS_POOL = ("title", "describe", "describe_to", "run", "questions", "basis", "why_stale", "shown")

DECLARED: dict[str, type["Operation"]] = {}


@dataclass(frozen=True)
class Outcome:
    """What happened, in sentences. `warning` says what is still under way, or what the person should know."""

    text: str
    warning: str = ""
    row: Any = None  # what it made or changed
    actions: Sequence[Action] = ()
    refs: Mapping[str, list[int]] = field(default_factory=dict)  # what a message about it shows or links to

    def __str__(self) -> str:
        return f"{self.text} {self.warning}".strip()


def _pool_meant(typed: str) -> str:
    """One that is made while a pool is chosen stays with that pool, on a card and after it."""
    if not typed:
        return pools.chosen()
    try:
        return Pool.named(typed)
    except NotFound as error:
        raise ValueError(str(error).removesuffix(".")) from None


def _in_its_pool(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def in_its_pool(operation: "Operation", *arguments: Any) -> Any:
        with pools.use(operation.acts_in()):
            return method(operation, *arguments)

    return in_its_pool


class Operation(Typed):
    """A subclass with a `name` declares an operation. Its fields are the arguments, and its docstring is its help."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    name: ClassVar[str] = ""
    role: ClassVar[str] = "operator"
    button: ClassVar[str]
    danger: ClassVar[bool] = False  # it loses work or money that can't be had back
    inverse_role: ClassVar[str] = ""  # the role that its inverse needs; empty if it has none
    can_be_proposed: ClassVar[bool] = True
    for_one_pool: ClassVar[bool] = False

    reason: str = Field(
        default="", max_length=MAX_REASON_CHARS, title="Reason", description="It goes into the log of changes."
    )

    pool: SkipJsonSchema[Annotated[str, AfterValidator(_pool_meant)]] = Field(default="", validate_default=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "name" in vars(cls):
            DECLARED[cls.name] = cls
        for name in vars(cls).keys() & IN_ITS_POOL:
            setattr(cls, name, _in_its_pool(vars(cls)[name]))

    @classmethod
    def help(cls) -> str:
        return " ".join(inspect.cleandoc(cls.__doc__ or "").split())

    @classmethod
    def argument_names(cls) -> list[str]:
        """Without those that every operation takes."""
        fields = cls.model_fields
        return [name for name in fields if name not in ("reason", "pool") or fields[name].is_required()]

    @classmethod
    def json_schema(cls) -> dict[str, Any]:
        """Of its arguments, with no references, which would dangle inside another document."""
        schema = cls.model_json_schema()
        definitions = schema.pop("$defs", {})
        for argument in schema["properties"].values():
            argument.update(definitions.get(argument.pop("$ref", "").removeprefix("#/$defs/"), {}))
        return schema

    @classmethod
    def heading(cls) -> str:
        """For when no single subject is known."""
        return cls.name.replace("_", " ").capitalize().replace("wake up", "wake-up")

    @classmethod
    def form_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that its page asks for, beyond those given, each with the value that its box starts with."""
        return {name: "" for name in cls.argument_names() if cls.model_fields[name].is_required()}

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"reason"}, exclude_defaults=True)

    def acts_in(self) -> str:
        """The name of the pool. Empty means `default` wherever one is needed, and otherwise the account."""
        return self.pool

    def needed_role(self) -> str:
        """Higher than `role` where this one does another that needs more."""
        return self.role

    def does_later(self) -> list["Operation"]:
        return []

    def is_for_one_pool(self) -> bool:
        return self.for_one_pool

    def full_title(self) -> str:
        """It names the pool, where there could be doubt."""
        if not self.is_for_one_pool():
            return self.title()
        with pools.use(self.acts_in()):
            return Pool.naming(self.title())

    def title(self) -> str:
        """A heading that names its subject, like "Ban machine 7"."""
        return self.heading()

    def describe(self) -> str:
        """What it would do now. It changes nothing, and raises FleetError if it can't be done."""
        raise NotImplementedError

    def describe_to(self, actor: Actor) -> str:
        """For an operation whose effect depends on who asks."""
        return self.describe()

    def run(self, actor: Actor) -> Outcome:
        """Does it, and records it in the log of changes. Raises FleetError."""
        raise NotImplementedError

    @classmethod
    def inverse(cls, change: Change) -> "Operation | None":
        """What takes back a change that this operation made."""
        return None

    def questions(self) -> list[str]:
        """What a person must confirm first, because it may be a slip."""
        return []

    def basis(self) -> dict[str, str]:
        """The state that `describe` showed. A click does nothing once that has changed."""
        return {}

    def why_stale(self, shown: Mapping[str, str]) -> str:
        for name, value in self.basis().items():
            if shown.get(name, value) != value:
                return f"Somebody has changed {name} to {value or 'empty'} meanwhile."
        return ""

    def is_open_to_model(self) -> bool:
        """Whether a model may ask for it without a card. The guard and the mode still apply."""
        return False


def find(name: str) -> type[Operation]:
    name = normal_name(name)
    if name not in DECLARED:
        raise NotFound(f"There is no operation {name[:60]!r}. {_suggestion(name, list(DECLARED))}")
    return DECLARED[name]


def normal_name(typed: str) -> str:
    return "_".join(typed.casefold().replace("-", " ").split())


def read(name: str, arguments: Mapping[str, Any]) -> Operation:
    """From values or their text. Raises NotFound or InvalidValues, in the same words for every interface."""
    kind = find(name)
    try:
        return kind.model_validate({normal_name(key): value for key, value in arguments.items()})
    except ValidationError as error:
        raise InvalidValues({str(each["loc"][0]): _problem(kind, each) for each in error.errors()}) from None


def perform(operation: Operation, actor: Actor, *, confirmed: bool = False) -> Outcome:
    """Raises FleetError unless it was done, or is under way."""
    if actor.is_person:
        actor.require(operation.role)
        actor.require(operation.needed_role())
    elif not operation.is_open_to_model():
        raise Forbidden(f"Only a person can {operation.name}. A model can propose it.")
    if not confirmed:
        _check_no_questions(operation)
    reason = operation.reason.strip()
    request_id = actor.request_id or new_request_id()
    outcome = operation.run(replace(actor, reason=reason or actor.reason, request_id=request_id))
    return replace(outcome, warning=f"{outcome.warning} {redaction.notice(reason)}".strip())


def outcome_of(action: Action) -> Outcome:
    """Raises Refused, so that no caller can take a step that came to nothing for a success."""
    if action.status in Action.CAME_TO_NOTHING:
        raise Refused(action.summary, action)
    return Outcome(action.summary, row=action, actions=[action])


def _check_no_questions(operation: Operation) -> None:
    questions = operation.questions()
    if questions:
        raise Unconfirmed(" ".join(questions))


def _problem(kind: type[Operation], problem: Any) -> str:
    if problem["type"] == "missing":
        return f"{kind.name} needs it."
    if problem["type"] == "extra_forbidden":
        return f"{kind.name} has no such argument. {_suggestion(str(problem['loc'][0]), list(kind.model_fields))}"
    return f"{problem['msg'].removeprefix('Value error, ')}."


def _suggestion(typed: str, known: list[str]) -> str:
    return did_you_mean(typed, known) or f"Choose from {', '.join(known)}."
