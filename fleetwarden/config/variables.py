"""Typed readers of environment variables. An error names the variable and never repeats its value."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from fleet.demand import schemes
from fleet.errors import FleetError
from fleet.text import assignments, numbers
from fleetwarden.config import postgres

NAMES = (
    "VAST_API_KEY",
    "VAST_URL",
    "DEMAND_URL",
    "DEMAND_QUERY",
    "LLM_MODEL",
    "OPENAI_BASE_URL",
    "OPENAI_API_KEY",
    "LLM_EXTRA_BODY",
    "LLM_RUN_SECONDS",
    "LLM_CALL_SECONDS",
    "DATA_DIR",
    "DATABASE_URL",
    "SECRET_KEY",
    "PUBLIC_URL",
    "ALERT_URLS",
    "HEARTBEAT_URL",
)
SCHEME = r"[A-Za-z][\w+.-]*://"
QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019")


def is_ours(name: str) -> bool:
    """A pool's queue has its own, like DEMAND_URL_RENDER."""
    return name.upper() in NAMES or name.upper().startswith(("DEMAND_URL_", "DEMAND_QUERY_"))


def text(name: str) -> str:
    """`docker --env-file` and the like hand over quotes and carriage returns as part of the value."""
    value = os.environ.get(name, "").strip()
    if re.search("[\ud800-\udfff]", value):
        raise ImproperlyConfigured(f"{name} isn't UTF-8 text.")
    if len(value) > 1 and value[0] + value[-1] in QUOTES:
        return value[1:-1].strip()
    if value.startswith(("'", '"')):  # with a comment after it
        return assignments.read(f"{name}={value}", skip_bad=True).get(name, value).strip()
    return value


def path(name: str, default: Path) -> Path:
    return Path(os.path.expanduser(text(name) or default)).absolute()  # noqa: PTH111 (Path's raises on an unknown user)


def key(name: str) -> str:
    value = text(name)
    if not re.fullmatch(r"[!-~]*", value):
        raise ImproperlyConfigured(f"{name} holds a space or a character that no key has. Copy the key again.")
    return value


def seconds(name: str, default: int) -> int:
    with suppress(FleetError):
        value = int(numbers.given(text(name) or default, "seconds", places=0))
        if 10 <= value <= 86_400:
            return value
    raise ImproperlyConfigured(f"{name} must be a whole number of seconds, from 10 to 86400.")


def http_url(name: str) -> str:
    value = text(name)
    if not value:
        return ""
    scheme, _, rest = value.partition("://")
    if scheme.lower() not in ("http", "https"):
        raise ImproperlyConfigured(f"{name} must start with http:// or https://.")
    try:
        parts = urlsplit(value)
        sound = parts.hostname and parts.hostname.encode("idna") and parts.port != 0
    except ValueError:
        sound = False
    if not sound or re.search(r"\s", value):
        raise ImproperlyConfigured(f"{name} needs a host name, a port from 1 to 65535 if any, and no spaces.")
    return f"{scheme.lower()}://{rest}"


def base_url(name: str, *, without: str) -> str:
    """`without` is a path that the client adds itself, and that people paste along."""
    return http_url(name).rstrip("/").removesuffix(without)


def origin(name: str) -> str:
    value = base_url(name, without="/admin").lower()
    if not re.fullmatch(rf"({SCHEME}[^/?#@]+)?", value):
        raise ImproperlyConfigured(f"{name} must be only a scheme, a host and a port, as in https://fleet.example.com.")
    return value


@postgres.as_bad_setting()
def demand_url(name: str) -> str:
    value = text(name)
    return value and schemes.standard(value)


def pool_queues() -> dict[str, str]:
    """DEMAND_URL_RENDER, DEMAND_QUERY_RENDER and their like. A bad one blinds its own pool, and stops nothing else."""
    return {name: text(name) for name in os.environ if name.startswith(("DEMAND_URL_", "DEMAND_QUERY_"))}


def url_list(name: str) -> list[str]:
    # A comma inside an Apprise URL separates its recipients.
    pieces = (url.strip(",") for word in text(name).split() for url in re.split(rf",(?={SCHEME})", word))
    urls = [url for url in pieces if url]
    for number, url in enumerate(urls, start=1):
        if not re.match(SCHEME, url):
            raise ImproperlyConfigured(f"{name}: entry {number} isn't a URL such as ntfys://ntfy.sh/my-topic.")
    return urls


def json_object(name: str) -> dict[str, Any]:
    try:
        value = json.loads(text(name) or "{}")
    except json.JSONDecodeError as error:
        raise ImproperlyConfigured(f"{name} isn't JSON: {error.msg} at character {error.pos + 1}.") from None
    if not isinstance(value, dict):
        raise ImproperlyConfigured(f'{name} must be a JSON object, as in {{"temperature": 0.2}}.')
    return value
