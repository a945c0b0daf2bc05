"""A large fleet at work, and the pages that show it."""

from datetime import timedelta

from fleet import clock, pools, store
from fleet.account import offers
from fleet.controls import policy
from fleet.core.guard import transitions
from fleet.core.values.steps import Step, StepKind
from fleet.reports.tables import TABLES
from fleet.sandbox.instance import State
from tests import site_map

# Downloads, which take as long as what they hold, and a page that waits for vast.ai.
NOT_PAGES = ("/export", "/vast-logs/")
VARIANTS = (
    "/admin/charts/?span=week",
    "/admin/charts/?span=month",
    "/admin/costs/?first={month_ago}",
    "/api/v1/costs?first={month_ago}",
    "/admin/fleet/instance/?phase=all",
    "/admin/fleet/instance/?phase=gone",
    "/admin/fleet/instance/?q=7000001",
    "/admin/fleet/instance/?q=unheard",
    "/admin/fleet/action/?status__exact=failed",
    "/admin/fleet/action/?actor__exact=person",
    "/admin/fleet/action/?q=7000001",
    "/admin/fleet/action/?q=unheard",
    "/admin/agent/run/?quiet=hidden",
    "/conversation/search/?q=midnight",
    "/conversation/search/?q=unheard",
    "/api/v1/actions?before=100",
    "/api/v1/actions?status=proposed",
    "/api/v1/alerts?open=true",
    "/api/v1/conversation/messages?after=0&limit=200",
    "/api/v1/conversation/messages?kind=feedback",
    "/api/v1/instances?limit=200",
    "/api/v1/instances?phase=gone",
    "/api/v1/changes?before=100",
    "/api/v1/approvals?before=100",
    *(f"/api/v1/tables/{table}" for table in TABLES),
)
# Each table of the `query` tool, and its costliest questions.
QUESTIONS = (
    *({"table": table} for table in TABLES),
    {"table": "offers", "where": "gpu=4090, country=Europe"},
    {"table": "instances", "where": "day>{month_ago}", "group_by": "gpu"},
    {"table": "instances", "where": "instance=7000001"},
    {"table": "machines", "where": "failures>0", "group_by": "country"},
    {"table": "costs", "where": "day>{month_ago}", "group_by": "gpu"},
    {"table": "costs", "group_by": "month"},
    {"table": "demand", "where": "day>{month_ago}", "group_by": "hour"},
    {"table": "actions", "where": "day>{month_ago}, kind=launch"},
    {"table": "actions", "where": "instance=7000001"},
    {"table": "actions", "where": "machine=17"},
    {"table": "actions", "where": "offer=17"},
    {"table": "rules", "where": "status=ended"},
    {"table": "changes", "where": "day>{month_ago}", "group_by": "by"},
    {"table": "charges", "where": "day>{month_ago}", "group_by": "gpu"},
    {"table": "manual", "where": "how do bids work"},
)


def add_workers(world, count):
    """They skip the guard and their boot. Policy then pins the pool in hand at its size, so that runs are quiet."""
    size = len(world.instances) + count
    limits = {"max_usd_per_hour": 10 * size, "max_usd_per_day": 240 * size, "usd_per_fil": 3}
    own = count + sum(instance.pool == pools.current() for instance in world.instances.values())
    policy.change({"min_instances": own, "max_instances": size, **limits}, "ann")
    snapshot, now = store.load(), clock.now()
    held = {instance.machine_id for instance in world.instances.values()}
    lasting = (quote for quote in world.search(limit=100_000) if (quote.ends_at - now).days > 2)
    free = {quote.host.machine_id: quote for quote in reversed(list(lasting)) if quote.host.machine_id not in held}
    with store.locked():
        for quote in list(free.values())[-count:]:
            label = f"{snapshot.label_prefix}{len(world.instances):08x}"
            instance_id = world.create(quote.id, label)
            world.force(instance_id, State.WORKING)
            worker = transitions.requested(
                Step(kind=StepKind.LAUNCH, reason="", quote=quote), label, snapshot.policy, now
            )
            store.save_worker(None, transitions.created(worker, instance_id, now))
    assert len(world.instances) == size, "the market is too small"
    offers.refresh()


def pages():
    """An address for each route, and the costliest searches and filters."""
    found = {route: url for route, url in site_map.addresses().items() if not any(map(route.count, NOT_PAGES))}
    return found | {url: url.format(month_ago=clock.now().date() - timedelta(days=30)) for url in VARIANTS}
