"""Whether renting provers for this Curio cluster is safe, and whether they would start."""

from collections.abc import Iterator

from django.conf import settings

from fleet import store
from fleet.account import connections
from fleet.core.curio import cluster, snark_market
from fleet.core.planner import selling
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot
from fleet.demand.curio import CurioSource
from fleet.demand.source import Advice
from fleet.models import Policy
from fleet.models.policy import CURIO_SIZES
from fleet.workers import launch
from fleetwarden.doctor.finding import Finding, command, failure, ok, skipped, warning

PARAMETERS_GB = 144
SPARE_DISK_GB = 25  # for the image, and what a proof writes
LONGEST_VALUE = 256
CUZK_PORT = ":9820"  # in a start script that runs cuzk, and so never joins the cluster
NOT_CURIO = "DEMAND_URL names no Curio cluster."


def safety() -> Finding:
    demand = _reading()
    if not demand or not demand.cluster:
        return skipped(NOT_CURIO)
    risks = list(cluster.risks(store.load(), demand))
    if risks:
        if any(risk.severity == "critical" for risk in risks):
            grade = failure
        else:
            grade = warning
        return grade(" ".join(risk.text for risk in risks), "See docs/curio.md.")
    exposure = cluster.exposure(demand.cluster)
    if not exposure:
        return ok("The cluster shows no sectors that a rented prover could endanger.")
    if CUZK_PORT in launch.start_script(Policy.current()):
        return ok(f"The cluster {exposure}, and the start script runs only cuzk, which can't touch them.")
    return warning(f"The cluster {exposure}. {cluster.ERASES}", f"Let no rented host join it: {cluster.SAFE_WAYS}")


def prover() -> Finding:
    demand = _reading()
    if not demand:
        return skipped(NOT_CURIO)
    policy = Policy.current()
    advice = [*_sizes(policy), *_login(policy), *_long_values(policy), *_rate(policy, demand)]
    if not advice:
        return ok("The disk and the download allow for Curio's proving parameters.")
    return warning(" ".join(each.text for each in advice), " ".join(each.fix for each in advice))


def _reading() -> Demand | None:
    source = connections.demand_source()
    if isinstance(source, CurioSource):
        return source.read()
    return None


def _sizes(policy: Policy) -> Iterator[Advice]:
    least = {"download_gb": PARAMETERS_GB, "disk_gb": PARAMETERS_GB + SPARE_DISK_GB}
    short = [name for name in least if getattr(policy, name) < least[name]]
    if short:
        has = " and ".join(f"{name} is {getattr(policy, name):g}" for name in short)
        wanted = " ".join(f"{name}={CURIO_SIZES[name]:g}" for name in short)
        replaces = " A new disk size replaces the running workers, a few at a time." * ("disk_gb" in short)
        yield Advice(
            f"A prover downloads about {PARAMETERS_GB} GB of proving parameters, but {has}.",
            f"Set these in the worker's description, or run {command(f'policy {wanted}')}.{replaces}",
        )


def _login(policy: Policy) -> list[Advice]:
    source = connections.demand_source()
    role = policy.variables.get("CURIO_DB_USER")
    if role and isinstance(source, CurioSource):
        return source.login_advice(role)
    return []


def _long_values(policy: Policy) -> Iterator[Advice]:
    names = [name for name, value in policy.variables.items() if len(value) > LONGEST_VALUE]
    if names:
        yield Advice(
            f"vast.ai may not pass on an environment value of over {LONGEST_VALUE} characters: {', '.join(names)}.",
            f"Split it into parts, as `{settings.PROGRAM} tunnel` does for TUNNEL_KEY.",
        )


def _rate(policy: Policy, demand: Demand) -> Iterator[Advice]:
    if demand.self_limited and not snark_market.can_price(Snapshot(policy=policy.values), demand):
        unrated = policy.usd_per_fil is None
        outcome = "it rents regardless" if selling.has_a_price(policy.values) else "the fleet doesn't grow for that"
        yield Advice(
            f"The cluster sells proofs, but the planner can't tell whether that pays, so {outcome}.",
            "Set usd_per_fil in Policy." if unrated else "Grant what the Demand check names.",
        )
