"""Reads conditions like `gpu=4090, usd_per_hour<0.5`, for a query and for a rule. None of the text becomes SQL."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from fleet import clock
from fleet.account import gpus
from fleet.core.rules import offer_columns
from fleet.core.values.conditions import ORDERS, Condition
from fleet.errors import FleetError
from fleet.text import countries, numbers, times
from fleet.text.values import truth

MAX_CHARS = 500
QUOTES = " '\"()[]"
CONDITION = re.compile(
    r"(?<![a-z_])([a-z_]+) ?(<=|>=|=<|=>|!=|<>|==|=|<|>|~|:|(?<= )(?:not )?in (?=[(\[]))", re.IGNORECASE
)
SIGNS = str.maketrans({"≤": "<=", "≥": ">=", "≠": "!="})
SPELLINGS = {"<>": "!=", "==": "=", ":": "=", "=<": "<=", "=>": ">=", "in": "=", "not in": "!="}
# Other names that are used for the columns.
SYNONYMS = {
    **{f"{name}_id": name for name in ("instance", "machine", "host", "offer", "rule")},
    "vast_id": "instance",
    "gpu_name": "gpu",
    "num_gpus": "gpus",
    "cpu_cores": "cores",
    "cpu_ram_gb": "ram_gb",
    "gpu_ram_gb": "vram_gb",
    "region": "country",
    "continent": "country",
    "price": "usd_per_hour",
    "usd_per_gpu": "usd_per_gpu_hour",
    "cost": "usd",
    "cost_per_job": "usd_per_job",
    "date": "day",
    "author": "by",
    "worker_version": "version",
}


def names(text: str) -> list[str]:
    """The columns in a list of them."""
    return [SYNONYMS.get(name, name) for name in re.findall(r"[^\s,|\"'\[\]]+", text.casefold())]


def known_names(text: str, known: Iterable[str]) -> list[str]:
    known = list(known)
    listed = names(text)
    for name in listed:
        if name not in known:
            raise FleetError(f"There is no column {name[:40]}. The columns are {', '.join(known)}.")
    return listed


def columns_in(text: str) -> list[str]:
    """The columns on which the text has conditions."""
    return names(" ".join(_split(text)[1::3]))


def _split(text: str) -> list[str]:
    if len(text) > MAX_CHARS:
        raise FleetError(f"Conditions can have at most {MAX_CHARS} characters.")
    return CONDITION.split(" ".join(text.translate(SIGNS).split()))


@dataclass(frozen=True)
class Reader:
    kinds: Mapping[str, type]  # of the columns; float stands for any number
    zone: str = "UTC"  # of days and times

    def read(self, text: str) -> list[Condition]:
        """All of them must hold. Raises FleetError with a sentence that says how to write them instead."""
        before, *parts = _split(text)
        if before.strip(" ("):
            raise FleetError("Write `where` as conditions like gpu=4090, usd_per_hour<0.5. It takes no SQL.")
        conditions = []
        for name, sign, written in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            column = known_names(name, self.kinds)[0]
            comparison = SPELLINGS.get(sign.strip().casefold(), sign)
            if re.search(r"(?i) or \(?$", written):
                raise FleetError("All conditions must hold. For either of two values, write gpu=4090,5090.")
            written = re.sub(r"(?i)((?<![,;&])[,;&]+| and) *\(?$", "", written.strip()).strip(QUOTES)
            if not written:
                raise FleetError(f"The condition on {column} has no value.")
            conditions += self._conditions(column, comparison, written)
        return conditions

    @property
    def today(self) -> date:
        return clock.now().astimezone(ZoneInfo(self.zone)).date()

    def _conditions(self, column: str, comparison: str, written: str) -> list[Condition]:
        """A month, or a time that is to equal something, becomes a condition on the day."""
        kind = self.kinds[column]
        if column == "month":
            return self._month(comparison, written)
        if kind is datetime and comparison in ORDERS:
            return [Condition(column, comparison, (times.past_moment(written, self.zone, clock.now()),))]
        if kind in (date, datetime):
            return self._days(comparison, written)
        if comparison in ORDERS:
            if kind is not float:
                raise FleetError(f"{column} isn't a number, so compare it with =, != or ~.")
            # Only equality takes several values, so 0,5 is one number here.
            return [Condition(column, comparison, (_number(column, written),))]
        if comparison == "~":
            return [Condition(column, comparison, tuple(_alternatives(written)))]
        values = [value for word in _alternatives(written) for value in _values(column, kind, word)]
        return [Condition(column, comparison, tuple(values))]

    def _days(self, comparison: str, written: str) -> list[Condition]:
        if comparison == "~":
            comparison = "="
        if comparison == "=":
            ends = re.split(r" ?\.\. ?| to | - ", written)
            if len(ends) == 2:
                return [*self._days(">=", ends[0]), *self._days("<=", ends[1])]
            if re.match(r"(?i)(last|past) \d", written):
                return self._days(">", written.partition(" ")[2])
            if written.casefold() == "this week":
                return self._days(">=", "monday")
            if written.casefold() == "this month":
                return self._month("=", f"{self.today:%Y-%m}")
        return [Condition("day", comparison, tuple(times.day(word, self.today) for word in _alternatives(written)))]

    def _month(self, comparison: str, written: str) -> list[Condition]:
        first = times.day(f"{written}-01", self.today)
        last = (first + timedelta(days=32)).replace(day=1) - timedelta(days=1)
        if comparison in ("=", "~"):
            return [Condition("day", ">=", (first,)), Condition("day", "<=", (last,))]
        if comparison == "!=":
            return [Condition("day", comparison, tuple(first.replace(day=day + 1) for day in range(last.day)))]
        if comparison in (">", "<="):
            return [Condition("day", comparison, (last,))]
        return [Condition("day", comparison, (first,))]


def on_offers(text: str) -> list[Condition]:
    """For a rule, in which a word that no offer has would silently rule out all of them, or none."""
    columns = offer_columns.COLUMNS
    conditions = Reader({name: column.kind for name, column in columns.items()}).read(text)
    if not conditions or not text.isprintable():
        raise FleetError("Give a condition on an offer, like usd_per_gpu_hour>0.30.")
    for condition in conditions:
        column = columns[condition.column]
        if condition.comparison == "~" and (condition.column != "gpu" or not all(condition.values)):
            raise FleetError("In a rule, ~ is only for a part of a GPU's name, like gpu~RTX.")
        known = {word.casefold() for word in column.words}
        if known and not known >= {value.casefold() for value in condition.values}:
            raise FleetError(f"{condition.column} is one of: {', '.join(column.words)}.")
        if condition.column == "reliability" and max(condition.values) > 1:
            raise FleetError("Give reliability as a share, like 0.99 or 99%.")
    return conditions


def _alternatives(written: str) -> list[str]:
    return [word.strip(QUOTES) for word in re.split(r"(?i)[,;|]| or ", written)]


def _values(column: str, kind: type, word: str) -> list[Any]:
    if column == "country":
        place = countries.coded(word)
        if not countries.is_place(place):
            raise FleetError(countries.unknown(word))
        return list(countries.members(place))
    if column == "gpu":
        return list(gpus.resolved([word]))
    if column == "weekday":
        return list(times.days(word))
    if column == "rental":
        return [re.sub(r"(?i)^on.?demand$", "on-demand", word)]
    if kind is bool:
        return [truth(word)]
    if kind is str:
        return [word]
    return [_number(column, word)]


def _number(column: str, word: str) -> float:
    try:
        return float(numbers.read(word, column, places=9))
    except FleetError as error:
        raise FleetError(f"{column}: {error}") from None
