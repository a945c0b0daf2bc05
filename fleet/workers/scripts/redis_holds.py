"""Celery's tasks in Redis, held under the leases that RQ's jobs have too."""

import json
import uuid
from base64 import b64decode
from contextlib import suppress

import redis

from fleet.workers.scripts.leases import Leases
from fleet.workers.scripts.slot import GRACE_SECONDS, MOST_RERUNS, QUIET_SECONDS, Replaced

MOST_PUT_ASIDE = 20


class Holds:
    def __init__(self, app, worker):
        self.app = app
        self.worker = worker
        self.holds = {}
        self.queues = []

    def announce(self, channel, queues):
        """Redis counts the workers that listen."""

    def connect(self):
        self.connection = self.app.connection_for_read()
        channel = self.connection.channel()
        self.redis = redis.Redis(connection_pool=channel.pool)
        self.suffixes = [f"{channel.sep}{step}" if step else "" for step in channel.priority_steps]
        prefix = getattr(channel, "global_keyprefix", "")
        terms = {"quiet": QUIET_SECONDS, "grace": GRACE_SECONDS, "most": MOST_RERUNS}
        self.leases = Leases(self.redis, prefix=prefix, rq=False, worker=self.worker, **terms)
        self.redis.set(prefix + "fleetwarden:visibility_timeout", int(channel.visibility_timeout))

    def take(self, lane, queues, due_in):
        for _ in range(MOST_PUT_ASIDE):
            kind, fields = self.take_next(lane, queues)
            wait = due_in(fields)
            if kind != "job" or wait <= 0:
                return kind, fields
            self.finish(lane, "timed", wait)
        return "timed", None

    def take_next(self, lane, queues):
        self.queues = queues
        kind, item = self.leases.take(self.holds.setdefault(lane, uuid.uuid4().hex), queues, self.suffixes)
        with suppress(Exception):
            message = json.loads(item)
            properties = message["properties"]
            fields = {name.replace("-", "_"): message.get(name) for name in ("content-type", "content-encoding")}
            body = b64decode(message["body"]) if properties.get("body_encoding") else message["body"].encode()
            fields.update(body=body, headers=message.get("headers"), properties=properties)
            return kind, dict(fields, delivery_info=properties.get("delivery_info"))
        return kind, {}

    def renew(self):
        if not self.leases.renew(list(self.holds.values()), self.queues):
            raise Replaced

    def finish(self, lane, outcome, detail):
        self.leases.finish(self.holds[lane], outcome.replace("rejected", "failed"), detail)
