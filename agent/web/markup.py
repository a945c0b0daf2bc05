"""Turns what models and people wrote into HTML that runs nothing and loads nothing."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from django.utils.html import escape, format_html, format_html_join
from django.utils.safestring import SafeString, mark_safe
from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token

from agent.tools.asking import HINT
from conversation import search

# Longer than any real reply. A model that has got stuck repeating itself must not slow the page.
MAX_MARKDOWN_CHARACTERS = 20_000
MAX_TABLE_CELLS = 5000
ANSWER_ROWS = 8
WEB_ADDRESS = re.compile(r"https?://(?:[^/?#]*@)?([^/?#@]+)", re.IGNORECASE)


class Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(WEB_ADDRESS.match(url))


class Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], index: int, *_: Any) -> str:
        return _opening_tag(str(tokens[index].attrs["href"]))

    def image(self, tokens: Sequence[Token], index: int, *_: Any) -> str:
        return format_html("{}Image: {}</a>", _opening_tag(str(tokens[index].attrs["src"])), tokens[index].content)


PARSER = Markdown("js-default", {"breaks": True, "maxNesting": 20}, renderer_cls=Renderer)
PARSER.disable("reference")  # a few characters could repeat a long address thousands of times


def markdown(text: str) -> SafeString:
    lines = text.splitlines() or [""]
    most_cells = len(lines) * max(line.count("|") for line in lines)  # short rows are padded to a table's width
    if len(text) > MAX_MARKDOWN_CHARACTERS or most_cells > MAX_TABLE_CELLS:
        return format_html('<p class="verbatim">{}</p>', text)
    return _parsed(text)


def tool_result(text: str) -> SafeString:
    """Verbatim, except that the bare rows in which tools write their tables are laid out."""
    blocks = []
    for bars, group in groupby(text.split("\n"), key=lambda line: line.count("|")):
        lines = list(group)
        blocks.append(_table(lines) if bars > 1 and len(lines) > 1 else format_html("<pre>{}</pre>", "\n".join(lines)))
    return mark_safe("".join(blocks))


def answer(text: str) -> SafeString:
    """The first rows of a tool's table, with what the tool said of them. Nothing, if there is no table."""
    lines = text.split("\n")
    rows = [line for line in lines if "|" in line]
    if len(rows) < 2:
        return SafeString("")
    notes = [line for line in lines if "|" not in line and not line.startswith(HINT)]
    more = len(rows) - 1 - ANSWER_ROWS
    if more > 0:
        notes.insert(0, f"The model got {more} more rows. Open the call above to see them.")
    return format_html(
        '<div class="scrolls" tabindex="0">{}</div><p class="quiet">{}</p>',
        _table([heading(rows[0]), *rows[1 : ANSWER_ROWS + 1]]),
        " ".join(notes),
    )


def heading(column: str) -> str:
    return column.replace("usd", "$").replace("_", " ")


def arguments(text: str) -> list[tuple[str, str]]:
    """A tool call's arguments by name. Those that aren't a JSON object are shown as the model wrote them."""
    try:
        given = json.loads(text or "{}")
        shown = {name: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for name, v in given.items()}
        "".join([*shown, *shown.values()]).encode()  # JSON can spell a lone surrogate, which no page can hold
    except (ValueError, RecursionError, AttributeError):
        return [("as written", text)]
    return list(shown.items())


def highlighted(text: str, query: str) -> SafeString:
    """The part of the text that a search found, with the words marked."""
    words = sorted(search.WORD.findall(query), key=len, reverse=True)
    parts = re.split(f"({'|'.join(words)})", search.excerpt(text, query), flags=re.IGNORECASE)
    return mark_safe("".join(format_html("<mark>{}</mark>", p) if i % 2 else escape(p) for i, p in enumerate(parts)))


def _opening_tag(url: str) -> SafeString:
    """The stylesheet shows the host, as a worker's log may have talked the model into a misleading link."""
    host = match[1] if (match := WEB_ADDRESS.match(url)) else ""
    return format_html('<a href="{}" data-host="{}" target="_blank" rel="noopener noreferrer">', url, host)


def _table(lines: list[str]) -> SafeString:
    def cells(tag: str, line: str) -> SafeString:
        return mark_safe(f"<{tag}>{escape(line).replace('|', f'</{tag}><{tag}>')}</{tag}>")

    rows = format_html_join("", "<tr>{}</tr>", ((cells("td", line),) for line in lines[1:]))
    return format_html("<table><thead><tr>{}</tr></thead><tbody>{}</tbody></table>", cells("th", lines[0]), rows)


@lru_cache(maxsize=256)
def _parsed(text: str) -> SafeString:
    return SafeString(PARSER.render(text))
