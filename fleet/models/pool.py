"""A pool: one queue, with its worker and its offer filter. Also the base of the rows that each pool has its own of."""

from typing import Any, ClassVar, Self, TypeVar

from django.core.serializers.json import DjangoJSONEncoder
from django.db import models

from fleet import pools
from fleet.errors import NotFound
from fleet.text.values import did_you_mean

Row = TypeVar("Row", bound=models.Model)


def name_field(**options: Any) -> "models.CharField[str, str]":
    return models.CharField(max_length=24, **options)


class Pool(models.Model):
    """Any pool but `default`, which always exists and whose settings and state are in Policy's and FleetState's row."""

    name = name_field(primary_key=True)
    settings = models.JSONField(default=dict, encoder=DjangoJSONEncoder, help_text="Its values of Policy's fields.")
    archived_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def names(cls) -> list[str]:
        """Of those in use, `default` first."""
        return [pools.DEFAULT, *cls.objects.filter(archived_at=None).values_list("name", flat=True)]

    @classmethod
    def all_names(cls) -> list[str]:
        """The archived ones too, since what they spent still counts."""
        return [pools.DEFAULT, *cls.objects.values_list("name", flat=True)]

    @classmethod
    def several(cls) -> bool:
        return len(cls.names()) > 1

    @classmethod
    def naming(cls, text: str) -> str:
        """Says which pool a text is about, where there could be doubt."""
        if cls.several():
            return f"Pool {pools.current()}: {text}"
        return text

    @classmethod
    def named(cls, typed: str) -> str:
        """The name of a pool in use. Raises NotFound."""
        name = typed.strip().lower()
        names = cls.names()
        if name in names:
            return name
        if name in cls.all_names():
            raise NotFound(f"Pool {name} is archived. Adding it again brings it back.")
        advice = did_you_mean(name, names) or f"Choose from {', '.join(names)}."
        raise NotFound(f"There is no pool {typed[:60]!r}. {advice}")


class InPool(models.Manager[Row]):
    def get_queryset(self) -> models.QuerySet[Row]:
        return super().get_queryset().filter(pool=pools.current())


class OfPool(models.Model):
    """`objects` holds only the current pool's rows, so that no query mixes two queues or two kinds of job."""

    pool = name_field(default=pools.current, editable=False)

    objects: ClassVar[InPool[Self]] = InPool()
    of_all_pools: ClassVar[models.Manager[Self]] = models.Manager()

    class Meta:
        abstract = True
