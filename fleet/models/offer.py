from django.db import models

from fleet.core.values.market import Quote
from fleet.models import columns


class OfferQuerySet(models.QuerySet["Offer"]):
    def current(self) -> "OfferQuerySet":
        """Those of the latest search that are still offered."""
        return self.filter(position__gte=0)

    def quotes(self) -> tuple[Quote, ...]:
        return tuple(map(_quote, columns.rows(self.current())))


class Offer(columns.HostColumns):
    """The offer cache that planner, tools and pages share."""

    id = models.BigIntegerField(primary_key=True)
    disk_gb = models.FloatField("free disk (GB)", default=0)
    ends_at = models.DateTimeField("contract ends", null=True, blank=True)
    min_bid = columns.money_field("lowest bid ($/h)", null=True, blank=True)
    seen_at = models.DateTimeField(db_index=True)
    position = models.IntegerField(
        null=True, blank=True, db_index=True, help_text="In the latest search. Empty once it is no longer offered."
    )

    objects = OfferQuerySet.as_manager()

    class Meta:
        ordering = ["position"]

    def __str__(self) -> str:
        return f"Offer {self.id}"

    @property
    def quote(self) -> Quote:
        return _quote(vars(self))

    def set_quote(self, quote: Quote) -> None:
        columns.write(self, quote, skip=("host", "price"))
        self.set_terms(quote.host, quote.price)


def _quote(row: columns.Row) -> Quote:
    return columns.from_json(Quote, {**row, "host": row, "price": row})
