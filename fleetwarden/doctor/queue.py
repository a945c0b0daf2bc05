"""Checks of the work queue, and of what a rented worker needs in order to join it."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from django.conf import settings

from fleet import checkin, pools, store
from fleet.account import connections
from fleet.controls.policy import bid_warning
from fleet.controls.presets import PRESETS
from fleet.core.guard import allowance
from fleet.core.values.words import plural
from fleet.demand import urls
from fleet.demand.source import Advice, Advising, DemandError
from fleet.models import Policy, policy_checks
from fleet.workers import flaws, launch
from fleet.workers import tunnel as tunnels
from fleetwarden.doctor.finding import Finding, command, failure, ok, skipped, warning

# Each kind of DEMAND_URL that has a preset of the same name, and the variable that gives its workers their broker.
BROKER_VARIABLES = {"rq": "RQ_REDIS_URL", "celery": "CELERY_BROKER_URL"}
REQUIRED_VARIABLE = re.compile(r"\$\{(\w+):\?")
WELL_GUARDED = "with a password, over TLS"
SET_BY_VAST = ("CONTAINER_ID", "GPU_COUNT", "PUBLIC_IPADDR")


def demand() -> Finding:
    policy = Policy.current()
    connections.check_queue_is_its_own(policy, (each for each in Policy.of_each_pool() if each.pool != policy.pool))
    source = connections.demand_source()
    reading = source.read()
    queue = "The queue" if pools.demand_url() else "The simulated queue"
    running = "an unknown number" if reading.running is None else reading.running
    workers = "doesn't list its workers"
    if reading.workers is not None:
        workers = f"lists {plural(len(reading.workers), 'worker')}"
    text = f"{queue} has {plural(reading.pending, 'job')} pending and {running} running, and {workers}."
    return _finding(source.advice() if isinstance(source, Advising) else [], text, always=True)


def broker() -> Finding:
    return broker_of(Policy.current())


def broker_of(policy: Policy) -> Finding:
    if urls.scheme(pools.demand_url()).rpartition("+")[2] not in urls.PORTS:
        return skipped("DEMAND_URL names no Redis and no RabbitMQ.")
    ours = urls.broker(pools.demand_url())
    named = (name for name, value in policy.variables.items() if urls.scheme(value) in urls.PORTS)
    name = BROKER_VARIABLES.get(_kind()) or next(named, "")
    url = policy.variables.get(name)
    if not url and flaws.is_private(ours.host):
        if "TUNNEL_FORWARDS" in policy.variables:
            return ok("The broker is private, and the workers have a tunnel.")
        text = "The broker has a private address, which a rented host can't reach."
        return warning(text, "Set up a tunnel, or give the workers a public address with TLS.")
    if not url:
        return _finding(list(_exposure(ours, "DEMAND_URL")), f"Fleetwarden reaches the broker {WELL_GUARDED}.")
    try:
        theirs = urls.broker(url)
    except DemandError:
        theirs = None
    if theirs is None or "+" in urls.scheme(url):
        return warning(f"{name} in Policy isn't a broker's URL.", "Write it like rediss://:PASSWORD@HOST:6379/0.")
    advice: list[Advice] = []
    # What this server says to a broker in its own network crosses no stranger's.
    if not flaws.is_private(ours.host):
        advice += _exposure(ours, "DEMAND_URL")
    if _is_forwarded(theirs, policy):
        way = "through the tunnel"
    else:
        way = WELL_GUARDED
        advice += _out_of_reach(theirs, name, policy) or _exposure(theirs, name)
    advice += [*_other_database(ours, theirs, name), *_no_login(ours, theirs, name)]
    return _finding(advice, f"Workers are set to reach the broker {way}.")


def tunnel() -> Finding:
    policy = Policy.current()
    if "TUNNEL_TARGET" not in policy.variables:
        return skipped("The workers have no tunnel.")
    if not policy.variables.keys() >= set(flaws.TUNNEL):
        return skipped("This tunnel forwards no port, or the image sets a part of it. Only a trial can test it.")
    stored = tunnels.Tunnel.of(policy.variables)
    host = stored.target.host
    try:
        stored.open_once()
    except tunnels.Unreachable as error:
        return warning(str(error), "Check the address. If only outsiders can reach it, a trial will test it.")
    if flaws.is_private(host) and not flaws.is_private(urlsplit(settings.VAST_URL).hostname or ""):
        text = f"The tunnel opens from here, but a rented host can't reach {host}."
        return warning(text, "Set it up again, with the SSH server's public address.")
    return ok(f"The workers' key opens {', '.join(each.destination for each in stored.forwards)} through {host}.")


def start_script() -> Finding:
    policy = Policy.current()
    snapshot = store.load()
    if bound := allowance.by_settings(snapshot):
        return failure(bound.refusal, "Correct that in the worker's description.")
    if snapshot.worker_flaws:
        return warning(" ".join(snapshot.worker_flaws), "Put that right when you next change the worker's settings.")
    if policy.start_script:
        return _own_script(policy)
    if preset := launch.preset_in_use(policy):
        return _preset_script(policy, preset)
    if _kind() in BROKER_VARIABLES and not policy.template_hash:
        text = "Policy has no start script, so the image must start a worker under its FLEET_WORKER_NAME."
        return warning(text, f"Describe the worker, or run {command(f'policy --preset {_kind()}')}.")
    return skipped("Policy has no start script, so the image or the template starts the worker.")


def serializer() -> Finding:
    chosen = flaws.rq_serializer(Policy.current())
    if _kind() != "rq" or chosen not in flaws.SERIALIZERS:
        return skipped("Only RQ's serializers json and pickle are checked.")
    from fleet.demand import rq_serializers  # it loads Redis's driver

    found = rq_serializers.of_waiting_jobs(pools.demand_url())
    for other in found.keys() - {chosen}:
        return failure(
            f"Workers use {chosen}, but {found[other]} of the {found.total()} waiting jobs that were looked at "
            f"are {other}. Rented workers would fail them.",
            "Enqueue with Queue(..., serializer=JSONSerializer), and use RQ_SERIALIZER=json once no pickled job waits.",
        )
    if chosen == "pickle":
        return warning(
            "With pickled jobs and results, a rented host can run code on every machine of yours that reads one.",
            "Enqueue with Queue(..., serializer=JSONSerializer), and set RQ_SERIALIZER=json.",
        )
    if not found:
        return skipped("No job waits, so RQ_SERIALIZER can't be checked.")
    return ok("The waiting jobs are JSON, as the workers expect.")


def bids() -> Finding:
    policy = Policy.current()
    if text := bid_warning(policy):
        return warning(text, "Make sure of that, since doctor can't see it, or turn use_bids off. See docs/bids.md.")
    if not policy.use_bids:
        return skipped("Policy's use_bids is off.")
    if policy.preset in ("rq", "celery") and not policy.start_script:
        if policy.retry_lost_jobs:
            return ok("Bids are on, and an evicted job runs again.")
        return warning("With bids, an eviction loses the job in hand.", "Turn retry_lost_jobs on, or use_bids off.")
    return skipped("Bids are on. doctor can't see whether this queue runs an evicted job again.")


def _preset_script(policy: Policy, preset: str) -> Finding:
    if PRESETS[preset].get("launch_type", policy.launch_type) != policy.launch_type:
        text = f"With launch_type={policy.launch_type}, the script may not start in the image's working folder."
        return warning(text, "Set launch_type=args in Policy, unless your jobs don't need it.")
    return ok(f"Workers get the script of the {preset} preset, and every variable that it needs.")


def _own_script(policy: Policy) -> Finding:
    given = {*policy_checks.SET_AT_LAUNCH, *SET_BY_VAST, *policy.variable_names}
    given.update(checkin.environment(""), connections.queue_environment(), launch.environment(policy))
    missing = [name for name in dict.fromkeys(REQUIRED_VARIABLE.findall(policy.start_script)) if name not in given]
    advice = [Advice(f"The script needs {name}, which no worker would get.", _where_to_set(name)) for name in missing]
    return _finding(advice, "Workers run your own start_script, and get every variable that it requires.")


def _kind() -> str:
    return urls.scheme(pools.demand_url()).partition("+")[0]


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


def _out_of_reach(broker: urls.Broker, name: str, policy: Policy) -> list[Advice]:
    if not flaws.is_private(broker.host):
        return []
    forwards = policy.variables.get("TUNNEL_FORWARDS", "").split()
    if forwards:
        port = forwards[0].partition(":")[0]
        return [Advice(f"{name} doesn't lead into the tunnel.", f"Write 127.0.0.1:{port} as its host and port.")]
    text = f"{name} names an address that a rented host can't reach without a tunnel."
    return [Advice(text, "Set up a tunnel, or give the broker's public address.")]


def _no_login(ours: urls.Broker, theirs: urls.Broker, name: str) -> Iterator[Advice]:
    if theirs.password == "PASSWORD" or (ours.password and not theirs.password):
        yield Advice(f"{name} lacks the broker's password.", "Write the workers' password before its @.")


def _other_database(ours: urls.Broker, theirs: urls.Broker, name: str) -> Iterator[Advice]:
    if _database(ours) != _database(theirs):
        yield Advice(
            f"{name} and DEMAND_URL name different databases, so the workers would never be seen.",
            "Give both URLs the same database after the host.",
        )


def _database(broker: urls.Broker) -> tuple[bool, str]:
    return broker.is_redis, broker.path.strip("/") or ("0" if broker.is_redis else "/")


def _is_forwarded(broker: urls.Broker, policy: Policy) -> bool:
    forwards = policy.variables.get("TUNNEL_FORWARDS", "").split()
    return broker.host in ("127.0.0.1", "localhost") and any(each.startswith(f"{broker.port}:") for each in forwards)


def _where_to_set(name: str) -> str:
    if name.startswith("FLEET_CHECKIN"):
        return "Set PUBLIC_URL, where workers check in."
    if name == "FLEET_QUEUES":
        return "Choose the preset of the queue that DEMAND_URL names."
    return f"Add {name}=… to Policy's environment, or name it in image_variables if the image sets it."


def _finding(advice: list[Advice], good: str, *, always: bool = False) -> Finding:
    if not advice:
        return ok(good)
    texts, fixes = [each.text for each in advice], dict.fromkeys(each.fix for each in advice)
    return warning(" ".join([good, *texts] if always else texts), " ".join(fixes))
