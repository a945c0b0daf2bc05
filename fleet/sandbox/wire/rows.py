"""Offers, instances and charges as vast.ai spells them."""

from datetime import datetime

from fleet.core.values.market import Charge, Host, Price, Quote
from fleet.sandbox.instance import HALTED, Instance, State
from fleet.sandbox.wire.http import Json
from fleet.sandbox.world import World

# Real replies hold secrets, so these do too. No test may find one in a prompt, a log or a page.
JUPYTER_TOKEN = "sandbox-jupyter-token-5f1c9d27"
INSTANCE_API_KEY = "sandbox-instance-key-8be04a63"
ACCOUNT_API_KEY = "sandbox-account-key-27d6c3f0"

ACTUAL_STATUS = {
    State.CREATED: "created",
    State.PULLING: "loading",
    State.EXITED: "exited",
    State.STOPPED: "exited",
    State.OUTBID: "exited",
    State.OFFLINE: "offline",
}


def offer(world: World, quote: Quote, *, for_bid: bool = False) -> Json:
    """A search for bids shows the lowest bid as the price, and no on-demand price."""
    host = quote.host
    if for_bid and quote.min_bid:
        price = quote.at_bid(quote.min_bid).price
    else:
        price = quote.price
    return {
        **_shared_fields(world, host, price, quote.ends_at),
        "min_bid": quote.min_bid,
        "is_bid": price.is_bid,
        "id": quote.id,
        "ask_contract_id": quote.id,
        "bundle_id": quote.id + 2_000_000_000,
        "gpu_ids": list(host.gpu_ids),
        "gpu_total_ram": round(host.gpu_ram_gb * 1000) * host.num_gpus,
        "disk_space": quote.disk_gb,
        "reliability": host.reliability,
        "rented": False,
        "external": None,
        "start_date": world.start.timestamp(),
        "instance": _rates(0, quote.price.disk_per_hour),
    }


def instance(world: World, instance: Instance) -> Json:
    rental = world.rental_of(instance)
    rates = instance.stretches[-1]
    assert rental.host and rental.price
    if instance.shown_state(world.time) in HALTED:
        wanted = "stopped"
    else:
        wanted = "running"
    return {
        **_shared_fields(world, rental.host, rental.price, rental.ends_at),
        "id": instance.id,
        "label": instance.label or None,
        "actual_status": _actual_status(instance, world.time),
        "min_bid": world.auction.shown_floor(world.share_of(instance), world.time),
        "is_bid": rental.is_bid,
        "intended_status": "running" if instance.start_queued else wanted,
        "cur_state": wanted,
        "next_state": wanted,
        "status_msg": rental.status_message or None,
        "gpu_totalram": round(rental.host.gpu_ram_gb * 1000) * rental.host.num_gpus,
        "gpu_temp": 40 + 35 * (rental.gpu_use or 0),
        "gpu_util": rental.gpu_use and 100 * rental.gpu_use,
        "disk_space": instance.disk_gb,
        "disk_usage": -1,
        "start_date": world.at(instance.rented_at).timestamp(),
        "image_uuid": instance.image,
        "ssh_host": rental.ssh_host,
        "ssh_port": rental.ssh_port,
        "jupyter_token": JUPYTER_TOKEN,
        "extra_env": [list(pair) for pair in instance.environment.items()],
        "onstart": instance.start_script or None,
        "instance": _rates(rates.gpu, rates.disk),
    }


def _actual_status(instance: Instance, time: float) -> str | None:
    state = instance.shown_state(time)
    if state is State.CREATED and len(instance.stretches) == 1:
        return None
    if state is State.OUTBID and not any(stretch.gpu for stretch in instance.stretches):
        return "loading"  # its container has never run
    return ACTUAL_STATUS.get(state, "running")


def charge(world: World, charge: Charge, instance: Instance) -> Json:
    bill = instance.bill(world.seconds(charge.start), world.seconds(charge.end))
    items = {"gpu": bill.gpu, "disk": bill.disk, "bwd": charge.download_usd, "bwu": charge.upload_usd}
    return {
        "type": "instance",
        "source": f"instance-{charge.instance_id}",
        "start": charge.start.timestamp(),
        "end": charge.end.timestamp(),
        "amount": round(charge.usd, 3),
        "metadata": {"label": charge.label or None},
        "items": [{"type": kind, "amount": round(usd, 3)} for kind, usd in items.items()],
    }


def _shared_fields(world: World, host: Host, price: Price, ends_at: datetime | None) -> Json:
    machine = world.market.machines[host.machine_id]
    assert ends_at
    dlperf = machine.gpu.speed * 90 * host.num_gpus
    return {
        "machine_id": host.machine_id,
        "host_id": host.host_id,
        "gpu_name": host.gpu_name,
        "num_gpus": host.num_gpus,
        "gpu_frac": host.num_gpus / machine.gpus,
        "gpu_ram": machine.gpu.ram_mb,
        "compute_cap": machine.gpu.compute_cap,
        "cpu_arch": host.cpu_arch,
        "gpu_arch": host.gpu_arch,
        "cuda_max_good": host.cuda,
        "driver_version": "580.95.05",
        "cpu_ram": machine.ram_mb_per_gpu * host.num_gpus,
        "cpu_cores": machine.cores_per_gpu * machine.gpus,
        "cpu_cores_effective": host.cpu_cores,
        "direct_port_count": 99,
        "geolocation": machine.location,
        "verification": "verified" if host.verified else "unverified",
        "hosting_type": int(host.datacenter),
        "reliability2": host.reliability,
        "inet_down": host.download_mbps,
        "inet_up": round(host.download_mbps * 0.8, 1),
        "inet_down_cost": price.download_per_gb,
        "inet_up_cost": price.upload_per_gb,
        "internet_down_cost_per_tb": price.download_per_gb * 1024,
        "internet_up_cost_per_tb": price.upload_per_gb * 1024,
        "dph_base": price.gpu_per_hour,
        "dph_total": price.per_hour,
        "storage_cost": machine.usd_per_gb_month,
        "storage_total_cost": price.disk_per_hour,
        "search": _rates(price.gpu_per_hour, price.disk_per_hour),
        "dlperf": dlperf,
        "dlperf_per_dphtotal": dlperf / price.per_hour,
        "score": dlperf / price.per_hour * host.reliability,
        "rentable": True,
        "end_date": ends_at.timestamp(),
        "duration": (ends_at - world.now).total_seconds(),
    }


def _rates(gpu: float, disk: float) -> Json:
    return {"gpuCostPerHour": gpu, "diskHour": disk, "totalHour": gpu + disk}
