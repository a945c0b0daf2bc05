"""Between the core's frozen values and database columns of the same names."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum
from functools import cache
from typing import Any, TypeVar

import pydantic_core
from django.core.exceptions import ValidationError
from django.db import connection, models
from django.db.models.expressions import RawSQL
from pydantic import TypeAdapter

from fleet.core.values.market import Host, Price
from fleet.models import formats

Value = TypeVar("Value")
Row = dict[str, Any]  # by column

# A minute of a small disk costs a thousandth of a cent, and those minutes have to add up.
MONEY_PLACES = 9
# What the drivers leave undone. The connection is in UTC, and SQLite holds money as a float.
CONVERTERS: dict[type, Callable[[Any], Any]] = {
    models.DateTimeField: lambda at: datetime.combine(at, at.time(), UTC),  # a quarter of the time of replace()
    models.DecimalField: lambda usd: round(float(usd), MONEY_PLACES),
    models.JSONField: pydantic_core.from_json,
}


def money_field(verbose_name: str | None = None, **options: Any) -> "models.DecimalField[Any, Any]":
    if not options.get("null"):
        options.setdefault("default", Decimal(0))
    return models.DecimalField(verbose_name, max_digits=18, decimal_places=MONEY_PLACES, **options)


def money(usd: float) -> Decimal:
    return Decimal(f"{usd:.{MONEY_PLACES}f}")


def finite(number: float) -> None:
    """A validator: NaN passes every comparison that the others make."""
    if not math.isfinite(number):
        raise ValidationError("Enter a number.")


def rental_kind(is_bid: bool) -> str:
    if is_bid:
        return "bid"
    return "on-demand"


def choices(kinds: type[StrEnum]) -> list[tuple[str, str]]:
    return [(kind.value, kind.value.replace("_", " ")) for kind in kinds]


@cache
def field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind))


@cache
def _money_columns(model: type[models.Model]) -> frozenset[str]:
    return frozenset(field.name for field in model._meta.fields if isinstance(field, models.DecimalField))


def read(kind: type[Value], row: models.Model, /, **special: Any) -> Value:
    """Builds a core value from a row. `special` gives the fields that aren't plain columns."""
    columns = row.__dict__
    in_dollars = _money_columns(type(row))
    for name in field_names(kind):  # type: ignore[arg-type]
        if name not in special:
            content = columns[name] if name in columns else getattr(row, name)
            special[name] = float(content) if name in in_dollars and content is not None else content
    return kind(**special)


def rows(chosen: models.QuerySet[Any]) -> list[Row]:
    """Like `values()`, for `from_json` to finish. On the rows of a snapshot, the ORM's conversions cost the most."""
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            _use_compiled_loaders(cursor)
        cursor.execute(*chosen.query.sql_with_params())
        names = [column[0] for column in cursor.description]
        found = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
    for field in chosen.model._meta.fields:
        convert = CONVERTERS.get(type(field))
        if convert:
            name = field.column
            for row in found:
                if row[name] is not None:
                    row[name] = convert(row[name])
    return found


def update(changed: Sequence[models.Model], names: Sequence[str]) -> None:
    """Like `bulk_update`, whose statement takes far longer to build than to run. The rows are of one model."""
    if not (changed and names):
        return
    meta = changed[0]._meta
    written = [field for field in meta.concrete_fields if field.name in names]
    with connection.cursor() as cursor:
        database = cursor.db
        quote = database.ops.quote_name
        assignments = ", ".join(f"{quote(str(field.column))} = %s" for field in written)
        cursor.executemany(
            f"UPDATE {quote(meta.db_table)} SET {assignments} WHERE {quote(str(meta.pk.column))} = %s",
            [
                [*(field.get_db_prep_save(getattr(row, field.attname), database) for field in written), row.pk]
                for row in changed
            ],
        )


def _use_compiled_loaders(cursor: Any) -> None:
    """Django has psycopg parse each time in Python, and money needn't become a Decimal on its way to a float."""
    import psycopg

    for column_type, loaded_as in (("timestamptz", "timestamptz"), ("numeric", "float8")):
        loader = psycopg.adapters.get_loader(psycopg.adapters.types[loaded_as].oid, psycopg.pq.Format.TEXT)
        cursor.adapters.register_loader(column_type, loader)


def among(ids: Iterable[int]) -> RawSQL:
    """For `__in`. As parameters, hundreds of ids take longer to send than their rows take to read."""
    return RawSQL(",".join(f"{number:d}" for number in ids) or "NULL", ())


def write(row: models.Model, value: Any, *, skip: tuple[str, ...] = ()) -> None:
    in_dollars = _money_columns(type(row))
    for name in field_names(type(value)):  # type: ignore[arg-type]
        if name not in skip:
            content = getattr(value, name)
            setattr(row, name, money(content) if name in in_dollars and content is not None else content)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def to_json(value: object) -> Any:
    kind: Any = type(value)
    if value is None:
        return None
    return formats.stamped(kind, _adapter(kind).dump_python(value, mode="json"))


def from_stored(kind: type[Value], stored: formats.Stored) -> Value:
    """Reads a JSON column, whichever release wrote it."""
    return from_json(kind, formats.upgraded(kind, stored))


def from_json(kind: type[Value], stored: Any) -> Value:
    value: Value = _adapter(kind).validate_python(stored)  # type: ignore[arg-type]
    return value


class HostColumns(models.Model):
    """The hardware and price that an offer and an instance both have."""

    machine_id = models.BigIntegerField("machine", db_index=True)
    host_id = models.BigIntegerField("host", default=0)
    gpu_name = models.TextField("GPU", blank=True)
    num_gpus = models.IntegerField("GPUs", default=1)
    gpu_ids = models.JSONField(default=list, blank=True)
    gpu_ram_gb = models.FloatField("VRAM (GB)", default=0)
    cpu_ram_gb = models.FloatField("RAM (GB)", default=0)
    cpu_cores = models.FloatField("cores", default=0)
    cuda = models.FloatField("CUDA", default=0)
    compute_capability = models.FloatField("GPU generation", default=0)
    cpu_arch = models.TextField("CPU architecture", blank=True)
    gpu_arch = models.TextField("GPU maker", blank=True)
    verified = models.BooleanField(default=False)
    datacenter = models.BooleanField(default=False)
    reliability = models.FloatField(default=0)
    country = models.CharField(max_length=2, blank=True)
    location = models.TextField(blank=True)
    download_mbps = models.FloatField("download (Mbit/s)", default=0)

    gpu_per_hour = money_field("GPUs ($/h)")
    disk_per_hour = money_field("disk ($/h)")
    download_per_gb = money_field("download ($/GB)")
    upload_per_gb = money_field("upload ($/GB)")
    on_demand_per_hour = money_field(
        "on demand ($/h)", null=True, blank=True, help_text="Only for a bid: what its GPUs would cost without one."
    )

    class Meta:
        abstract = True

    @property
    def host(self) -> Host:
        return read(Host, self, gpu_ids=tuple(self.gpu_ids))

    @property
    def price(self) -> Price:
        return read(Price, self)

    def set_terms(self, host: Host, price: Price) -> None:
        write(self, host)
        write(self, price)
        self.gpu_ids = list(host.gpu_ids)
