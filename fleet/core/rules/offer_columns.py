"""The columns of an offer. The table that a query reads and the `where` of a rule both come from this list."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fleet.core import estimates, slots
from fleet.core.values.market import Quote
from fleet.core.values.snapshot import Snapshot

HOURS_TO_REPAY_START = 12


@dataclass(frozen=True, slots=True)
class OfferColumn:
    kind: type  # float stands for any number
    get: Callable[[Snapshot, Quote], Any]
    host_field: str = ""  # set where the column is simply that field of Host, by which vast.ai can search
    words: tuple[str, ...] = ()  # all that it can hold, if that is known


def _of_host(field: str, kind: type = float) -> OfferColumn:
    return OfferColumn(kind, lambda snapshot, quote: getattr(quote.host, field), field)


def _rental(snapshot: Snapshot, quote: Quote) -> str:
    if quote.price.is_bid:
        return "bid"
    return "on-demand"


def _usd_per_job(snapshot: Snapshot, quote: Quote) -> float:
    """As for max_usd_per_job. The planner's figure moves with the queue, and a rule must not come and go with it."""
    start = estimates.start_usd(snapshot, quote.host, quote.price) / HOURS_TO_REPAY_START
    traffic = estimates.traffic_per_hour(snapshot, quote.host, quote.price)
    return (quote.price.per_hour + traffic + start) / estimates.host_rate(snapshot, quote.host)


def speed_source(snapshot: Snapshot, quote: Quote) -> str:
    """What its speed rests on: this machine's own work, that of the same GPU model, or nothing."""
    host = quote.host
    if slots.gain_is_guessed(snapshot, host.gpu_name, slots.for_launch(snapshot, host)):
        return "guess"
    if snapshot.machines.get(host.machine_id, estimates.UNTRIED).busy_gpu_hours:
        return "measured"
    if host.gpu_name in snapshot.trend.gpu_rates:
        return "same GPU"
    if snapshot.classes.get(host.hardware, estimates.UNTRIED).busy_gpu_hours:
        return "same GPU"
    return "guess"


COLUMNS = {
    "offer": OfferColumn(float, lambda snapshot, quote: quote.id),
    "machine": _of_host("machine_id"),
    "host": _of_host("host_id"),
    "gpus": _of_host("num_gpus"),
    "gpu": _of_host("gpu_name", str),
    "country": _of_host("country", str),
    "rental": OfferColumn(str, _rental, words=("bid", "on-demand")),
    "usd_per_hour": OfferColumn(float, lambda snapshot, quote: quote.price.per_hour),
    "usd_per_gpu_hour": OfferColumn(float, lambda snapshot, quote: quote.price.per_hour / max(quote.host.num_gpus, 1)),
    "on_demand_usd_per_hour": OfferColumn(float, lambda snapshot, quote: quote.price.on_demand.per_hour),
    "usd_per_tb": OfferColumn(float, lambda snapshot, quote: quote.price.dearest_per_tb),
    "jobs_per_hour": OfferColumn(float, lambda snapshot, quote: round(estimates.host_rate(snapshot, quote.host))),
    "usd_per_job": OfferColumn(float, _usd_per_job),
    "speed": OfferColumn(str, speed_source, words=("measured", "same GPU", "guess")),
    "boot_minutes": OfferColumn(float, lambda snapshot, quote: round(estimates.boot_minutes(snapshot, quote.host))),
    "ram_gb": _of_host("cpu_ram_gb"),
    "vram_gb": _of_host("gpu_ram_gb"),
    "cores": _of_host("cpu_cores"),
    "download_mbps": _of_host("download_mbps"),
    "cuda": _of_host("cuda"),
    "compute_capability": _of_host("compute_capability"),
    "reliability": _of_host("reliability"),
    "verified": _of_host("verified", bool),
    "datacenter": _of_host("datacenter", bool),
}
