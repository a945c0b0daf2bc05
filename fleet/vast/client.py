"""vast.ai's REST API, in the core's types."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import requests

from fleet import clock
from fleet.core.values.market import GB_PER_TB, SEARCH_ROWS, Bound, Charge, Quote, Rental, Timer, Where
from fleet.core.values.policy import PolicyValues
from fleet.core.values.slots import least_vram_gb
from fleet.fetch import MEGABYTE, FetchError, NotSent, fetch, new_session
from fleet.text import untrusted
from fleet.vast import rows
from fleet.vast.errors import BidNotStarted, CreateInDoubt, NoSuchInstance, OfferGone, VastError
from fleet.vast.launch import LaunchSpec
from fleet.vast.transport import REPLY_SECONDS, Call, Endpoint, Pacer, Transport

logger = logging.getLogger(__name__)

CREATE_SECONDS = 30  # longer than other calls get: giving up leaves a doubt
MAX_SEARCH_ROWS = 512
MAX_GPU_NAMES = 1000
SEARCH_NAMES = {"country": "geolocation"}
# vast.ai's name for each number that a rule may bound, and how many of its units make one of ours.
SEARCH_NUMBERS: dict[str, tuple[str, float]] = {
    "cpu_ram_gb": ("cpu_ram", rows.MB_PER_GB),
    "gpu_ram_gb": ("gpu_ram", rows.MB_PER_GB),
    "cpu_cores": ("cpu_cores_effective", 1),
    "download_mbps": ("inet_down", 1),
    "cuda": ("cuda_max_good", 1),
    "compute_capability": ("compute_cap", rows.CAPABILITY_SCALE),
    "reliability": ("reliability", 1),
    "num_gpus": ("num_gpus", 1),
    "usd_per_hour": ("dph_total", 1),
}
SEARCH_OPERATORS = {"<": ("lt", min), "<=": ("lte", min), ">": ("gt", max), ">=": ("gte", max)}
INSTANCES_PER_PAGE = 25
CHARGES_PER_PAGE = 500
MAX_PAGES = 400
PAGING_TIME = timedelta(seconds=90)
MAX_LOG_LINES = 1000
MAX_LOG_BYTES = 2 * MEGABYTE
LOG_WAIT = timedelta(seconds=10)
TIMERS_PATH = "/api/v0/commands/schedule_job/"
# A timer fires again each day until then, in case the host was offline.
TIMER_REPEATS_FOR = timedelta(days=7)


class VastClient:
    """Every method raises VastError, or one of its kinds, when it can't give a sure answer."""

    def __init__(
        self, url: str, key: str, *, session: requests.Session | None = None, pacer: Pacer | None = None
    ) -> None:
        """Without a pacer calls go out at once, which suits only a simulated market."""
        self._transport = Transport(url, key, session or new_session(), pacer)

    @property
    def clock_ahead(self) -> timedelta | None:
        """How far our clock was past vast.ai's at its latest answer."""
        return self._transport.clock_ahead

    def now(self) -> datetime:
        """By vast.ai's clock, once it has answered."""
        return clock.now() - (self.clock_ahead or timedelta())

    def search(
        self, policy: PolicyValues, limit: int = SEARCH_ROWS, where: Where | None = None, *, by_bid: bool = False
    ) -> tuple[Quote, ...]:
        """The cheapest offers that vast.ai says pass the filter. It is known to let others through.

        `where` takes the place of Policy's GPU models. `by_bid` takes those with the lowest bids.
        """
        named = frozenset(name.replace("_", " ") for name in policy.gpu_names)
        where = where or Where(only={"gpu_name": named} if named else {})
        if not all(where.only.values()):
            return ()
        filters = _offer_filter(policy)
        for operator, fields in (("in", where.only), ("notin", where.never)):
            for field, values in fields.items():
                if field == "datacenter" and len(values) == 1:  # a flag is searched by eq alone
                    filters[field] = {"eq": (True in values) == (operator == "in")}
                elif values:
                    filters.setdefault(SEARCH_NAMES.get(field, field), {})[operator] = sorted(values)
        for bound in where.bounds:
            if bound.field in SEARCH_NUMBERS:
                _tighten(filters, bound)
        if by_bid:
            filters["order"] = [["min_bid", "asc"]]
        return self._offers("search offers", filters, policy, min(limit, MAX_SEARCH_ROWS))

    def gpu_names(self) -> list[str]:
        """Every model that vast.ai knows, spelled as its search wants it."""
        call = Call("list the GPU models", Endpoint.USER, "GET", "/api/v0/gpu_names/unique/")
        if not isinstance(names := self._transport.retried(call).get("gpu_names"), list):
            raise _unreadable(call, "a list of names")
        return [untrusted.line(name, 60) for name in names[:MAX_GPU_NAMES] if isinstance(name, str)]

    def quote(self, offer_id: int, policy: PolicyValues) -> Quote | None:
        """The offer at its current price, or None when it is gone."""
        # A filter on `id` finds nothing.
        quotes = self._offers(f"check offer {offer_id}", {"ask_contract_id": {"eq": offer_id}}, policy, 1)
        return next((quote for quote in quotes if quote.id == offer_id), None)

    def create(self, offer_id: int, spec: LaunchSpec) -> int:
        """Returns the instance's id. It is sent once, whatever happens: a second create would rent a second time."""
        call = Call(f"rent offer {offer_id}", Endpoint.CREATE, "PUT", f"/api/v0/asks/{offer_id}/", body=spec.body())
        try:
            answer = self._transport.once(call, CREATE_SECONDS, spec.secrets())
        except NotSent as failure:
            raise VastError(f"Couldn't {call.doing} at vast.ai: {failure}.") from None
        except FetchError as failure:
            raise CreateInDoubt(f"Offer {offer_id} may have been rented: {failure}.") from None
        instance_id = rows.whole(answer.body.get("new_contract"))
        if answer.ok and instance_id:
            return instance_id
        if answer.proves_nothing_rented:
            error = answer.error(call.doing)
            if spec.bid is not None and isinstance(error, OfferGone):
                raise OfferGone(f"The bid for offer {offer_id} was too low, or the offer is gone. Nothing was rented.")
            raise error
        if spec.bid is not None and answer.status == 200 and answer.body.get("success") is False:
            raise BidNotStarted(f"vast.ai didn't start the bid for offer {offer_id}.", instance_id)
        raise CreateInDoubt(f"Offer {offer_id} may have been rented: {answer}.")

    def rentals(self) -> tuple[Rental, ...]:
        """Every instance on the account. A listing that may be partial is an error."""
        query = {"select_filters": "{}", "order_by": json.dumps([{"col": "id", "dir": "asc"}])}
        call = Call("list instances", Endpoint.LIST, "GET", "/api/v1/instances/", query)
        found: dict[int, Rental] = {}
        for row in self._paged(call, "instances", "total_instances", INSTANCES_PER_PAGE):
            rental = rows.rental(row)
            if rental:
                found[rental.id] = rental
            elif label := rows.label(row):
                # Leaving it out could settle a doubtful create as never rented.
                raise VastError(f"Couldn't {call.doing}: vast.ai lists one labelled {label!r} without an id.")
            else:
                logger.warning("vast.ai's list of instances has a row with neither an id nor a label.")
        return tuple(found.values())

    def rental(self, instance_id: int) -> Rental | None:
        """None only when vast.ai says that there is no such instance."""
        call = Call(f"read instance {instance_id}", Endpoint.SHOW, "GET", _instance_path(instance_id), {"owner": "me"})
        try:
            body = self._transport.retried(call)
        except NoSuchInstance:
            return None
        if "instances" in body and body["instances"] is None:
            return None
        rental = rows.rental(rows.as_row(body.get("instances")))
        if not rental or rental.id != instance_id:
            raise _unreadable(call, "that instance")
        return rental

    def outbid_notices(self) -> dict[int, datetime]:
        """When each instance was outbid, unless it has started since. vast.ai doesn't document this inbox."""
        call = Call("read the notifications", Endpoint.USER, "GET", "/api/v0/notifications/inbox/")
        outbid: dict[int, datetime] = {}
        notices = _rows(call, self._transport.retried(call), "notifications")
        for notice in sorted(notices, key=lambda row: rows.number(row.get("created_at"), high=rows.MAX_EPOCH) or 0):
            instance_id = rows.whole(rows.as_row(notice.get("associated_id")).get("instance_id"))
            at = rows.moment(notice.get("created_at"))
            if instance_id and at and notice.get("notif_type") == "outbid":
                outbid[instance_id] = at
            elif instance_id and notice.get("notif_type") in ("instance_started", "instance_resumed"):
                outbid.pop(instance_id, None)
        return outbid

    def stop(self, instance_id: int) -> None:
        self._set_state("stop", instance_id, "stopped")

    def start(self, instance_id: int) -> None:
        self._set_state("start", instance_id, "running")

    def reboot(self, instance_id: int) -> None:
        path = f"/api/v0/instances/reboot/{instance_id}/"
        self._confirmed(Call(f"restart instance {instance_id}", Endpoint.STATE, "PUT", path, body={}))

    def destroy(self, instance_id: int) -> bool:
        """Returns False if vast.ai knows no such instance, as when it is already gone."""
        path = _instance_path(instance_id)
        with suppress(NoSuchInstance):
            self._confirmed(Call(f"destroy instance {instance_id}", Endpoint.DESTROY, "DELETE", path, body={}))
            return True
        return False

    def logs(self, instance_id: int, tail: int = 200) -> str:
        tail = max(1, min(tail, MAX_LOG_LINES))
        path = f"/api/v0/instances/request_logs/{instance_id}/"
        call = Call(f"get the logs of instance {instance_id}", Endpoint.LOGS, "PUT", path, body={"tail": str(tail)})
        url = self._transport.retried(call).get("result_url")
        plain_http = ("http://",) if self._transport.origin.startswith("http://") else ()
        if not isinstance(url, str) or not url.startswith(("https://", *plain_http)):
            raise _unreadable(call, "an https address for them")
        return "\n".join(untrusted.log_lines(self._uploaded_log(call, url), tail))

    def credit(self) -> float:
        """Funds are in `credit` and debt is in `balance`, though the documentation knows only the latter."""
        call = Call("read the credit", Endpoint.USER, "GET", "/api/v0/users/current/")
        body = self._transport.retried(call)
        credit, balance = (rows.number(body.get(name), low=-1e9) for name in ("credit", "balance"))
        if (credit if "credit" in body else balance) is None:
            raise _unreadable(call, "an amount")
        return (credit or 0.0) + (balance or 0.0)

    def charges(self, start: datetime, end: datetime) -> tuple[Charge, ...]:
        """A charge grows while its instance runs, and may reach outside the period."""
        days = {"day": {"gte": int(start.timestamp()), "lte": int(end.timestamp())}}
        call = Call("read charges", Endpoint.CHARGES, "GET", "/api/v0/charges/", {"select_filters": json.dumps(days)})
        charges = [rows.charge(row) for row in self._paged(call, "results", "total", CHARGES_PER_PAGE)]
        skipped = charges.count(None)
        if skipped:
            logger.info("%d of vast.ai's charges are unreadable or not for an instance.", skipped)
        return tuple(filter(None, charges))

    def timers(self) -> tuple[Timer, ...]:
        """Every scheduled job on the account that destroys an instance."""
        call = Call("list the timers", Endpoint.TIMERS, "GET", TIMERS_PATH)
        answer = self._transport.brief(call)
        listed = answer.bare_list
        if listed is None:
            raise _unreadable(call, "a list") if answer.ok else answer.error(call.doing)
        now = self.now()
        return tuple(filter(None, (rows.timer(row, now) for row in listed)))

    def set_timer(self, instance_id: int, fires_at: datetime) -> Timer:
        """`fires_at` is a whole UTC hour, under a day ahead. An instance has one timer, so an earlier one is moved."""
        body = self._timer_body(instance_id, fires_at)
        call = Call(f"set a timer for instance {instance_id}", Endpoint.TIMERS, "POST", TIMERS_PATH, body=body)
        answer = self._transport.brief(call)
        job_id = rows.whole(answer.body.get("scheduled_job_id"))
        exists = answer.status == 422
        if job_id is None or not (answer.ok or exists):
            raise _unreadable(call, "the timer's id") if answer.ok else answer.error(call.doing)
        timer = Timer(id=job_id, instance_id=instance_id, fires_at=fires_at)
        if exists:
            self.move_timer(timer, fires_at)
        return timer

    def move_timer(self, timer: Timer, fires_at: datetime) -> None:
        """Only the list of timers shows whether it worked."""
        doing = f"move the timer of instance {timer.instance_id}"
        body = self._timer_body(timer.instance_id, fires_at)
        answer = self._transport.brief(Call(doing, Endpoint.TIMERS, "PUT", f"{TIMERS_PATH}{timer.id}/", body=body))
        if not answer.ok:
            raise answer.error(doing)

    def remove_timer(self, timer: Timer) -> None:
        doing = f"remove the timer of instance {timer.instance_id}"
        answer = self._transport.brief(Call(doing, Endpoint.TIMERS, "DELETE", f"{TIMERS_PATH}{timer.id}/", body={}))
        if not answer.ok and not isinstance(answer.error(doing), NoSuchInstance):
            raise answer.error(doing)

    def _timer_body(self, instance_id: int, fires_at: datetime) -> dict[str, Any]:
        return {
            "instance_id": instance_id,
            "api_endpoint": _instance_path(instance_id),
            "request_method": "DELETE",
            "request_body": {},
            "frequency": "DAILY",  # an hourly job ignores its start, and fires at the next whole hour
            "hour_of_the_day": fires_at.astimezone(UTC).hour,
            "day_of_the_week": None,
            "start_time": int(self.now().timestamp()),
            "end_time": int((fires_at + TIMER_REPEATS_FOR).timestamp()),
        }

    def _offers(self, doing: str, filters: dict[str, Any], policy: PolicyValues, limit: int) -> tuple[Quote, ...]:
        body = {
            "order": [["dph_total", "asc"]],
            **filters,
            "rentable": {"eq": True},
            "type": "on-demand",  # these rows have the lowest bid too, while those of a bid search have only that
            "limit": limit,
            "allocated_storage": policy.disk_gb,
        }
        call = Call(doing, Endpoint.SEARCH, "POST", "/api/v0/bundles/", body=body)
        listed = _rows(call, self._transport.retried(call), "offers")
        quotes = [rows.quote(row, policy.disk_gb) for row in listed if row.get("rentable") is not False]
        if quotes and not any(quotes):
            raise _unreadable(call, "a readable id, machine and price for any offer")
        skipped = quotes.count(None)
        if skipped:
            logger.warning("Left out %d offers whose id, machine or price can't be read.", skipped)
        return tuple({quote.id: quote for quote in quotes if quote}.values())[:limit]

    def _paged(self, call: Call, field: str, total_field: str, page_size: int) -> list[rows.Row]:
        found: list[rows.Row] = []
        totals = []
        for page in self._pages(replace(call, query={**(call.query or {}), "limit": page_size})):
            on_page = _rows(call, page, field)
            found += on_page
            total = rows.whole(page.get(total_field), low=0)
            if total is not None:
                totals.append(total)
            elif "next_token" not in page and len(on_page) >= page_size:
                raise _unreadable(call, "word of whether more pages follow")
        # Rows come and go between pages, so only the lowest total is owed. A row that came twice counts once.
        distinct = len({rows.whole(row.get("id")) or -place for place, row in enumerate(found)})
        if distinct < min(totals, default=0):
            raise VastError(f"Couldn't {call.doing}: vast.ai counts {min(totals)}, but listed only {distinct}.")
        return found

    def _pages(self, call: Call) -> Iterator[rows.Row]:
        give_up_at = clock.now() + PAGING_TIME
        tokens: set[str] = set()
        while True:
            page = self._transport.retried(call)
            yield page
            if not page.get("next_token"):
                return
            token = str(page["next_token"])
            if token in tokens or len(tokens) >= MAX_PAGES or clock.now() > give_up_at:
                raise VastError(f"Couldn't {call.doing}: vast.ai's pages hadn't ended after {len(tokens) + 1}.")
            tokens.add(token)
            call = replace(call, query={**(call.query or {}), "after_token": token})

    def _set_state(self, verb: str, instance_id: int, state: str) -> None:
        path = _instance_path(instance_id)
        self._confirmed(Call(f"{verb} instance {instance_id}", Endpoint.STATE, "PUT", path, body={"state": state}))

    def _confirmed(self, call: Call) -> None:
        if self._transport.retried(call).get("success") is not True:
            raise _unreadable(call, "a confirmation")

    def _uploaded_log(self, call: Call, url: str) -> str:
        """The host uploads its log to a third party's storage, which must never see the key."""
        give_up_at = clock.now() + LOG_WAIT
        while clock.now() < give_up_at:
            try:
                reply = fetch(self._transport.session, "GET", url, seconds=REPLY_SECONDS, max_bytes=MAX_LOG_BYTES)
            except FetchError as failure:
                raise VastError(f"Couldn't {call.doing}: {failure}.") from None
            if reply.status == 200:
                return reply.text
            clock.sleep(0.5)
        raise VastError(f"Couldn't {call.doing}: the host sent none within {LOG_WAIT.seconds} s. It may be offline.")


def _offer_filter(policy: PolicyValues) -> dict[str, Any]:
    least = {
        "cpu_ram": policy.min_ram_gb * rows.MB_PER_GB,
        "gpu_ram": least_vram_gb(policy) * rows.MB_PER_GB,
        "cpu_cores_effective": policy.min_cpu_cores,
        "inet_down": policy.min_download_mbps,
        "cuda_max_good": policy.min_cuda,
        "compute_cap": round(policy.min_compute_capability * rows.CAPABILITY_SCALE),
        "reliability": policy.min_reliability,
        "disk_space": policy.disk_gb,
        "num_gpus": 1,
    }
    filters: dict[str, Any] = {field: {"gte": value} for field, value in least.items() if value}
    filters |= {"dph_total": {"lte": policy.max_offer_usd_per_hour}, "external": {"eq": False}, "rented": {"eq": False}}
    for field in ("inet_down_cost", "inet_up_cost"):
        filters[field] = {"lte": policy.max_usd_per_tb / GB_PER_TB}
    for field, arch in (("cpu_arch", policy.cpu_arch), ("gpu_arch", policy.gpu_arch)):
        if arch:
            filters[field] = {"eq": arch}
    if policy.max_compute_capability is not None:
        filters.setdefault("compute_cap", {})["lte"] = round(policy.max_compute_capability * rows.CAPABILITY_SCALE)
    if policy.max_gpus_per_instance:
        filters["num_gpus"]["lte"] = policy.max_gpus_per_instance
    if policy.verified_only:
        filters["verified"] = {"eq": True}
    return filters


def _tighten(filters: dict[str, Any], bound: Bound) -> None:
    name, scale = SEARCH_NUMBERS[bound.field]
    operator, tighter = SEARCH_OPERATORS[bound.comparison]
    value = round(bound.value * scale, 6)
    if value == int(value):
        value = int(value)
    limits = filters.setdefault(name, {})
    limits[operator] = tighter(value, limits.get(operator, value))


def _instance_path(instance_id: int) -> str:
    return f"/api/v0/instances/{instance_id}/"


def _rows(call: Call, body: rows.Row, field: str) -> list[rows.Row]:
    if not isinstance(listed := body.get(field), list):
        raise _unreadable(call, f"a list of {field}")
    return [rows.as_row(row) for row in listed]


def _unreadable(call: Call, lacking: str) -> VastError:
    return VastError(f"Couldn't {call.doing}: vast.ai's answer lacks {lacking}.")
