"""Which offers may be rented at all, whatever room the limits leave, and whether a chosen one has changed."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from fleet.core.forecast.need import outlook
from fleet.core.money.limits import ROUNDING, shortest_stay
from fleet.core.pools import all_workers
from fleet.core.rules import avoiding, is_unwanted_bid, same_gpu
from fleet.core.rules.bounds import launch_ban
from fleet.core.values.market import Host, Quote, RentalStatus
from fleet.core.values.policy import PolicyValues, RuleKind, RuleTerms
from fleet.core.values.slots import least_vram_gb
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.timeouts import contract_margin
from fleet.core.values.words import dollars, plural, rule_named
from fleet.core.values.worker import Worker

LEAST_BID = 0.001  # that vast.ai takes, in dollars an hour


class ExclusionKind(StrEnum):
    FILTER = "outside Policy's offer filter"
    PRICE = "over max_offer_usd_per_hour"
    TRAFFIC = "with traffic over max_usd_per_tb"
    BAN = "banned"
    OURS = "on GPUs that we already rent"
    CONTRACT = "with a contract that ends too soon"
    RULE = "kept out by a rule"
    BID = "with a bid that may not be placed"


@dataclass(frozen=True, slots=True)
class Exclusion:
    """Why an offer may not be rented."""

    phrase: str
    kind: ExclusionKind = ExclusionKind.FILTER

    def __str__(self) -> str:
        return self.phrase


BIDS_ARE_OFF = "it is a bid, and use_bids is off"


def exclusion(snapshot: Snapshot, quote: Quote, now: datetime) -> Exclusion | None:
    """None when the offer may be rented."""
    return _unfit(snapshot, quote, now) or _avoided(snapshot, quote, now)


def unwelcome(snapshot: Snapshot, worker: Worker, now: datetime) -> str:
    """Why only a person may resume this draining worker, or ""."""
    if worker.status is RentalStatus.STOPPED:
        return "it is stopped"
    ban = snapshot.bans.get(worker.host.machine_id)
    if ban and ban.holds(now):
        return "its machine is banned"
    if worker.tally.replaced:
        return "it was replaced, or released to make way"
    if is_unwanted_bid(snapshot, worker):
        return BIDS_ARE_OFF
    rule = avoiding(snapshot, worker.quote, now)
    if rule:
        return f"it is {_by_rule(rule)}"
    if launch_ban(snapshot, now):
        return "a rule forbids launches"
    if snapshot.rollout and not snapshot.rollout.halted and worker.version != snapshot.rollout.version:
        return "a rollout is replacing its version"
    if not worker.tally.may_finish:
        return "a person, a fault or a limit released it"
    return ""


def share_gpus(one: Host, other: Host) -> bool:
    """Where vast.ai doesn't name the GPUs, any two shares of a machine may overlap."""
    if one.machine_id != other.machine_id:
        return False
    return not one.gpu_ids or not other.gpu_ids or not set(one.gpu_ids).isdisjoint(other.gpu_ids)


def _unfit(snapshot: Snapshot, quote: Quote, now: datetime) -> Exclusion | None:
    policy = snapshot.policy
    host = quote.host
    reason = _filtered(policy, host)
    if reason:
        return Exclusion(reason)
    if quote.price.is_bid and not policy.use_bids:
        return Exclusion(BIDS_ARE_OFF, ExclusionKind.BID)
    if quote.price.is_bid and bid_flaw(quote):
        return Exclusion(bid_flaw(quote), ExclusionKind.BID)
    if 0 < quote.disk_gb < policy.disk_gb:
        return Exclusion(f"{quote.disk_gb:.0f} GB of disk, under {policy.disk_gb}")
    most = policy.max_offer_usd_per_hour
    if quote.price.per_hour > most + ROUNDING:
        phrase = f"{dollars(quote.price.per_hour)}/h, over max_offer_usd_per_hour ({dollars(most)})"
        return Exclusion(phrase, ExclusionKind.PRICE)
    if quote.price.dearest_per_tb > policy.max_usd_per_tb + ROUNDING:
        most = policy.max_usd_per_tb
        phrase = f"{dollars(quote.price.dearest_per_tb)} a TB of traffic, over max_usd_per_tb ({dollars(most)})"
        return Exclusion(phrase, ExclusionKind.TRAFFIC)
    return _unavailable(snapshot, quote, now)


def _unavailable(snapshot: Snapshot, quote: Quote, now: datetime) -> Exclusion | None:
    host = quote.host
    ban = snapshot.bans.get(host.machine_id)
    if ban and ban.holds(now):
        return Exclusion(f"machine {host.machine_id} is banned: {ban.reason}", ExclusionKind.BAN)
    for worker in all_workers(snapshot):
        if worker.host.machine_id == host.machine_id and share_gpus(worker.host, host):
            return Exclusion(f"shares GPUs with our {worker.title.lower()}", ExclusionKind.OURS)
    most = snapshot.policy.max_instances_per_host
    if most and host.host_id and sum(each.host.host_id == host.host_id for each in snapshot.workers) >= most:
        return Exclusion(f"we have {plural(most, 'instance')} with its host (max_instances_per_host)")
    if quote.ends_at and quote.ends_at < now + shortest_stay(snapshot, host) + contract_margin(snapshot.policy):
        return Exclusion("its contract ends too soon", ExclusionKind.CONTRACT)
    return None


def _filtered(policy: PolicyValues, host: Host) -> str:
    for has, least, unit in (
        (host.cpu_ram_gb, policy.min_ram_gb, "GB of RAM"),
        (host.gpu_ram_gb, least_vram_gb(policy), "GB of VRAM"),
        (host.cpu_cores, policy.min_cpu_cores, "cores"),
        (host.download_mbps, policy.min_download_mbps, "Mbit/s"),
        (host.cuda, policy.min_cuda, "as its CUDA version"),
        (host.reliability, policy.min_reliability, "reliability"),
    ):
        if has < least:
            return f"{has:.4g} {unit}, under {least:g}"
    if host.num_gpus > (policy.max_gpus_per_instance or host.num_gpus):
        return f"{plural(host.num_gpus, 'GPU')}, over max_gpus_per_instance"
    if policy.verified_only and not host.verified:
        return "not verified"
    if policy.gpu_names and not any(same_gpu(name, host.gpu_name) for name in policy.gpu_names):
        return "not one of the allowed GPU models"
    return _cannot_run_the_image(policy, host)


def _cannot_run_the_image(policy: PolicyValues, host: Host) -> str:
    """What an offer doesn't say is left to the search, which filters on the same fields."""
    generation = host.compute_capability
    if 0 < generation < policy.min_compute_capability:
        return f"GPU generation {generation:g}, under min_compute_capability ({policy.min_compute_capability:g})"
    if policy.max_compute_capability is not None and generation > policy.max_compute_capability:
        return f"GPU generation {generation:g}, over max_compute_capability ({policy.max_compute_capability:g})"
    if policy.cpu_arch and host.cpu_arch not in ("", policy.cpu_arch):
        return f"a CPU that isn't {policy.cpu_arch} (cpu_arch)"
    if policy.gpu_arch and host.gpu_arch not in ("", policy.gpu_arch):
        return f"a GPU that isn't from {policy.gpu_arch} (gpu_arch)"
    return ""


def _avoided(snapshot: Snapshot, quote: Quote, now: datetime) -> Exclusion | None:
    if not snapshot.rules:
        return None
    rule = avoiding(snapshot, quote, now)
    if rule is None or (not rule.confirmed and _only_avoided_offers_can_help(snapshot, now)):
        return None
    return Exclusion(_by_rule(rule), ExclusionKind.RULE)


def _by_rule(rule: RuleTerms) -> str:
    if rule.kind is RuleKind.AVOID:
        return f"avoided by {rule_named(rule.id)}"
    return f"not allowed by {rule_named(rule.id)}"


def _only_avoided_offers_can_help(snapshot: Snapshot, now: datetime) -> bool:
    others = (quote for quote in snapshot.quotes if not avoiding(snapshot, quote, now))
    return all(_unfit(snapshot, quote, now) for quote in others) and outlook(snapshot, now).late


def repriced(chosen: Quote, current: Quote, tolerance: float) -> tuple[Quote, str]:
    """The offer as it stands, on the chosen terms, and why it is no longer the one that was chosen, if it isn't.

    A bid is never raised to meet a floor, which may be the echo of a bid of ours.
    """
    if chosen.price.is_bid:
        bid = chosen.price.gpu_per_hour
        current = current.at_bid(bid)
        flaw = bid_flaw(current)
        if flaw:
            return current, f"Offer {current.id} has changed: {flaw}."
    was = chosen.price.per_hour
    now = current.price.per_hour
    if now > was * tolerance:
        return current, f"Offer {current.id} has gone up from {dollars(was, 3)}/h to {dollars(now, 3)}/h."
    return current, ""


def bid_flaw(quote: Quote) -> str:
    """Why this bid can't be placed, as a short phrase, or ""."""
    bid = quote.price.gpu_per_hour
    on_demand = quote.price.on_demand_per_hour or 0.0
    if quote.min_bid is None:
        return "it names no lowest bid"
    if bid > on_demand:
        return f"a bid of {dollars(bid, 3)}/h is above its on-demand price of {dollars(on_demand, 3)}/h"
    least = max(quote.min_bid, LEAST_BID)
    if not bid >= least:  # not `<`, which a NaN would pass
        return f"a bid of {dollars(bid, 3)}/h is under its lowest bid of {dollars(least, 3)}/h"
    return ""
