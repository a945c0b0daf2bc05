"""NAME=value, in a `.env` file, in Policy's environment and on the command line."""

import re
from collections.abc import Collection, Iterable, Mapping
from io import StringIO

from dotenv.parser import Binding, parse_stream

from fleet.errors import FleetError

NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
OPENING_QUOTE = re.compile(rf"\s*(?:export\s+)?(?P<name>{NAME.pattern})\s*=[ \t]*(?P<quote>[\"'\u201c\u2018])")
TYPOGRAPHIC = {"\u201c": "\u201d", "\u2018": "\u2019"}
BARE = re.compile(r"[\w@%+=:,./?&-]*")
ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
LINE_END = re.compile(r"\r\n?|\n")


class BadLine(FleetError):
    """It never quotes the line, which may hold a key."""

    def __init__(self, binding: Binding, cause: str) -> None:
        super().__init__(cause)
        text = binding.original.string
        blank_above = text.removesuffix(text.lstrip())
        self.number = binding.original.line + len(LINE_END.findall(blank_above))


def read(text: str, *, skip_bad: bool = False) -> dict[str, str]:
    """As python-dotenv reads it, with no interpolation. Its `dotenv_values` would skip a bad line with a warning."""
    values = {}
    for binding in parse_stream(StringIO(text)):
        fault = _fault(binding)
        if fault and not skip_bad:
            raise BadLine(binding, fault)
        if not fault and binding.key:
            values[binding.key] = _value(binding)
    return values


def written(values: Mapping[str, str]) -> str:
    """Text that `read` gives back as these values."""
    return "\n".join(f"{name}={_quoted(value)}" for name, value in values.items())


def without(text: str, names: Collection[str]) -> str:
    """The other lines as they were typed, comments too."""
    kept = (binding for binding in parse_stream(StringIO(text)) if binding.key not in names)
    return "".join(binding.original.string for binding in kept).strip()


def _quoted(value: str) -> str:
    if BARE.fullmatch(value):
        return value
    return f'"{value.translate(ESCAPES)}"'


def arguments(words: Iterable[str]) -> dict[str, str]:
    """Of a command, whose shell has removed the quotes already."""
    pairs = []
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            raise FleetError(f"{word!r} is not NAME=VALUE.")
        pairs.append((name, value))
    return by_name(pairs)


def by_name(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    values: dict[str, str] = {}
    for typed, value in pairs:
        name = typed.strip().lower().replace("-", "_")
        if values.setdefault(name, value) != value:
            raise FleetError(f"{name[:60]} is given twice, with different values. Give it once.")
    return values


def _value(binding: Binding) -> str:
    """Typographic quotes come along when people paste from a document, and to python-dotenv they are letters."""
    value = binding.value or ""
    quoted = OPENING_QUOTE.match(binding.original.string)
    if quoted and quoted["quote"] in TYPOGRAPHIC and value.endswith(TYPOGRAPHIC[quoted["quote"]]):
        return value[1:-1]
    return value


def _fault(binding: Binding) -> str:
    quoted = OPENING_QUOTE.match(binding.original.string)
    if quoted and quoted["quote"] in TYPOGRAPHIC and _value(binding) == binding.value:
        return f"the quote around {quoted['name']} is a typographic one. Write straight quotes."
    if quoted and binding.error:
        return f"the quote around {quoted['name']} must close at the line's end. Write a \\ before a quote within it."
    if binding.key is None and not binding.error:
        return ""
    if not NAME.fullmatch(binding.key or "") or binding.value is None or "\0" in binding.value:
        return "write one NAME=value on each line."
    return ""
