"""Tells how RQ's waiting jobs were serialized, by their first byte. Nothing is ever unpickled."""

import zlib
from collections import Counter
from contextlib import suppress

from fleet.demand import schemes, urls
from fleet.demand.redis_server import text, visit
from fleet.fetch import MEGABYTE

FIRST_BYTES = {b"\x80": "pickle", b"[": "json"}
JOBS_AT_EACH_END = 5
MOST_JOBS = 24


def of_waiting_jobs(url: str) -> Counter[str]:
    """Of a sample from both ends of each queue. Raises DemandError."""
    broker = urls.broker(url)
    rq = broker.options.get("prefix", "").removesuffix(":") or "rq"
    ends = ((0, JOBS_AT_EACH_END - 1), (-JOBS_AT_EACH_END, -1))
    with visit(broker) as redis:
        lists = redis.ask_all([("LRANGE", f"{rq}:queue:{name}", *end) for name in schemes.queues(url) for end in ends])
        keys = list(dict.fromkeys(f"{rq}:job:{text(job)}" for jobs in lists for job in jobs))[:MOST_JOBS]
        sizes = redis.ask_all([("HSTRLEN", key, "data") for key in keys])
        small = [key for key, size in zip(keys, sizes, strict=True) if size <= MEGABYTE]
        bodies = redis.ask_all([("HGET", key, "data") for key in small])
    return Counter(filter(None, (_serializer(body or b"") for body in bodies)))


def _serializer(body: bytes) -> str:
    with suppress(zlib.error):
        body = zlib.decompressobj().decompress(body, 1)
    return FIRST_BYTES.get(body[:1], "")
