"""The cells of a table of costs, from the columns that the CSV, the API and the model have too."""

from django import template
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from fleet.reports.figures import Results, Spending
from fleet.reports.table import Column
from fleet.reports.tables import money
from fleet.templatetags.display import figure, percent, usd

register = template.Library()


@register.simple_tag
def cost_columns(whole: Results | None = None, detailed: bool = False) -> list[Column]:
    """Pass the `whole` period for a table of days, which also tell what became of the jobs."""
    columns = list(money.TOTALS)
    if whole:
        columns += money.worth_showing(whole)
    if detailed:
        columns += money.PARTS
    return columns


@register.simple_tag
def cost_headings(columns: list[Column]) -> SafeString:
    return format_html_join("", '<th class="{}">{}</th> ', ((_look(column), column.title) for column in columns))


@register.simple_tag
def cost_cells(columns: list[Column], row: Spending) -> SafeString:
    return format_html_join("", '<td class="{}">{}</td> ', ((_look(column), _cell(column, row)) for column in columns))


def _look(column: Column) -> str:
    if column in money.PARTS:
        return "number detail"
    return "number"


def _cell(column: Column, row: Spending) -> str:
    cell = column.of(row)
    if column.name == "on_time_share":
        return percent(cell)
    if column.name in ("usd", "profit_usd"):
        return format_html("<b>{}</b>", usd(cell))
    if column in money.PARTS or "usd" in column.name:
        return usd(cell, column.places)
    return figure(cell, column.places)
