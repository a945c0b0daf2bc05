"""Operations that add and archive pools."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.db import transaction
from pydantic import ConfigDict, Field

from fleet.controls import plausibility, policy, pools
from fleet.errors import FleetError
from fleet.ledger.actors import Actor
from fleet.models import Change, Policy
from fleet.models.policy import SECRET_FIELDS
from fleet.operations.base import Operation, Outcome


class OnPool(Operation):
    role = "admin"
    inverse_role = "admin"

    pool: str = Field(max_length=200, title="Name", description="Like render.")

    def title(self) -> str:
        return f"{self.button} {self.pool}"

    def acts_in(self) -> str:
        return ""


class AddPool(OnPool):
    """Adds a pool: another queue, with its own worker. Policy's fields for it, like image, are further arguments."""

    model_config = ConfigDict(extra="allow")

    name = "add_pool"
    button = "Add pool"

    image: str = Field(default="", description="The worker's Docker image. It can wait while the mode is observe.")

    @classmethod
    def form_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"pool": "", "image": ""}

    @property
    def values(self) -> dict[str, Any]:
        values = dict(self.model_extra or {})
        if self.image:
            values["image"] = self.image
        return values

    def describe(self) -> str:
        with transaction.atomic():
            name = pools.add(self.pool, self.values, "a trial").name
            transaction.set_rollback(True)
        text = "It rents workers for its own queue, within the account's limits."
        shown = [f"{field}={value}" for field, value in self.values.items() if field not in SECRET_FIELDS]
        if shown:
            text += f" It has {', '.join(shown)}."
        return f"{text} {pools.missing_queue(name)}".strip()

    def questions(self) -> list[str]:
        tried = Policy()
        with suppress(FleetError):  # adding it says what is wrong
            policy.assign(tried, self.values)
        return list(plausibility.doubts(tried).values())

    def run(self, actor: Actor) -> Outcome:
        pool = pools.add(self.pool, self.values, actor)
        return Outcome(f"Added the pool {pool}.", pools.missing_queue(pool.name), row=pool)

    @classmethod
    def inverse(cls, change: Change) -> Operation:
        return ArchivePool(pool=change.details["name"])


class ArchivePool(OnPool):
    """Ends a pool that has no instances. Its history stays, and adding it again brings it back."""

    name = "archive_pool"
    button = "Archive pool"
    danger = True

    def describe(self) -> str:
        pools.check_archivable(self.pool)
        return "Its queue is no longer read, its rules end and its reserve is freed. Its settings and history stay."

    def run(self, actor: Actor) -> Outcome:
        pool = pools.archive(self.pool, actor)
        return Outcome(f"Archived the pool {pool}.", row=pool)

    @classmethod
    def inverse(cls, change: Change) -> Operation:
        return AddPool(pool=change.details["name"])
