"""Listing the account's instances, and the calls on one of them."""

from collections import Counter

from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import Instance, State
from fleet.sandbox.wire import rows, selecting
from fleet.sandbox.wire.http import (
    BadRequest,
    Outcome,
    Request,
    Silence,
    json_object,
    json_value,
    page,
    plain,
    refusal,
    reply,
    struck,
)
from fleet.sandbox.world import World

PAGE_ROWS = 25
SUCCESS = reply({"success": True})
NO_SUCH_INSTANCE = refusal(404, "no_such_instance", "Instance not found.")
BAD_KEY = refusal(404, "auth_error", "Invalid user key")
DEPRECATED = refusal(410, "deprecated_endpoint", "This endpoint is deprecated. Use /api/v1/instances/.")

LIST_FAULTS: dict[ApiFault, Outcome] = {
    ApiFault.LIST_410: DEPRECATED,
    ApiFault.LIST_500: refusal(500, "server_error", "Internal server error"),
    ApiFault.LIST_HTML: page(200, "Down for maintenance"),
    ApiFault.LIST_EMPTY: reply({"success": True, "instances": [], "total_instances": 0, "next_token": None}),
}
DESTROY_FAULTS: dict[ApiFault, Outcome] = {
    ApiFault.DESTROY_500: page(500, "500 Internal Server Error"),
    ApiFault.DESTROY_KEY_REVOKED: BAD_KEY,
    ApiFault.DESTROY_IGNORED: SUCCESS,
}


def listing(world: World, request: Request) -> Outcome:
    query = request.query
    fault = struck(world, LIST_FAULTS)
    if fault:
        return fault
    if "after_token" in query and world.strikes(ApiFault.LIST_SECOND_PAGE):
        return page(500, "500 Internal Server Error")
    shown = (i for i in world.instances.values() if i.visible_at <= world.time and not i.unlisted_for)
    found = selecting.filtered((rows.instance(world, i) for i in shown), json_object(query.get("select_filters", "{}")))
    found = selecting.ordered(found, json_value(query.get("order_by", "[]")))
    limit = int(selecting.number(query.get("limit"), PAGE_ROWS))
    size = min(PAGE_ROWS, limit if limit > 0 else 5)
    if ApiFault.LIST_SECOND_PAGE in world.faults:
        size = min(size, max(1, len(found) // 2))
    on_page, token = selecting.paged(found, query.get("after_token"), size)
    if ApiFault.LIST_SECOND_PAGE in world.faults:
        token = token or f"row-{len(found)}"
    if token is None:
        for instance in world.instances.values():
            instance.unlisted_for = max(0, instance.unlisted_for - 1)
    return reply(
        {
            "success": True,
            "instances": on_page,
            "instances_found": len(on_page),
            "total_instances": len(found),
            "label_counts": Counter(row["label"] or "" for row in found),
            "next_token": token,
        }
    )


def old_listing(world: World, request: Request) -> Outcome:
    return DEPRECATED


def filter_choices(world: World, request: Request) -> Outcome:
    """The official CLI asks before it prints its table."""
    return reply({"success": True, "filters": []})


def show(world: World, request: Request, instance_id: int) -> Outcome:
    instance = _visible(world, instance_id)
    return reply({"instances": instance and rows.instance(world, instance)})


def change(world: World, request: Request, instance_id: int) -> Outcome:
    instance = _visible(world, instance_id)
    if not instance:
        return NO_SUCH_INSTANCE
    match request.json():
        case {"state": "stopped"}:
            world.stop(instance_id)
        case {"state": "running"}:
            if not world.restart(instance_id):
                return refusal(200, "resources_unavailable", "Required resources are unavailable, state change queued.")
        case {"label": str(label)} if len(label) <= 1024:
            instance.label = label
        case _:
            raise BadRequest("expected a state, or a label of at most 1024 characters", "invalid_args")
    return SUCCESS


def reboot(world: World, request: Request, instance_id: int) -> Outcome:
    if not _visible(world, instance_id):
        return NO_SUCH_INSTANCE
    world.reboot(instance_id)
    return SUCCESS


def destroy(world: World, request: Request, instance_id: int) -> Outcome:
    fault = struck(world, DESTROY_FAULTS)
    if fault:
        return fault
    if not _visible(world, instance_id):
        return NO_SUCH_INSTANCE
    world.destroy(instance_id)
    if world.strikes(ApiFault.DESTROY_NO_ANSWER):
        return Silence.HANGS_UP
    return SUCCESS


def request_logs(world: World, request: Request, instance_id: int) -> Outcome:
    if not _visible(world, instance_id):
        return refusal(404, "invalid_id", "Invalid instance id.")
    tail = max(1, int(selecting.number(request.json().get("tail"), 1000)))
    return reply({"success": True, "result_url": f"{request.origin}/logs/{instance_id}/{tail}.log"})


def uploaded_log(world: World, request: Request, instance_id: int, tail: int) -> Outcome:
    """Stands in for the storage service, which refuses vast.ai's key."""
    if request.authorization:
        return plain(400, "Unsupported Authorization Type")
    instance = _visible(world, instance_id)
    if not instance or instance.state is State.OFFLINE:
        return plain(403, "Access Denied")
    return plain(200, "\n".join(world.logs(instance_id)[-tail:]))


def _visible(world: World, instance_id: int) -> Instance | None:
    instance = world.instances.get(instance_id)
    if instance and instance.visible_at <= world.time:
        return instance
    return None
