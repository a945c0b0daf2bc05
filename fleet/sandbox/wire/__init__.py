"""vast.ai's protocol and the HTTP demand protocol, spoken over a World."""

from fleet.sandbox.wire import demand, vast
from fleet.sandbox.wire.http import Outcome, Request
from fleet.sandbox.world import World

QUEUE_PATH = "/queue/"


def answer(world: World, request: Request) -> Outcome:
    if request.path.rstrip("/") == QUEUE_PATH.rstrip("/"):
        return demand.answer(world, request)
    return vast.answer(world, request)
