"""The account's notifications, of which the sandbox keeps those about bids."""

from fleet.sandbox.instance import State
from fleet.sandbox.wire.http import Outcome, Request, refusal, reply
from fleet.sandbox.world import World

KINDS = {State.OUTBID: "outbid", State.DOWNLOADING: "instance_started"}
MOST_NOTICES = 50


def notifications(world: World, request: Request) -> Outcome:
    if not world.conditions.has_inbox:
        return refusal(403, "auth_error", "This key may not read notifications.")
    notices = [
        (world.at(stretch.since).timestamp(), KINDS[stretch.state], instance.id, instance.machine_id)
        for instance in world.instances.values()
        for stretch in instance.stretches
        if instance.is_bid and stretch.state in KINDS
    ]
    newest_first = [
        {"created_at": at, "notif_type": kind, "associated_id": {"instance_id": instance_id, "machine_id": machine_id}}
        for at, kind, instance_id, machine_id in sorted(notices, reverse=True)[:MOST_NOTICES]
    ]
    return reply({"last_seen_at": None, "notifications": newest_first})
