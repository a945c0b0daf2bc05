"""Reads `.env` as editors save it, and names the line that it can't read."""

import codecs
import os
import re
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

ASSIGNMENT = re.compile(r"(?:export\s+)?([A-Za-z_]\w*)\s*=(.*)", re.ASCII)
# Typographic quotes come along when a value is pasted from a document.
OPENING_QUOTES = "\"'\u201c\u2018"
QUOTED = re.compile(rf"""([{OPENING_QUOTES}])(.*?)(?:\1|[\u201d\u2019])(?:\s*#[^"']*|\s+#.*)?""")
COMMENT = re.compile(r"\s+#.*")


def load(path: Path) -> None:
    """Fills in the variables that the environment lacks, so that libraries see theirs too (HTTPS_PROXY, say)."""
    for name, value in read(path).items():
        if name == "DATA_DIR" and value:
            value = str(path.parent / os.path.expanduser(value))  # noqa: PTH111 (Path's raises on an unknown user)
        if value:
            os.environ.setdefault(name, value)


def read(path: Path) -> dict[str, str]:
    values = {}
    for number, line in enumerate(map(str.strip, _text(path).splitlines()), start=1):
        if not line or line.startswith("#"):
            continue
        # Errors never quote the line: it may hold a key.
        assignment = ASSIGNMENT.fullmatch(line)
        if not assignment or "\x00" in line:
            raise ImproperlyConfigured(f"{path}, line {number}: write one NAME=value on each line.")
        name, value = assignment.groups()
        if quoted := QUOTED.fullmatch(value.strip()):
            values[name] = quoted[2].replace('\\"', '"') if quoted[1] == '"' else quoted[2]
        elif value.strip().startswith(tuple(OPENING_QUOTES)):
            raise ImproperlyConfigured(f"{path}, line {number}: the quote around {name} must close at the line's end.")
        else:
            values[name] = COMMENT.sub("", value).strip()
    return values


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise ImproperlyConfigured(f"{path} can't be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ImproperlyConfigured(f"{path} isn't UTF-8 text. Save it as UTF-8.") from None
