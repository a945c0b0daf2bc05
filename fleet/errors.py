class FleetError(Exception):
    """A request that can't be met. Its text names the cause and is fit to show to a person or a model."""


class NotFound(FleetError):
    """The request names something that doesn't exist."""


class Forbidden(FleetError):
    """Whoever asks lacks the role."""


class Unconfirmed(FleetError):
    """It may be a slip, so it needs a yes. The text is the question."""


class Refused(FleetError):
    """It was asked for rightly, and came to nothing. `record` is the ledger's row, if it got that far."""

    def __init__(self, text: str, record: object = None) -> None:
        super().__init__(text)
        self.record = record


class StorageFailing(FleetError):
    """The database takes no writes, as on a full disk."""
