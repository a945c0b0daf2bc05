"""Who asks for a change."""

import time
from dataclasses import dataclass

from fleet import roles
from fleet.core.values.steps import ActorKind
from fleet.errors import Forbidden
from fleet.models.change import Interface
from fleet.store.leases import Hold

COMMAND_LINE = "command line"


@dataclass(frozen=True, kw_only=True)
class Actor:
    """Who asks, through which interface, why, and under which lease."""

    kind: ActorKind
    name: str = ""  # a person's, or an outside assistant's
    role: str = "admin"  # whoever can run our code can do anything
    via: Interface | None = None
    reason: str = ""
    run_id: int | None = None
    message_id: int | None = None
    request_id: str = ""  # shared by the changes that one request makes
    approval_id: int | None = None  # the card that a person has accepted
    undoes: bool = False
    lease: Hold | None = None

    @property
    def title(self) -> str:
        return self.name or self.kind

    @property
    def is_person(self) -> bool:
        return self.kind is ActorKind.PERSON

    @property
    def interface(self) -> Interface:
        if self.via:
            return self.via
        if self.is_person:
            if self.name == COMMAND_LINE:
                return Interface.COMMAND
            return Interface.PYTHON
        if self.kind is ActorKind.MODEL:
            return Interface.CONVERSATION
        return Interface.AUTOMATIC

    def may(self, role: str) -> bool:
        return roles.includes(self.role, role)

    def require(self, role: str) -> None:
        if not self.may(role):
            raise Forbidden(f"This needs the {role} role, and {self.title} has the {self.role} role.")

    def check_lease(self) -> None:
        if self.lease:
            self.lease.check()

    def renew_lease(self) -> None:
        if self.lease:
            self.lease.renew()


def new_request_id() -> str:
    """Later ones sort later. It goes by the real clock, since a simulated one may stand still."""
    return f"{time.time_ns():016x}"


WATCH = Actor(kind=ActorKind.WATCH)


def person(who: "str | Actor") -> Actor:
    """The public functions take a person's name where our own callers have an Actor."""
    if isinstance(who, Actor):
        return who
    return Actor(kind=ActorKind.PERSON, name=who)
