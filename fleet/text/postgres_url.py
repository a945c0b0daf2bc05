"""PostgreSQL URLs as people and other programs write them. An error names the setting and never repeats its value."""

import re
from urllib.parse import quote, unquote

from fleet.errors import FleetError

SCHEME = re.compile(r"(?:postgres(?:ql)?(?:\+\w+)?|yugabyte(?:db)?)://", re.IGNORECASE)
PORT = r"0*(?:[1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"
HOST = rf"(?:\[[\w:.%]+\]|[^\s:\[\]/?@,]*)(?::{PORT})?"
# The login runs to the first @ that an address follows, so that a password needs no escaping.
URL = re.compile(
    rf"{SCHEME.pattern}(?:(?P<user>[^:/?]*)(?::(?P<password>.*?))?@)??(?P<hosts>{HOST}(?:,{HOST})*)"
    r"(?P<database>/[^?@]*)?(?P<query>\?(?(database)(?:[\w-]+=.*|[^@]*)|[^@]*))?",
    re.IGNORECASE | re.ASCII,
)
# Options of Yugabyte's drivers and of Curio's connection pool, which libpq would refuse.
FOREIGN_OPTION = re.compile(
    r"load[_-]balance|topology[_-]keys|fallback_to_topology_keys_only|failed_host_reconnect_delay_secs|(yb|pool)_\w+"
)
SCHEMA_OPTIONS = ("search_path", "schema", "currentSchema")


def is_url(value: str) -> bool:
    return bool(SCHEME.match(value.strip()))


def standard(name: str, value: str) -> str:
    """The same URL, starting with postgresql:// and with its login escaped. `name` is the setting that holds it."""
    if not is_url(value):
        raise FleetError(f"{name} must look like postgresql://user:password@host:5432/database.")
    url = URL.fullmatch(value.strip())
    if not url:
        raise FleetError(f"{name} needs each host as host or host:port, with a port from 1 to 65535.")
    login = ":".join(_escaped(part) for part in url.group("user", "password") if part is not None)
    rest = f"{(url['database'] or '').rstrip('/')}{url['query'] or ''}".replace("@", "%40")
    return f"postgresql://{login}{'@' if login else ''}{url['hosts']}{rest}"


def parameters(name: str, text: str) -> dict[str, str]:
    """The arguments of `psycopg.connect`, and `search_path` if the URL names a schema: take that one out first."""
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    address, _, query = standard(name, text).partition("?")
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    options = {key: unquote(value) for key, _, value in pairs if not FOREIGN_OPTION.fullmatch(key)}
    schemas = [options.pop(key) for key in SCHEMA_OPTIONS if key in options]
    query = "&".join(f"{key}={quote(value, safe='')}" for key, value in options.items())
    try:
        found = {option: str(value) for option, value in conninfo_to_dict(f"{address}?{query}").items()}
    except (ProgrammingError, UnicodeError) as error:
        # libpq's other messages quote the URL, password included.
        option = re.search(r'URI query parameter: ("\w+")', str(error))
        if option:
            cause = f"PostgreSQL doesn't understand its option {option[1]}"
        else:
            cause = "write % as %25, a space as %20"
        raise FleetError(f"{name} can't be read: {cause}.") from None
    return found | ({"search_path": schemas[0]} if schemas else {})


def _escaped(part: str) -> str:
    try:
        return quote(unquote(part, errors="strict"), safe="")
    except UnicodeDecodeError:
        return quote(part, safe="")  # its % wasn't meant as an escape
