from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from fleet.errors import FleetError

MARK_AS_BACKUP = (
    "INSERT INTO {schema}.fleetwarden_installation (id, key_fingerprint, is_backup) VALUES (1, '', true) "
    "ON CONFLICT (id) DO UPDATE SET is_backup = true;"
)


class InUse(FleetError):
    def __init__(self) -> None:
        super().__init__("Another Fleetwarden process is using this database. Stop every server and command first.")


class Engine(Protocol):
    suffix: str

    def dump(self, target: Path, kind: str) -> None:
        """Writes one moment of the database, while others go on using it."""

    def kind_of(self, source: Path) -> str:
        """Sandbox or live. Raises FleetError unless the file is a whole backup from this engine."""

    def alone(self) -> AbstractContextManager[None]:
        """Raises InUse if another process has the database."""

    def load(self, source: Path) -> None:
        """Replaces the data entirely or not at all."""
