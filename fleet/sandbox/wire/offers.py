"""Searching the market, and renting from it."""

from datetime import UTC, datetime, timedelta

from fleet.core.values.market import Quote
from fleet.sandbox.account import GpuConflict, OfferTaken, OutOfCredit
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import State
from fleet.sandbox.machines import GPUS, MISFITS
from fleet.sandbox.wire import rows, selecting
from fleet.sandbox.wire.http import BadRequest, Json, Outcome, Reply, Request, Silence, page, refusal, reply, struck
from fleet.sandbox.world import World

DAILY_ROWS = 20_000
DEFAULT_ROWS, MOST_ROWS = 64, 512
LEAST_DISK_GB = 8
LONGEST = {"image": 1024, "label": 256, "onstart": 16_384, "template_hash_id": 1024}
LEAST_BID, HIGHEST_BID = 0.001, 128
LATE_SECONDS = 30 * 60
NOT_ON_OFFER = (
    "A100 PCIE",
    "A100 SXM4",
    "H100 NVL",
    "H100 PCIE",
    "H100 SXM",
    "H200",
    "RTX 3080",
    "RTX 4080",
    "RTX A6000",
)

NO_SUCH_ASK = refusal(404, "invalid_args", "error 404/3603: no_such_ask Instance type is not available.")
TOO_LOW = refusal(410, "no_such_ask", "error 410/3907: no_such_ask Instance type is no longer available.")
NOT_RENTED: dict[ApiFault, Outcome] = {
    ApiFault.CREATE_502_NOT_RENTED: page(502, "502 Bad Gateway"),
    ApiFault.CREATE_OFFER_GONE: NO_SUCH_ASK,
}
RENTED_UNSEEN: dict[ApiFault, Outcome] = {
    ApiFault.CREATE_502: page(502, "502 Bad Gateway"),
    ApiFault.CREATE_NO_ANSWER: Silence.HANGS_UP,
    ApiFault.CREATE_SUCCESS_FALSE: reply({"success": False}),
}
BID_FAULTS = (ApiFault.BID_TOO_LOW, ApiFault.BID_LEFT_STOPPED, ApiFault.BID_LEFT_STOPPED_UNNAMED)


def gpu_names(world: World, request: Request) -> Outcome:
    return reply({"gpu_names": sorted({*(gpu.name for gpu in (*GPUS, *MISFITS)), *NOT_ON_OFFER})})


def search(world: World, request: Request) -> Outcome:
    day = world.now.astimezone(UTC).toordinal()
    used = world.rows_searched[1] if world.rows_searched[0] == day else 0
    if world.strikes(ApiFault.SEARCH_QUOTA) or used >= DAILY_ROWS:
        return _quota_spent(world, datetime.fromordinal(day).replace(tzinfo=UTC) + timedelta(days=1))
    if world.strikes(ApiFault.SEARCH_500):
        return page(500, "500 Internal Server Error")
    filters = request.json()
    for_bids = filters.pop("type", None) == "bid"
    order = filters.pop("order", [["score", "desc"]])
    limit = min(MOST_ROWS, max(0, int(selecting.number(filters.pop("limit", None), DEFAULT_ROWS))))
    disk_gb = max(0.0, selecting.number(filters.pop("allocated_storage", None), LEAST_DISK_GB))
    offers = (rows.offer(world, quote, for_bid=for_bids) for quote in _candidates(world, filters, disk_gb))
    found = selecting.ordered(selecting.filtered(offers, filters), order)[:limit]
    world.rows_searched = day, used + len(found)
    return reply({"offers": found})


def create(world: World, request: Request, offer_id: int) -> Outcome:
    body = request.json()
    _check_create(body)
    fault = struck(world, NOT_RENTED)
    if fault:
        return fault
    spoilt = next((fault for fault in BID_FAULTS if body.get("price") and world.strikes(fault)), None)
    if spoilt is ApiFault.BID_TOO_LOW:
        return TOO_LOW
    try:
        instance_id = _rent(world, offer_id, body, world.strikes(ApiFault.CREATE_SHARES_GPUS), outbid=bool(spoilt))
    except GpuConflict:
        return refusal(400, "invalid_args", "GPU conflict")
    except OfferTaken:
        return NO_SUCH_ASK
    except OutOfCredit:
        return reply({"error": "insufficient_credit", "msg": "Your account lacks credit; see the billing page."}, 400)
    if instance_id is None:
        return TOO_LOW
    if world.strikes(ApiFault.CREATE_TWICE):
        _rent(world, offer_id, body, even_if_held=True, outbid=bool(spoilt))
    _spoil(world, instance_id)
    if spoilt is ApiFault.BID_LEFT_STOPPED_UNNAMED:
        return reply({"success": False})
    runs = world.instances[instance_id].state is not State.OUTBID
    made = {"success": runs, "new_contract": instance_id, "instance_api_key": rows.INSTANCE_API_KEY}
    return struck(world, RENTED_UNSEEN) or reply(made)


def _spoil(world: World, instance_id: int) -> None:
    if world.strikes(ApiFault.CREATE_UNLISTED):
        world.instances[instance_id].unlisted_for = 2
    if world.strikes(ApiFault.CREATE_APPEARS_LATE):
        world.instances[instance_id].visible_at = world.time + LATE_SECONDS
    if world.strikes(ApiFault.CREATE_DEARER):
        world.raise_price(instance_id, 3)


def _candidates(world: World, filters: Json, disk_gb: float) -> list[Quote]:
    match filters:
        case {"id": _}:
            return []  # as on vast.ai, though its documentation lists the filter
        case {"ask_contract_id": {"eq": offer_id}}:
            quote = world.quote(int(selecting.number(offer_id)), disk_gb)
            if quote:
                return [quote]
            return []
    return list(world.with_floors(world.market.offers(world.time, disk_gb, world.unavailable())))


def _quota_spent(world: World, resets_at: datetime) -> Reply:
    body = {
        "success": False,
        "error": "search_quota_exceeded",
        "retry_after": round((resets_at - world.now).total_seconds()),
        "limit": DAILY_ROWS,
        "remaining": 0,
    }
    return reply(body, 429, {"X-RateLimit-Reset": str(int(resets_at.timestamp()))})


def _check_create(body: Json) -> None:
    if not (body.get("image") or body.get("template_hash_id")):
        raise BadRequest("an image or a template is required", "invalid_args")
    if not isinstance(body.get("env") or {}, dict):
        raise BadRequest("env must be an object", "invalid_args")
    if body.get("price") is not None and not LEAST_BID <= selecting.number(body["price"]) <= HIGHEST_BID:
        raise BadRequest(f"a bid must be from {LEAST_BID} to {HIGHEST_BID} dollars an hour", "invalid_price")
    for name, longest in LONGEST.items():
        value = body.get(name) or ""
        if not isinstance(value, str) or len(value) > longest:
            raise BadRequest(f"error 400/3471: {name} must be text of at most {longest} characters", "invalid_args")


def _rent(world: World, offer_id: int, body: Json, even_if_held: bool, *, outbid: bool = False) -> int | None:
    return world.create(
        offer_id,
        body.get("label") or "",
        disk_gb=max(LEAST_DISK_GB, selecting.number(body.get("disk"), LEAST_DISK_GB)),
        image=body.get("image") or body["template_hash_id"],
        environment={name: str(value) for name, value in (body.get("env") or {}).items()},
        start_script=body.get("onstart") or "",
        even_if_held=even_if_held,
        bid=None if body.get("price") is None else selecting.number(body["price"]),
        even_if_too_low=not body.get("cancel_unavail"),
        outbid=outbid,
    )
