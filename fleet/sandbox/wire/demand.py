from pydantic_core import to_jsonable_python

from fleet.sandbox.faults import ApiFault
from fleet.sandbox.wire.http import BadRequest, Outcome, Request, Silence, page, plain, reply, struck
from fleet.sandbox.world import World

FAULTS: dict[ApiFault, Outcome] = {
    ApiFault.DEMAND_DOWN: Silence.UNREACHABLE,
    ApiFault.DEMAND_SLOW: Silence.TIMES_OUT,
    ApiFault.DEMAND_500: plain(500, "Internal Server Error"),
    ApiFault.DEMAND_LOGIN_PAGE: page(200, "Sign in"),
}
READ_FAULTS: dict[ApiFault, Outcome] = {
    ApiFault.DEMAND_EMPTY: reply({}),
    ApiFault.DEMAND_NEGATIVE: reply({"pending": -1}),
}


def answer(world: World, request: Request, pool: str) -> Outcome:
    world.count_call("demand" if request.method == "GET" else "drain")
    if pool in world.queues_down:
        return Silence.UNREACHABLE
    fault = struck(world, FAULTS)
    if fault:
        return fault
    if request.method == "GET":
        fields = to_jsonable_python(world.demand(pool))
        return struck(world, READ_FAULTS) or reply({name: value for name, value in fields.items() if value is not None})
    if request.method != "POST" or not world.conditions.can_drain:
        return plain(405, "Method Not Allowed")
    try:
        return _obey(world, request, pool)
    except BadRequest as problem:
        return plain(400, str(problem))


def _obey(world: World, request: Request, pool: str) -> Outcome:
    match request.json():
        case {"drain": str(name)}:
            world.drain(name, pool)
        case {"resume": str(name)}:
            world.resume(name, pool)
        case _:
            raise BadRequest('expected {"drain": name} or {"resume": name}')
    return reply({})
