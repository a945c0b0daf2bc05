from datetime import UTC, datetime

from fleet.sandbox.wire import rows, selecting
from fleet.sandbox.wire.http import BadRequest, Outcome, Request, json_object, reply
from fleet.sandbox.world import World

DEFAULT_ROWS, MOST_ROWS = 100, 500


def user(world: World, request: Request) -> Outcome:
    credit = world.credit()
    return reply(
        {
            "id": 1,
            "username": "sandbox",
            "email": "operator@sandbox.invalid",
            "api_key": rows.ACCOUNT_API_KEY,
            "credit": max(credit, 0),
            "balance": min(credit, 0),
            "balance_threshold": -0.01,
            "can_pay": world.paid_usd is None,
        }
    )


def charges(world: World, request: Request) -> Outcome:
    query = request.query
    match json_object(query.get("select_filters", "{}")):
        case {"day": {"gte": first, "lte": last}}:
            start, end = (datetime.fromtimestamp(max(0, selecting.number(bound)), UTC) for bound in (first, last))
        case _:
            raise BadRequest("select_filters needs day.gte and day.lte")
    instances = {instance.id: instance for instance in world.books.instances}
    found = [rows.charge(world, charge, instances[charge.instance_id]) for charge in world.books.charges(start, end)]
    size = min(MOST_ROWS, max(1, int(selecting.number(query.get("limit"), DEFAULT_ROWS))))
    on_page, token = selecting.paged(found, query.get("after_token"), size)
    return reply({"success": True, "count": len(on_page), "total": len(found), "next_token": token, "results": on_page})
