"""Reads `.env` as editors save it, and names the line that it can't read."""

import os
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from fleet.text import assignments, encodings

_loaded: dict[Path, dict[str, str]] = {}


def load(path: Path) -> None:
    """Fills in the variables that the environment lacks, so that libraries see theirs too (HTTPS_PROXY, say)."""
    _loaded[path] = read(path)
    for name, value in _loaded[path].items():
        if name == "DATA_DIR" and value:
            value = str(path.parent / os.path.expanduser(value))  # noqa: PTH111 (Path's raises on an unknown user)
        if value:
            os.environ.setdefault(name, value)


def edited_since_load(path: Path) -> list[str]:
    """The names whose new values this process doesn't know."""
    now = read(path)
    then = _loaded.get(path, now)
    return sorted(name for name in now | then if now.get(name, "") != then.get(name, ""))


def read(path: Path) -> dict[str, str]:
    try:
        if (text := encodings.decoded(path.read_bytes())) is None:
            raise ImproperlyConfigured(f"{path} isn't UTF-8 text. Save it as UTF-8.")
        return assignments.read(text.replace("\r\n", "\n"))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise ImproperlyConfigured(f"{path} can't be read: {error.strerror}.") from None
    except assignments.BadLine as error:
        raise ImproperlyConfigured(f"{path}, line {error.number}: {error}") from None
