"""Keeps secrets out of whatever is stored, logged, shown or sent to a model."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import unquote

from django.conf import settings

MASK = "[redacted]"
# Masking "true" or "8000" wherever it appears would wreck the text and protect nothing.
SHORTEST_SECRET = 8

URL_PASSWORD = re.compile(r"(?<=://)(?!(?i:user:password)@)([^\s/:@]{0,200}:)([^\s/]{1,500})(?=@)")
# A secret that is known by what stands before it. Instructions put a name in capitals there, as in Bearer TOKEN.
NAMED_SECRET = re.compile(
    r"""((?:api_?key|token|password|passwd|secret)["']?(?:=|["']:\s?|:\s?(?=["']))["']?"""
    r"""|authorization["']?:\s?["']?Bearer\s|\bBearer\s(?=[\w.~+/-]{0,19}\d|[\w.~+/-]{20}))"""
    r"""(?!(?-i:[$<{]*[A-Z_]{0,40}(?:TOKEN|KEY|PASSWORD|SECRET))(?![\w-]))[^\s"'&,;]{6,}""",
    re.IGNORECASE,
)
SECRET_WORD = re.compile(
    r"(?:^db$|(?<!tur|mon)(?<!routing_)(?<!sort_)(?<!cache_)key|token(?!s)|secret"
    r"|(?<!by)(?<!com)pass(?:word|wd|phrase|code)?"
    r"|pwd?|auth|credential|dsn|cookie|salt|seed|mnemonic|webhook|licen[cs]e)s?"
    r"(?![a-z]|_(?:file|path|dir|mode|type|method|name|user)$)",
    re.IGNORECASE,
)
SWITCHES = ("enabled", "disabled", "required", "optional")
# Words and model numbers seldom change between letters and digits, or to a capital, as often as a key does.
KEY_LIKE = re.compile(
    r"[^\W_]{24}|\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-"
    r"|(?=[^\W_]{9})(?:[^\W_]{1,12}?(?:(?<=\d)(?=[A-Za-z])|(?<=[A-Za-z])(?=\d)|(?<=[a-z])(?=[A-Z]))){3}"
)
NOTICE = f"Part of your text looked like a key or a password, so it was saved as {MASK}."
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")

_learned: frozenset[str] = frozenset()


def learn(secrets: Iterable[str]) -> None:
    """Adds secrets that live in the database. `redact` serves logging too, so it can't go and query for them."""
    global _learned
    _learned |= frozenset(secrets)


def secrets_among(variables: Mapping[str, str]) -> Iterator[str]:
    """Values that are called secret or look it, and the passwords in URLs. A GPU's name or a role is left alone."""
    for name, value in variables.items():
        named = SECRET_WORD.search(name) and value.casefold() not in SWITCHES
        calls_itself_so = " " not in value and any(word[0].casefold() != "auth" for word in SECRET_WORD.finditer(value))
        if named or calls_itself_so or KEY_LIKE.search(value):
            yield value
        yield from (match[2] for match in URL_PASSWORD.finditer(value))


def notice(*typed: str) -> str:
    """What to tell the writer of these texts: "" if they are saved as typed."""
    if any(redact(text).count(MASK) > text.count(MASK) for text in typed):
        return NOTICE
    return ""


def redact(text: str) -> str:
    """Also replaces the characters that a database can't store."""
    text = UNSTORABLE.sub("\ufffd", text)
    urls = (settings.DEMAND_URL, *settings.POOL_QUEUES.values(), *settings.ALERT_URLS)
    for secret in _known(_configured(), urls, _learned):
        text = text.replace(secret, MASK)
    return NAMED_SECRET.sub(rf"\1{MASK}", URL_PASSWORD.sub(rf"\1{MASK}", text))


def _configured() -> tuple[str, ...]:
    database_password = str(settings.DATABASES["default"].get("PASSWORD") or "")
    keys = (settings.VAST_API_KEY, settings.OPENAI_API_KEY, settings.SECRET_KEY)
    return (*keys, database_password, settings.HEARTBEAT_URL, *settings.ALERT_URLS)


@lru_cache(maxsize=4)
def _known(configured: tuple[str, ...], urls: tuple[str, ...], learned: frozenset[str]) -> list[str]:
    passwords = [match[2] for text in (*urls, *learned) for match in URL_PASSWORD.finditer(text)]
    secrets = {*configured, *learned, *passwords, *map(unquote, (*passwords, *learned))}
    # Longest first, so that a secret that holds another is masked whole.
    return sorted((secret for secret in secrets if len(secret) >= SHORTEST_SECRET), key=len, reverse=True)
