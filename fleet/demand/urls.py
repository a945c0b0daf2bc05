"""DEMAND_URL as people write it. No error repeats any of it but the name of an option."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from fleet.demand.source import DemandError, address, split_url
from fleet.errors import FleetError
from fleet.text import postgres_url

POSTGRES = ("postgresql", "postgres", "yugabyte", "yugabytedb")
# SQLAlchemy names its driver in the scheme.
SQL_DRIVER = re.compile(r"(postgres(?:ql)?)\+\w+$")
PORTS = {"redis": 6379, "rediss": 6379, "amqp": 5672, "amqps": 5671}
TLS_OPTIONS = ("ssl_ca_certs", "ssl_cert_reqs", "ssl_certfile", "ssl_keyfile")
# The login runs to the last @, so that a password needs no escaping, unless that @ is in an option's value.
LOGIN = re.compile(r"(?P<user>[^:/?]*)(?::(?P<password>(?:(?!\?\w+=).)*))?@(?P<rest>[^@]*)")
MAX_QUEUES = 50


@dataclass(frozen=True, kw_only=True)
class Broker:
    """Where a Redis or a RabbitMQ is."""

    protocol: str  # a key of PORTS
    host: str
    port: int
    address: str
    username: str = field(repr=False)
    password: str = field(repr=False)
    path: str
    options: Mapping[str, str]

    @property
    def is_redis(self) -> bool:
        return self.protocol.startswith("redis")

    @property
    def title(self) -> str:
        return f"{'Redis' if self.is_redis else 'RabbitMQ'} at {self.address}"

    @property
    def db(self) -> int:
        return int(self.path.rstrip("/") or 0)

    @property
    def tls(self) -> bool:
        return self.protocol in ("rediss", "amqps")

    @property
    def verified(self) -> bool:
        return self.options.get("ssl_cert_reqs", "").lower() not in ("none", "cert_none")

    def queues(self, default: str) -> tuple[str, ...]:
        names = (name.strip() for name in self.options.get("queue", "").split(","))
        return tuple(dict.fromkeys(filter(None, names))) or (default,)


def scheme(url: str) -> str:
    written, found, _ = url.strip().partition("://")
    if found:
        return SQL_DRIVER.sub(r"\1", written.lower())
    return ""


def inner(url: str) -> str:
    """Without the `sql+` or the like that says how to read it."""
    return url.partition("+")[2]


def broker(url: str) -> Broker:
    protocol = scheme(url).rpartition("+")[2]
    if protocol not in PORTS:
        raise DemandError("A broker's URL must start with redis://, rediss://, amqp:// or amqps://.")
    url = _with_escaped_login(url.strip())
    _require_host(url)
    parts = split_url(url.replace("#", "%23"))
    options: dict[str, str] = {}
    for name, _, value in (pair.partition("=") for pair in parts.query.split("&") if pair):
        if name in options and name != "queue":
            raise DemandError("DEMAND_URL gives an option twice.")
        options[name] = f"{options[name]},{unquote(value)}" if name in options else unquote(value)
    return Broker(
        protocol=protocol,
        host=parts.hostname or "",
        port=parts.port or PORTS[protocol],
        address=address(parts),
        username=unquote(parts.username or ""),
        password=unquote(parts.password or ""),
        path=unquote(parts.path[1:]),
        options=options,
    )


# Each of the following checks one kind of URL, and returns it in its standard form.


def postgres(url: str) -> str:
    try:
        return postgres_url.standard("DEMAND_URL", url)
    except FleetError as error:
        raise DemandError(str(error)) from None


def sql(url: str) -> str:
    return f"sql+{postgres(inner(url))}"


def http(url: str) -> str:
    _require_host(url)
    return f"{scheme(url)}://{url.partition('://')[2]}"


def rq(url: str) -> str:
    return _broker_with(url, "queue", "prefix")


def celery(url: str) -> str:
    found = broker(url)
    if not re.fullmatch(r"[0-9]{1,9}", found.options.get("visibility_timeout", "0")):
        raise DemandError("DEMAND_URL's visibility_timeout must be a whole number of seconds, such as 43200.")
    return _broker_with(url, "queue", *(("prefix", "sep", "visibility_timeout") if found.is_redis else ()))


def redis(url: str) -> str:
    options = broker(url).options
    if options.get("list"):
        return _broker_with(url, "list", "processing")
    if options.get("stream") and options.get("group"):
        return _broker_with(url, "stream", "group")
    raise DemandError(
        "DEMAND_URL must end with ?list=KEY or ?stream=KEY&group=NAME. "
        "For RQ, start it with rq+redis://, and for Celery with celery+redis://."
    )


def _broker_with(url: str, *known: str) -> str:
    found = broker(url)
    known += TLS_OPTIONS if found.tls else ()
    for name in found.options:
        if name not in known:
            if re.fullmatch(r"[a-z_]{1,30}", name):
                which = f"the option {name}"
            else:
                which = "one of its options"
            raise DemandError(f"DEMAND_URL can't have {which}. It takes {', '.join(known)}.")
    if found.is_redis and not re.fullmatch(r"[0-9]{0,5}/?", found.path):
        raise DemandError(f"DEMAND_URL takes the database's number after the host, as in /0?{known[0]}=jobs.")
    if len(found.queues("")) > MAX_QUEUES:
        raise DemandError(f"DEMAND_URL may name {MAX_QUEUES} queues at most.")
    return _with_escaped_login(url)


def _with_escaped_login(url: str) -> str:
    rest = url.partition("://")[2]
    login = LOGIN.fullmatch(rest)
    if login:
        parts = (_escaped(part) for part in login.group("user", "password") if part is not None)
        rest = f"{':'.join(parts)}@{login['rest']}"
    return f"{scheme(url)}://{rest}"


def _escaped(part: str) -> str:
    try:
        return quote(unquote(part, errors="strict"), safe="")
    except UnicodeDecodeError:
        return quote(part, safe="")  # its % wasn't meant as an escape


def _require_host(url: str) -> None:
    parts = split_url(url)
    try:
        sound = parts.hostname and parts.hostname.encode("idna") and parts.port != 0
    except ValueError:
        sound = False
    if not sound or re.search(r"\s", url.replace(", ", ",")):
        raise DemandError("DEMAND_URL needs a host name, a port from 1 to 65535 if any, and no spaces.")
