from datetime import datetime, timedelta

from fleet.errors import FleetError


class VastError(FleetError):
    """A call to vast.ai that failed. From a create, all but CreateInDoubt mean that nothing was rented."""


class KeyRefused(VastError):
    pass


class RateLimited(VastError):
    def __init__(self, message: str, wait: timedelta | None = None) -> None:
        super().__init__(message)
        self.wait = wait  # that vast.ai asks for


class SearchQuotaSpent(VastError):
    def __init__(self, resets_at: datetime) -> None:
        super().__init__(f"vast.ai's daily search quota is spent until {resets_at:%Y-%m-%d %H:%M} UTC.")
        self.resets_at = resets_at


class OfferGone(VastError):
    pass


class NoCredit(VastError):
    pass


class NoSuchInstance(VastError):
    """vast.ai said so in as many words. A bare 404 never does: a revoked key gets one too."""


class StartQueued(VastError):
    """The GPU is taken. vast.ai starts the instance, and bills for it, whenever it comes free; a stop cancels that."""


class CreateInDoubt(VastError):
    """The instance may exist. Look for its label, and never send the create again."""


class BidNotStarted(CreateInDoubt):
    """vast.ai turned a bid down, but may have made a stopped instance. Its disk bills, and it can start by itself."""

    def __init__(self, message: str, instance_id: int | None) -> None:
        super().__init__(message)
        self.instance_id = instance_id  # None if the answer named none
