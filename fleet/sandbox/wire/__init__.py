"""vast.ai's protocol and the HTTP demand protocol, spoken over a World."""

import re

from fleet.core.values.policy import DEFAULT_POOL
from fleet.sandbox.wire import demand, vast
from fleet.sandbox.wire.http import Outcome, Request
from fleet.sandbox.world import World

QUEUE_PATH = "/queue/"
_QUEUE = re.compile(r"/queue(?:/([\w-]{1,50}))?")


def queue_path(pool: str) -> str:
    if pool == DEFAULT_POOL:
        return QUEUE_PATH
    return f"{QUEUE_PATH}{pool}/"


def answer(world: World, request: Request) -> Outcome:
    queue = _QUEUE.fullmatch(request.path.rstrip("/"))
    if queue:
        return demand.answer(world, request, queue[1] or DEFAULT_POOL)
    return vast.answer(world, request)
