"""What in the worker's settings would waste a rental or give a password away. No sentence quotes a value."""

import ipaddress
import re
from collections.abc import Iterator
from urllib.parse import parse_qs

from django.conf import settings

from fleet import pools
from fleet.demand import urls
from fleet.models import Policy
from fleet.models.policy import HIDDEN, SECRET_FIELDS
from fleet.workers import assembly, launch

SERIALIZERS = ("json", "pickle")
SERIALIZER_OPTION = re.compile(r"(?:^|\s)(?:--serializer[\s=]|-S)\s*(\S*)")
SERIALIZER_CLASSES = {"rq.serializers.JSONSerializer": "json", "rq.serializers.DefaultSerializer": "pickle"}
TUNNEL = (*assembly.TUNNEL_LOGIN, "TUNNEL_FORWARDS")
SET_BY_VAST = ("CONTAINER_ID",)
# A value may be a command that holds a URL, or a list of URLs. Celery puts a prefix like db+ before some.
BETWEEN_URLS = re.compile(r"\s|[;,](?=\w{1,20}://)")
UNENCRYPTED_URL = re.compile(
    r"\b(redis|valkey|sentinel|amqp|pyamqp|librabbitmq|postgres|postgresql|http)(?:\+\w{1,20})?://(.*)", re.IGNORECASE
)
PRIVATE_DOMAINS = (".local", ".internal", ".localhost", ".home.arpa", ".ts.net")


def of(policy: Policy) -> tuple[str, ...]:
    """Each names its cure."""
    return (*_placeholders(policy), *_missing(policy), *_serializer(policy), *_passwords_in_the_clear(policy))


def is_private(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.lower().endswith(PRIVATE_DOMAINS)


def rq_serializer(policy: Policy) -> str:
    """The one that workers would use. RQ_OPTIONS comes last on their command line, so it wins."""
    named: list[str] = SERIALIZER_OPTION.findall(policy.variables.get("RQ_OPTIONS", ""))
    if named:
        return SERIALIZER_CLASSES.get(named[-1], named[-1])
    return policy.variables.get("RQ_SERIALIZER", "").lower()


def _placeholders(policy: Policy) -> Iterator[str]:
    for name in SECRET_FIELDS:
        if getattr(policy, name).strip() == HIDDEN:
            yield f"Policy's {name} is the word {HIDDEN}, which once replaced the real one. Set it again."


def _missing(policy: Policy) -> Iterator[str]:
    preset = launch.preset_in_use(policy)
    if not preset:
        return
    needs = assembly.RUNTIMES[preset].needs
    if "TUNNEL_TARGET" not in needs and not policy.variable_names.isdisjoint(TUNNEL):
        needs += TUNNEL
    missing = [name for name in needs if name not in policy.variable_names and name not in SET_BY_VAST]
    names = [name for name in missing if not name.startswith("FLEET_")]
    if names:
        yield (
            f"The {preset} preset needs {', '.join(names)}. Add to Policy's environment what is missing, "
            "or name it in image_variables if the image sets it."
        )
    if pools.queue_is_simulated():
        return  # The sandbox plays both the queue and the workers.
    if "FLEET_CHECKIN_URL" in missing and not settings.PUBLIC_URL:
        yield f"Workers of the {preset} preset are drained through check-ins. Set PUBLIC_URL on the server."
    if "FLEET_QUEUES" in missing and not urls.scheme(pools.demand_url()).startswith(f"{preset}+"):
        setting = pools.variable("DEMAND_URL")
        yield f"The {preset} preset needs a {setting} that starts with {preset}+. Choose the preset of your queue."


def _serializer(policy: Policy) -> Iterator[str]:
    if launch.preset_in_use(policy) != Policy.Preset.RQ:
        return
    variables = policy.variables
    chosen = variables.get("RQ_SERIALIZER")
    if chosen:
        if chosen.lower() not in SERIALIZERS:
            yield "RQ_SERIALIZER in Policy's environment must be json or pickle."
    elif "RQ_SERIALIZER" not in policy.variable_names and not SERIALIZER_OPTION.search(variables.get("RQ_OPTIONS", "")):
        yield (
            "The rq preset needs RQ_SERIALIZER in Policy's environment. Write json, and enqueue with RQ's "
            "JSONSerializer. With pickle, a rented host can run code on every machine of yours that reads a job."
        )


def _passwords_in_the_clear(policy: Policy) -> Iterator[str]:
    for name, value in policy.variables.items():
        if any(map(_exposes, BETWEEN_URLS.split(value))):
            yield (
                f"{name} in Policy's environment would send a password across the internet unencrypted. "
                f"Use TLS (rediss://, amqps:// or https://), or the tunnel that `{settings.PROGRAM} tunnel` sets up."
            )


def _exposes(word: str) -> bool:
    """Read by hand, because a password may hold whatever would upset a URL parser."""
    url = UNENCRYPTED_URL.search(word)
    if not url:
        return False
    login, _, place = url[2].rstrip("'\"").rpartition("@")
    if url[1].lower() == "http" and "/" in login:
        return False  # That @ is in the path or the query.
    address, _, query = place.partition("?")
    options = parse_qs(query)
    if url[1].lower().startswith("postgres") and options.get("sslmode") != ["disable"]:
        return False
    host = re.sub(r":\d*$", "", address.partition("/")[0]).strip("[]")
    return bool(login.partition(":")[2] or "password" in options) and not is_private(host)
