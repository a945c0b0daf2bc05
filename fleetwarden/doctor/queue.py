"""Checks of the work queue, and of what a rented worker needs in order to join it."""

import ipaddress
import re
from collections.abc import Iterator

from django.conf import settings

from fleet import checkin
from fleet.account import connections
from fleet.controls.policy import bid_warning
from fleet.demand import urls
from fleet.demand.source import Advice, Advising, DemandError
from fleet.models import Policy, policy_checks
from fleetwarden.doctor.finding import Finding, ok, skipped, warning

# Each kind of DEMAND_URL that has a preset of the same name, and the variable that gives its workers their broker.
BROKER_VARIABLES = {"rq": "RQ_REDIS_URL", "celery": "CELERY_BROKER_URL"}
REQUIRED_VARIABLE = re.compile(r"\$\{(\w+):\?")
SET_BY_VAST = ("CONTAINER_ID", "GPU_COUNT", "PUBLIC_IPADDR")


def demand() -> Finding:
    source = connections.demand_source()
    reading = source.read()
    queue = "The queue" if settings.DEMAND_URL else "The simulated queue"
    running = "an unknown number" if reading.running is None else reading.running
    workers = "doesn't list its workers" if reading.workers is None else f"lists {len(reading.workers)} workers"
    text = f"{queue} has {reading.pending} jobs pending and {running} running, and {workers}."
    return _finding(source.advice() if isinstance(source, Advising) else [], text, always=True)


def broker() -> Finding:
    if urls.scheme(settings.DEMAND_URL).rpartition("+")[2] not in urls.PORTS:
        return skipped("DEMAND_URL names no Redis and no RabbitMQ.")
    ours, name = urls.broker(settings.DEMAND_URL), BROKER_VARIABLES.get(_kind(), "")
    if not (url := Policy.current().variables.get(name)):
        return _finding(
            list(_exposure(ours, "DEMAND_URL")), "Fleetwarden reaches the broker with a password, over TLS."
        )
    try:
        theirs = urls.broker(url)
    except DemandError:
        theirs = None
    if theirs is None or "+" in urls.scheme(url):
        return warning(f"{name} in Policy isn't a broker's URL.", "Write it like rediss://:PASSWORD@HOST:6379/0.")
    # What this server says to a broker in its own network crosses no stranger's.
    advice = [] if _is_private(ours.host) else list(_exposure(ours, "DEMAND_URL"))
    advice += [*_exposure(theirs, name), *_mismatches(ours, theirs, name)]
    return _finding(advice, "Workers reach the broker with a password, over TLS.")


def start_script() -> Finding:
    policy = Policy.current()
    if not policy.start_script:
        if _kind() in BROKER_VARIABLES and not policy.template_hash:
            text = "Policy has no start script, so the image must start a worker under its FLEET_WORKER_NAME."
            return warning(text, f"Run `{settings.PROGRAM} policy --preset {_kind()}`.")
        return skipped("Policy has no start script, so the image or the template starts the worker.")
    at_launch = {*policy_checks.SET_AT_LAUNCH, *SET_BY_VAST, *checkin.environment(""), *connections.queue_environment()}
    required = dict.fromkeys(REQUIRED_VARIABLE.findall(policy.start_script))
    missing = [name for name in required if name not in at_launch and not policy.variables.get(name)]
    advice = [Advice(f"The script needs {name}, which no worker would get.", _where_to_set(name)) for name in missing]
    return _finding(advice, "Workers get every variable that the script requires.")


def bids() -> Finding:
    policy = Policy.current()
    if text := bid_warning(policy):
        return warning(text, "Make sure of that, since doctor can't see it, or turn use_bids off. See docs/bids.md.")
    if not policy.use_bids:
        return skipped("Policy's use_bids is off.")
    return skipped("Bids are on. doctor can't see whether this queue runs an evicted job again.")


def _kind() -> str:
    return urls.scheme(settings.DEMAND_URL).partition("+")[0]


def _exposure(broker: urls.Broker, name: str) -> Iterator[Advice]:
    if not broker.password or (broker.username, broker.password) == ("guest", "guest"):
        yield Advice(
            f"{name} has no password of its own, so whoever reaches the broker can read and add jobs.",
            "Give the broker a long password before you open it to rented hosts.",
        )
    if not broker.tls:
        yield Advice(
            f"{name} doesn't use TLS, so the password and the jobs travel unencrypted.",
            f"Turn TLS on, and write {broker.protocol}s://.",
        )
    elif not broker.verified or (name == "CELERY_BROKER_URL" and _leaves_the_check_to_celery(broker)):
        yield Advice(f"{name} doesn't check the broker's certificate.", "Give it the option ssl_cert_reqs=required.")


def _leaves_the_check_to_celery(broker: urls.Broker) -> bool:
    """Which makes none unless it is asked to."""
    return broker.is_redis and "ssl_cert_reqs" not in broker.options


def _mismatches(ours: urls.Broker, theirs: urls.Broker, name: str) -> Iterator[Advice]:
    if _is_private(theirs.host):
        yield Advice(
            f"{name} names an address that a rented host can't reach without a tunnel.",
            "Give the broker's public address.",
        )
    if _database(ours) != _database(theirs):
        yield Advice(
            f"{name} and DEMAND_URL name different databases, so the workers would never be seen.",
            "Give both URLs the same database after the host.",
        )


def _database(broker: urls.Broker) -> tuple[bool, str]:
    return broker.is_redis, broker.path.strip("/") or ("0" if broker.is_redis else "/")


def _is_private(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".internal"))


def _where_to_set(name: str) -> str:
    if name.startswith("FLEET_CHECKIN"):
        return "Set PUBLIC_URL, where workers check in."
    if name == "FLEET_QUEUES":
        return "Choose the preset of the queue that DEMAND_URL names."
    return f"Add {name}=… to Policy's environment, unless the image sets it."


def _finding(advice: list[Advice], good: str, *, always: bool = False) -> Finding:
    if not advice:
        return ok(good)
    texts, fixes = [each.text for each in advice], dict.fromkeys(each.fix for each in advice)
    return warning(" ".join([good, *texts] if always else texts), " ".join(fixes))
