"""PostgreSQL URLs as people and other programs write them."""

import re
from typing import Any
from urllib.parse import quote, unquote

from django.core.exceptions import ImproperlyConfigured

# The user and password run to the last @, so that a password needs no escaping.
URL = re.compile(
    r"(?:postgres(?:ql)?(?:\+\w+)?|yugabyte(?:db)?)://"
    r"(?:(?P<user>[^:/?]*)(?::(?P<password>.*))?@)?(?P<hosts>[^/?]*)(?P<database>[^?]*)(?P<query>\?.*)?",
    re.IGNORECASE,
)
HOST = re.compile(r"(?:\[[\w:.%]+\]|[^\s:\[\]]*)(?::(?P<port>[0-9]{1,5}))?")
LOAD_BALANCE = re.compile(r"(?<=[?&])load[_-]balance=[^&]*&?")
DEFAULT_OPTIONS = {"connect_timeout": "10", "application_name": "fleetwarden"}


def is_url(value: str) -> bool:
    return URL.fullmatch(value) is not None


def standard_url(name: str, value: str) -> str:
    url = URL.fullmatch(value)
    if not url:
        raise ImproperlyConfigured(f"{name} must look like postgresql://user:password@host:5432/database.")
    for host in map(HOST.fullmatch, url["hosts"].split(",")):
        if not host or not 0 < int(host["port"] or 5432) < 65536:
            raise ImproperlyConfigured(f"{name} needs each host as host or host:port, with a port from 1 to 65535.")
    login = ":".join(_escaped(part) for part in url.group("user", "password") if part is not None)
    address = f"{url['hosts']}{url['database'].rstrip('/')}{url['query'] or ''}"
    return f"postgresql://{login}@{address}" if login else f"postgresql://{address}"


def django_database(name: str, value: str) -> dict[str, Any]:
    # Only Yugabyte's own drivers know that option, which comes along with a URL copied from Curio.
    options = DEFAULT_OPTIONS | _parameters(name, LOAD_BALANCE.sub("", standard_url(name, value)).rstrip("?&"))
    if "dbname" not in options:
        raise ImproperlyConfigured(f"{name} names no database. End it with one, as in /fleetwarden.")
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": options.pop("dbname"),
        **{part.upper(): options.pop(part, "") for part in ("user", "password", "host", "port")},
        "OPTIONS": options,
        # Without these, django-q2 would reconnect at every poll of its queue.
        "CONN_MAX_AGE": 60,
        "CONN_HEALTH_CHECKS": True,
    }


def _escaped(part: str) -> str:
    try:
        return quote(unquote(part, errors="strict"), safe="")
    except UnicodeDecodeError:
        return quote(part, safe="")  # its % wasn't meant as an escape


def _parameters(name: str, url: str) -> dict[str, str]:
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    try:
        return {option: str(value) for option, value in conninfo_to_dict(url).items()}
    except (ProgrammingError, UnicodeError) as error:
        # libpq's other messages quote the URL, password included.
        option = re.search(r'URI query parameter: ("\w+")', str(error))
        cause = f"PostgreSQL doesn't understand its option {option[1]}" if option else "write % as %25, a space as %20"
        raise ImproperlyConfigured(f"{name} can't be read: {cause}.") from None
