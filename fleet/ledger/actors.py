from dataclasses import dataclass

from fleet.core.values.steps import ActorKind
from fleet.store.leases import Hold

COMMAND_LINE = "command line"


@dataclass(frozen=True, kw_only=True)
class Actor:
    """Who asks for a step, and under which lease."""

    kind: ActorKind
    name: str = ""  # a person's, or an outside assistant's
    run_id: int | None = None
    message_id: int | None = None
    lease: Hold | None = None

    def check_lease(self) -> None:
        if self.lease:
            self.lease.check()

    def renew_lease(self) -> None:
        if self.lease:
            self.lease.renew()


def person(name: str) -> Actor:
    return Actor(kind=ActorKind.PERSON, name=name)
