class FleetError(Exception):
    """A request that can't be met. Its text names the cause and is fit to show to a person or a model."""


class StorageFailing(FleetError):
    """The database takes no writes, as on a full disk."""
