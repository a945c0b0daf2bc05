"""NAME=value lines, as in a `.env` file. An error never quotes the line, which may hold a key."""

import re
from io import StringIO

from dotenv.parser import parse_stream

from fleet.errors import FleetError

# People leave quotes within quotes unescaped, and typographic ones come along when they paste from a document.
QUOTED = re.compile(r"""(["'\u201c\u2018])((?:\\"|.)*?)(?:\1|[\u201d\u2019](?!.*\1$))(?:\s*#[^"']*|\s+#.*)?""")
NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class BadLine(FleetError):
    def __init__(self, number: int, line: str) -> None:
        unclosed = re.match(rf"\s*(?:export\s+)?({NAME.pattern})\s*=\s*[\"'\u201c\u2018]", line)
        self.number = number
        super().__init__(
            f"the quote around {unclosed[1]} must close at the line's end."
            if unclosed
            else "write one NAME=value on each line."
        )


def read(text: str, *, skip_bad: bool = False) -> dict[str, str]:
    """A value ends with its line, so that a quote which is never closed can't swallow the lines below it."""
    values = {}
    for number, line in enumerate(text.split("\n"), start=1):
        for name, value, _, failed in parse_stream(StringIO(_strictly_quoted(line.strip()))):
            if name and NAME.fullmatch(name) and value is not None and "\0" not in value:
                values[name] = value
            elif (failed or name) and not skip_bad:
                raise BadLine(number, line)
    return values


def _strictly_quoted(line: str) -> str:
    """Also keeps backslashes as they are, except before a double quote: keys and JSON hold them."""
    name, _, value = line.partition("=")
    if not (quoted := QUOTED.fullmatch(value.strip())):
        return re.sub(r"^([^=]*=\s*)[\u201c\u2018]", r'\1"', line)
    meant = quoted[2].replace('\\"', '"') if quoted[1] == '"' else quoted[2]
    return "{}='{}'".format(name, re.sub(r"[\\']", r"\\\g<0>", meant))
