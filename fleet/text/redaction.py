"""Keeps secrets out of whatever is stored, logged, shown or sent to a model."""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

from django.conf import settings

MASK = "[redacted]"
# Masking "true" or "8000" wherever it appears would wreck the text and protect nothing.
SHORTEST_SECRET = 8

URL_PASSWORD = re.compile(r"(?<=://)([^\s/:@]{0,200}:)([^\s/]{1,500})(?=@)")
NAMED_SECRET = re.compile(
    r"""((?:api_?key|token|password|passwd|secret)["']?(?:=|["']:\s?|:\s?(?=["']))["']?|\bBearer\s)[^\s"'&,;]{6,}""",
    re.IGNORECASE,
)
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")

_learned: frozenset[str] = frozenset()


def learn(secrets: Iterable[str]) -> None:
    """Adds secrets that live in the database. `redact` serves logging too, so it can't go and query for them."""
    global _learned
    _learned |= frozenset(secrets)


def redact(text: str) -> str:
    """Also replaces the characters that a database can't store."""
    text = UNSTORABLE.sub("\ufffd", text)
    for secret in _known(_configured(), (settings.DEMAND_URL, *settings.ALERT_URLS), _learned):
        text = text.replace(secret, MASK)
    return NAMED_SECRET.sub(rf"\1{MASK}", URL_PASSWORD.sub(rf"\1{MASK}", text))


def _configured() -> tuple[str, ...]:
    database_password = str(settings.DATABASES["default"].get("PASSWORD") or "")
    keys = (settings.VAST_API_KEY, settings.OPENAI_API_KEY, settings.SECRET_KEY)
    return (*keys, database_password, settings.HEARTBEAT_URL, *settings.ALERT_URLS)


@lru_cache(maxsize=4)
def _known(configured: tuple[str, ...], urls: tuple[str, ...], learned: frozenset[str]) -> list[str]:
    passwords = [match[2] for text in (*urls, *learned) for match in URL_PASSWORD.finditer(text)]
    secrets = {*configured, *learned, *passwords, *map(unquote, passwords)}
    # Longest first, so that a secret that holds another is masked whole.
    return sorted((secret for secret in secrets if len(secret) >= SHORTEST_SECRET), key=len, reverse=True)
