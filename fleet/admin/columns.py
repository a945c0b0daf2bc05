"""Columns for `list_display`, formatted as everywhere else."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.db.models import FloatField
from django.db.models.functions import Cast, NullIf
from django.utils.html import format_html

from fleet.templatetags import display

Column = Callable[[Any], str]


def time_column(name: str, title: str) -> Column:
    return _column(name, title, name, display.when)


def badge_column(name: str, title: str) -> Column:
    return _column(name, title, name, display.badge)


def usd_column(name: str, title: str, places: int = 2, *, order: Any = None) -> Column:
    """`order` is for a value that isn't a database column."""
    return _column(name, title, order or name, lambda amount: number(display.usd(amount, places)))


def figure_column(name: str, title: str, places: int = 0, *, order: Any = None) -> Column:
    return _column(name, title, order or name, lambda value: number(display.figure(value, places)))


def ratio(top: str, bottom: str) -> Any:
    """For sorting by a figure that the model computes."""
    return Cast(top, FloatField()) / NullIf(Cast(bottom, FloatField()), 0.0)


def number(text: str) -> str:
    return format_html('<span class="number">{}</span>', text)


def two_lines(first: object, second: object) -> str:
    return format_html("{}<small>{}</small>", first, second)


def _column(name: str, title: str, order: Any, shown: Callable[[Any], str]) -> Column:
    def column(row: Any) -> str:
        return shown(getattr(row, name))

    column.__name__ = name
    return admin.display(description=title, ordering=order)(column)
