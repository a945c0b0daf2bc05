from django.db import models

from fleet.core.market import Quote
from fleet.models import columns


class Offer(columns.HostColumns):
    """The offer cache that planner, tools and pages share."""

    id = models.BigIntegerField(primary_key=True)
    disk_gb = models.FloatField("free disk (GB)", default=0)
    ends_at = models.DateTimeField("contract ends", null=True, blank=True)
    seen_at = models.DateTimeField(db_index=True)
    position = models.IntegerField(
        null=True, blank=True, db_index=True, help_text="In the latest search. Empty once it is no longer offered."
    )

    class Meta:
        ordering = ["position"]

    def __str__(self) -> str:
        return f"Offer {self.id}"

    @property
    def quote(self) -> Quote:
        return columns.read(Quote, self)

    def set_quote(self, quote: Quote) -> None:
        columns.write(self, quote, skip=("host", "price"))
        self.set_terms(quote.host, quote.price)
