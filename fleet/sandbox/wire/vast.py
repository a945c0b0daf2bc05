"""vast.ai's routes, and what happens to every call before it reaches one."""

import re
from collections.abc import Callable
from typing import NamedTuple

from fleet.sandbox.faults import ApiFault
from fleet.sandbox.wire import billing, inbox, instances, offers, timers
from fleet.sandbox.wire.http import BadRequest, Outcome, Reply, Request, Silence, page, plain, refusal, reply, struck
from fleet.sandbox.world import CONTAINER_KEY, World

ID = "([0-9]{1,15})"
TIMERS = "/api/v0/commands/schedule_job/"
OPEN_TO_A_CONTAINER = ("show", "state", "destroy")


class Route(NamedTuple):
    name: str  # as `World.calls` counts it
    method: str
    path: str
    handler: Callable[..., Outcome]
    needs_key: bool = True


ROUTES = (
    Route("search", "POST", "/api/v0/bundles/", offers.search),
    Route("create", "PUT", f"/api/v0/asks/{ID}/", offers.create),
    Route("list", "GET", "/api/v1/instances/", instances.listing),
    Route("show", "GET", f"/api/v0/instances/{ID}/", instances.show),
    Route("state", "PUT", f"/api/v0/instances/{ID}/", instances.change),
    Route("destroy", "DELETE", f"/api/v0/instances/{ID}/", instances.destroy),
    Route("state", "PUT", f"/api/v0/instances/reboot/{ID}/", instances.reboot),
    Route("logs", "PUT", f"/api/v0/instances/request_logs/{ID}/", instances.request_logs),
    Route("user", "GET", "/api/v0/users/current/?", billing.user),
    Route("inbox", "GET", "/api/v0/notifications/inbox/", inbox.notifications),
    Route("charges", "GET", "/api/v0/charges/", billing.charges),
    Route("timers", "GET", TIMERS, timers.listing),
    Route("set_timer", "POST", TIMERS, timers.create),
    Route("move_timer", "PUT", f"{TIMERS}{ID}/", timers.change),
    Route("remove_timer", "DELETE", f"{TIMERS}{ID}/", timers.remove),
    Route("old_list", "GET", "/api/v0/instances/", instances.old_listing),
    Route("filters", "GET", "/api/v0/instances/filters/", instances.filter_choices),
    Route("gpu_names", "GET", "/api/v0/gpu_names/unique/", offers.gpu_names, needs_key=False),
    Route("log_file", "GET", rf"/logs/{ID}/{ID}\.log", instances.uploaded_log, needs_key=False),
)
FAULTS: dict[ApiFault, Outcome] = {
    ApiFault.VAST_DOWN: Silence.UNREACHABLE,
    ApiFault.KEY_REVOKED: instances.BAD_KEY,
    ApiFault.RATE_LIMIT_TEXT: plain(429, "API requests too frequent"),
    ApiFault.RATE_LIMIT_JSON: reply({"error": "HTTPTooManyRequests", "retry_after": 10}, 429, {"Retry-After": "10"}),
}


def answer(world: World, request: Request) -> Outcome:
    path = request.path
    routes = [route for route in ROUTES if route.method == request.method]
    for route in routes:
        match = re.fullmatch(route.path, path)
        if match:
            return _call(world, request, route, [int(number) for number in match.groups()])
    if any(re.fullmatch(route.path, f"{path}/") for route in routes):
        return Reply(308, b"", {"Location": request.url.replace(path, f"{path}/", 1)})
    return page(404, "404 Not Found")


def _call(world: World, request: Request, route: Route, numbers: list[int]) -> Outcome:
    world.count_call(route.name)
    if route.needs_key:
        fault = struck(world, FAULTS)
        if fault:
            return fault
        if not request.authorization.startswith("Bearer "):
            return refusal(403, "auth_error", "This action requires login.")
        if request.authorization.startswith(f"Bearer {CONTAINER_KEY}"):
            return _call_from_a_container(world, request, route, numbers)
    return _handled(world, request, route, numbers)


def _call_from_a_container(world: World, request: Request, route: Route, numbers: list[int]) -> Outcome:
    if route.name not in OPEN_TO_A_CONTAINER or request.authorization != f"Bearer {CONTAINER_KEY}{numbers[0]}":
        return refusal(403, "not_authorized", "This key is for one instance only.")
    instance = world.instances.get(numbers[0])
    outcome = _handled(world, request, route, numbers)
    if instance and instance.id not in world.instances:
        instance.ended_by = "itself"
    return outcome


def _handled(world: World, request: Request, route: Route, numbers: list[int]) -> Outcome:
    try:
        return route.handler(world, request, *numbers)
    except BadRequest as problem:
        return refusal(400, problem.code, str(problem))
