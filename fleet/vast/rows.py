"""vast.ai's rows as typed values. A field that can't be read is unknown, and spoils nothing around it."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from fleet.core.values.market import GB_PER_TB, Charge, Host, Price, Quote, Rental, RentalStatus, Timer
from fleet.text import untrusted

Row = Mapping[str, Any]

MB_PER_GB = 1000  # as vast.ai's own CLI counts
HOURS_PER_MONTH = 720
# About the highest seen on the market. It stands in for a traffic price that can't be read.
DEAR_DOWNLOAD_PER_GB = 0.039
CAPABILITY_SCALE = 100  # vast.ai writes 7.5 as 750
MAX_ID = 2**53
MAX_GPUS = 1024
MAX_EPOCH = 32_503_680_000  # the year 3000

HOSTNAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.:-]{0,252}")
COUNTRY = re.compile(r"(?:^|,)\s*([A-Za-z]{2})$")
CHARGE_SOURCE = re.compile(r"instance-([0-9]{1,15})")
INSTANCE_PATH = re.compile(r"/api/v0/instances/([0-9]{1,15})/")

WANTED_STATES = ("intended_status", "cur_state", "next_state")
STATUSES = {
    "created": RentalStatus.LOADING,
    "loading": RentalStatus.LOADING,
    "rebooting": RentalStatus.LOADING,  # its container starts again, with nothing in hand
    "running": RentalStatus.RUNNING,
    "frozen": RentalStatus.RUNNING,  # billed in full
    "exited": RentalStatus.EXITED,
    "stopped": RentalStatus.STOPPED,
    "offline": RentalStatus.OFFLINE,
}


def number(value: object, low: float = 0, high: float = 1e9) -> float | None:
    """Numbers may arrive as strings. NaN and the infinities fall outside any range."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        parsed = float(value)
    except (ValueError, OverflowError):
        return None
    return parsed if low <= parsed <= high else None


def whole(value: object, low: int = 1, high: int = MAX_ID) -> int | None:
    parsed = number(value, low, high)
    return int(parsed) if parsed is not None and parsed.is_integer() else None


def moment(value: object) -> datetime | None:
    seconds = number(value, 1, MAX_EPOCH)
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def quote(row: Row, disk_gb: float) -> Quote | None:
    """None for an offer whose id, machine, GPU count or price is unknown."""
    offer_id = whole(row.get("ask_contract_id")) or whole(row.get("id"))
    host, price = _host(row), _price(row, disk_gb)
    if not (offer_id and host and price and whole(row.get("num_gpus"), high=MAX_GPUS)):
        return None
    return Quote(
        id=offer_id,
        host=host,
        price=price,
        disk_gb=number(row.get("disk_space")) or 0.0,
        ends_at=moment(row.get("end_date")),
        min_bid=_min_bid(row),
    )


def rental(row: Row) -> Rental | None:
    """None only for a row without an id."""
    if not (instance_id := whole(row.get("id"))):
        return None
    ssh_host = untrusted.name(row.get("ssh_host"), 300)
    return Rental(
        id=instance_id,
        label=label(row),
        status=_status(row),
        status_message=untrusted.line(row.get("status_msg"), 300),
        host=_host(row),
        price=_price(row, number(row.get("disk_space"))),
        started_at=moment(row.get("start_date")),
        ends_at=moment(row.get("end_date")),
        ssh_host=ssh_host if HOSTNAME.fullmatch(ssh_host) else "",
        ssh_port=whole(row.get("ssh_port"), high=65_535),
        is_bid=row.get("is_bid") is True,
        gpu_use=_gpu_use(row),
        gpu_celsius=number(row.get("gpu_temp"), high=150) or None,  # an instance that isn't running has 0
    )


def charge(row: Row) -> Charge | None:
    """None for a row that can't be read, or that bills something other than an instance."""
    source = CHARGE_SOURCE.fullmatch(str(row.get("source")))
    usd, start = number(row.get("amount"), low=-1e9), moment(row.get("start"))
    if not source or usd is None or not start:
        return None
    end = max(start, moment(row.get("end")) or start)
    return Charge(
        instance_id=int(source[1]),
        label=label(as_row(row.get("metadata"))),
        start=start,
        end=end,
        usd=usd,
        download_usd=_item_usd(row, "bwd"),
        upload_usd=_item_usd(row, "bwu"),
    )


def timer(row: Row, now: datetime) -> Timer | None:
    """None for a scheduled job that does anything but destroy an instance. `now` is by vast.ai's clock."""
    job_id = whole(row.get("id"))
    path = INSTANCE_PATH.fullmatch(str(row.get("api_endpoint")))
    if not job_id or not path or str(row.get("request_method")).upper() != "DELETE":
        return None
    fires_at = _next_firing(row, now)
    ends_at = moment(row.get("end_time"))
    if fires_at and ends_at and ends_at < fires_at:
        fires_at = None
    return Timer(id=job_id, instance_id=int(path[1]), fires_at=fires_at)


def label(row: Row) -> str:
    return untrusted.name(row.get("label"), 256)


def as_row(value: object) -> Row:
    return value if isinstance(value, dict) else {}


def _item_usd(row: Row, kind: str) -> float:
    items = row.get("items")
    if not isinstance(items, list):
        return 0.0
    return sum(number(item.get("amount")) or 0.0 for item in map(as_row, items) if item.get("type") == kind)


def _next_firing(row: Row, now: datetime) -> datetime | None:
    next_hour = now.replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)
    frequency = str(row.get("frequency")).upper()
    hour = whole(row.get("hour_of_the_day"), low=0, high=23)
    if frequency == "HOURLY":
        return next_hour
    if frequency != "DAILY" or hour is None:
        return None
    return next_hour + timedelta(hours=(hour - next_hour.hour) % 24)


def _host(row: Row) -> Host | None:
    machine_id = whole(row.get("machine_id"), low=0)
    if machine_id is None:
        return None
    location = untrusted.name(row.get("geolocation"), 1000)
    country = COUNTRY.search(location)
    return Host(
        machine_id=machine_id,
        host_id=whole(row.get("host_id")) or 0,
        gpu_name=untrusted.name(row.get("gpu_name"), 40).replace("_", " "),
        num_gpus=whole(row.get("num_gpus"), high=MAX_GPUS) or 1,
        gpu_ids=_gpu_ids(row.get("gpu_ids")),
        gpu_ram_gb=(number(row.get("gpu_ram")) or 0.0) / MB_PER_GB,
        cpu_ram_gb=(number(row.get("cpu_ram")) or 0.0) / MB_PER_GB,
        cpu_cores=number(row.get("cpu_cores_effective")) or 0.0,
        cuda=number(row.get("cuda_max_good")) or 0.0,
        compute_capability=(number(row.get("compute_cap"), high=10_000) or 0.0) / CAPABILITY_SCALE,
        cpu_arch=untrusted.name(row.get("cpu_arch"), 20).lower(),
        gpu_arch=untrusted.name(row.get("gpu_arch"), 20).lower(),
        verified=row.get("verification") == "verified",
        datacenter=row.get("hosting_type") == 1,
        reliability=number(row.get("reliability2"), high=1) or number(row.get("reliability"), high=1) or 0.0,
        country=country[1].upper() if country else "",
        location=untrusted.name(location.lstrip(", "), 60),
        download_mbps=number(row.get("inet_down")) or 0.0,
    )


def _gpu_use(row: Row) -> float | None:
    """vast.ai's documents say a fraction, and its rows suggest percent. Where it could be either, the busier counts."""
    use = number(row.get("gpu_util"), high=100)
    if use is not None and use > 1:
        return use / 100
    return use


def _gpu_ids(value: object) -> tuple[int, ...]:
    ids = (whole(item, low=0) for item in value[:MAX_GPUS]) if isinstance(value, list) else ()
    return tuple(gpu_id for gpu_id in ids if gpu_id is not None)


def _price(row: Row, disk_gb: float | None) -> Price | None:
    """Where vast.ai's figures disagree, the higher one counts."""
    base, total = _hourly(row, "dph_base") or 0.0, _hourly(row, "dph_total") or 0.0
    disk_in_total, per_gb_month = _hourly(row, "storage_total_cost"), _hourly(row, "storage_cost")
    disk = per_gb_month * disk_gb / HOURS_PER_MONTH if per_gb_month is not None and disk_gb else disk_in_total
    if disk is None:
        if not total:
            return None
        disk = max(total - base, 0.0) if base else 0.0
    # The total may hold a premium that the base doesn't. The margin keeps rounding from counting as one.
    rest = total - (disk if disk_in_total is None else disk_in_total)
    gpu = rest if rest > base + 1e-5 else base
    if not gpu:
        return None
    download = _traffic_price(row, "down", otherwise=DEAR_DOWNLOAD_PER_GB)
    upload = _traffic_price(row, "up", otherwise=download)
    return Price(gpu_per_hour=gpu, disk_per_hour=disk, download_per_gb=download, upload_per_gb=upload)


def _hourly(row: Row, field: str) -> float | None:
    return number(row.get(field), high=10_000)


def _min_bid(row: Row) -> float | None:
    """Rounded up to a millionth, so that a bid of exactly this is still enough once it has been stored."""
    least = _hourly(row, "min_bid")
    return math.ceil(round(least * 1e6, 3)) / 1e6 if least else None


def _traffic_price(row: Row, way: str, *, otherwise: float) -> float:
    if (per_gb := number(row.get(f"inet_{way}_cost"), high=1000)) is not None:
        return per_gb
    per_tb = number(row.get(f"internet_{way}_cost_per_tb"), high=1e6)
    return otherwise if per_tb is None else per_tb / GB_PER_TB


def _status(row: Row) -> RentalStatus:
    if row.get("is_bid") is True and all(row.get(field) == "stopped" for field in WANTED_STATES):
        return RentalStatus.STOPPED  # an evicted bid may go on showing the status that it had
    actual = row.get("actual_status", "unknown")
    status = RentalStatus.LOADING if actual is None else STATUSES.get(str(actual).lower(), RentalStatus.UNKNOWN)
    intended = row.get("intended_status")
    # A stopped instance reads "exited", as a crashed one does. So does one whose start waits for its GPU.
    if status is RentalStatus.EXITED and "stopped" in (intended, row.get("cur_state")):
        return RentalStatus.STOPPED
    return RentalStatus.STOPPED if status is RentalStatus.LOADING and intended == "stopped" else status
