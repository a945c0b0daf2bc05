"""Offers, the instances that we rent or have rented, and their machines."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import F, OuterRef, Q, Subquery, TextField, Value
from django.db.models.functions import Coalesce, NullIf

from fleet import clock, store
from fleet.account import offers
from fleet.core import estimates, slots
from fleet.core.planner import ranking
from fleet.core.rules import offer_columns
from fleet.core.values.market import Quote
from fleet.core.values.policy import RuleKind, RuleTerms
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Phase, Worker
from fleet.errors import FleetError
from fleet.models import Action, FleetState, Instance, Machine
from fleet.reports.table import LOWEST, Asked, Column, Figure, Found, Table, sums, with_usd_per_job
from fleet.reports.tables import stored
from fleet.store import costs
from fleet.text import untrusted

GUESSES = "An offer's figures are expected ones. Where the speed is a guess, that GPU model has never been measured."
STALE_LISTING = "vast.ai's list of instances is out of date, so phases and prices may have changed."
TIDIED = {"gpu": untrusted.gpu_name}
SEARCHABLE = [name for name, column in offer_columns.COLUMNS.items() if column.host_field]
ANY_USD_PER_HOUR = 1000.0
RESTS_ON_SPEED = ("jobs_per_hour", "usd_per_job")


class Offered(NamedTuple):
    snapshot: Snapshot
    ranked: ranking.Ranked
    rank: int


class Rented(NamedTuple):
    snapshot: Snapshot
    worker: Worker


def _of_quote(name: str, quote: Callable[[Any], Quote]) -> Column:
    declared = offer_columns.COLUMNS[name]
    column = Column(name, declared.kind, lambda each: declared.get(each.snapshot, quote(each)), TIDIED.get(name))
    if name in RESTS_ON_SPEED:
        return replace(column, beside=["speed"])
    return column


def _offers(asked: Asked) -> Found:
    notes = []
    snapshot = store.load()
    try:
        offers.refresh(snapshot=snapshot)
        _search_for(asked, snapshot)
    except FleetError as error:
        notes.append(f"The search failed, so these offers may be old, and others may be missing. {error}")
    snapshot = store.with_new_offers(snapshot)
    ranked = ranking.ranked(snapshot, clock.now())
    records = [Offered(snapshot, each, rank) for rank, each in enumerate(ranked, 1)]
    notes.append("Only the cheapest offers that pass Policy's hardware filter were read, so others may match.")
    notes.append(GUESSES)
    costs_in_order = [each.usd_per_job for each in ranked if not each.excluded]
    if costs_in_order != sorted(costs_in_order):
        notes.append("The rank goes by usd_per_job, and also by size, boot time and what rules prefer.")
    return Found(
        records=sorted(records, key=lambda each: each.ranked.quote.price.per_hour),
        notes=notes,
        hints=["A condition on the hardware or the country searches for more."],
    )


def _search_for(asked: Asked, snapshot: Snapshot) -> None:
    """The cache holds only the cheapest of all."""
    searchable = tuple(each for each in asked.on(*SEARCHABLE) if each.comparison != "~")
    if searchable:
        only = RuleTerms(kind=RuleKind.ONLY, starts_at=clock.now(), conditions=searchable)
        # Somebody who asks what an H100 costs wants its price, also if Policy wouldn't pay it.
        policy = replace(snapshot.policy, gpu_names=(), max_offer_usd_per_hour=ANY_USD_PER_HOUR)
        if not offers.look_for(replace(snapshot, policy=policy, rules=(only,))):
            # The column `excluded` then says which of Policy's filters is in the way.
            policy = replace(policy, min_ram_gb=0, min_cpu_cores=0, min_cuda=0, verified_only=False)
            offers.look_for(replace(snapshot, policy=policy, rules=(only,)))


OFFERS = Table(
    about="What can be rented now.",
    columns=[
        *(_of_quote(name, lambda each: each.ranked.quote) for name in offer_columns.COLUMNS if name != "usd_per_job"),
        Column("usd_per_job", float, lambda each: each.ranked.usd_per_job, beside=["speed"]),
        Column("workers_per_gpu", float, lambda each: slots.for_launch(each.snapshot, each.ranked.quote.host)),
        Column("rank", float, lambda each: each.rank),
        Column("excluded", str, lambda each: str(each.ranked.excluded or "no")),
    ],
    shown="offer gpus gpu country rental usd_per_hour jobs_per_hour usd_per_job speed excluded",
    read=_offers,
    figures=[
        Figure("lowest_usd_per_hour", LOWEST, "usd_per_hour"),
        Figure("lowest_usd_per_job", LOWEST, "usd_per_job"),
        Figure("speed", LOWEST, "speed"),  # "guess" sorts first, so one guess marks the group
    ],
)


def _fleet(asked: Asked) -> Found:
    snapshot = store.load()
    return Found(records=[Rented(snapshot, worker) for worker in estimates.worst_first(snapshot)])


def _speed(each: Rented) -> str:
    if each.worker.busy_hours:
        return "measured"
    return offer_columns.speed_source(each.snapshot, each.worker.quote)


def _usd_per_job(each: Rented) -> float | None:
    if each.worker.jobs:
        return each.worker.spent_usd / each.worker.jobs
    return None


def minutes_since_job(worker: Worker) -> float | None:
    """Or since it was rented, if it has finished none."""
    since = worker.tally.output.last_job_at
    if since is None and worker.jobs:
        return None
    if since is None and worker.ready_at and not worker.tally.output.source:
        return None  # nothing counts its jobs
    return max((clock.now() - (since or worker.requested_at)) / timedelta(minutes=1), 0)


FLEET = Table(
    about="The workers as the planner sees them, the sick and the worst value first.",
    columns=[
        Column("instance", str, lambda each: each.worker.instance_id or "perhaps rented"),
        *(_of_quote(name, lambda each: each.worker.quote) for name in ("machine", "gpus", "gpu", "country", "rental")),
        Column("phase", str, lambda each: each.worker.phase),
        Column(
            "min_in_phase", float, lambda each: max((clock.now() - each.worker.phase_since) // timedelta(minutes=1), 0)
        ),
        _of_quote("usd_per_hour", lambda each: each.worker.quote),
        Column("jobs_per_hour", float, lambda each: round(estimates.worker_rate(each.snapshot, each.worker))),
        Column("speed", str, _speed),
        Column("usd_per_job", float, _usd_per_job),
        Column("workers_per_gpu", float, lambda each: each.worker.workers_per_gpu),
        Column("slots", float, lambda each: estimates.worker_slots(each.snapshot, each.worker)),
        Column("jobs_running", float, lambda each: each.worker.running),
        Column("minutes_since_job", float, lambda each: minutes_since_job(each.worker), round),
        Column("fault", str, lambda each: each.worker.fault or "none"),
    ],
    shown="instance",
    read=_fleet,
)


def _instances(asked: Asked) -> Found:
    rented = Instance.objects.managed().order_by(stored.either(Q(phase=Phase.GONE), 1, 0), "-id")
    found = Found(records=rented)
    if not stored.names_one(asked, "instance", "machine", "host"):
        first, last = asked.days(7)
        start, end = asked.midnights(first, last)
        ended_since = Instance.objects.filter(phase=Phase.GONE, phase_since__gte=start)
        found.records = (Instance.objects.live() | ended_since).filter(requested_at__lt=end) & rented
        found.notes.append(f"These were rented at some time from {first} to {last}, {asked.zone} time.")
        found.hints.append("A condition on day gives those that began on other days.")
    if not Snapshot(listed_at=FleetState.current().listed_at).fleet_is_known(clock.now()):
        found.notes.append(STALE_LISTING)
    return found


def _or(field: Any, word: str) -> Any:
    return Coalesce(NullIf(field, Value("")), Value(word), output_field=TextField())


FAILURES_ARE_COUNTED = Q(failed_jobs__gt=0) | Q(tally__output__counts_failures=True)
LAUNCH_REASON = Subquery(Action.objects.filter(kind=StepKind.LAUNCH, instance=OuterRef("pk")).values("reason")[:1])
INSTANCES = Table(
    about="The instances that we rent or have rented, with what each has cost and done. Its speed is measured.",
    columns=[
        Column("instance", float, "instance_id"),
        Column("machine", float, "machine_id"),
        Column("host", float, "host_id"),
        Column("gpu", str, "gpu_name", untrusted.gpu_name),
        Column("gpus", float, "num_gpus"),
        Column("workers_per_gpu", float, "workers_per_gpu"),
        Column("slots", float, F("num_gpus") * F("workers_per_gpu")),
        Column("country", str, "country"),
        Column("reliability", float, "reliability"),
        Column("vram_gb", float, "gpu_ram_gb"),
        Column("ram_gb", float, "cpu_ram_gb"),
        Column("cores", float, "cpu_cores"),
        Column("version", str, _or("version", "unknown")),
        *stored.moment("requested_at"),
        Column("ready_at", datetime, "ready_at"),
        Column("ended_at", datetime, stored.either(Q(phase=Phase.GONE), F("phase_since"), None)),
        Column("contract_ends_at", datetime, "ends_at"),
        Column("phase", str, "phase"),
        Column("ssh", str, lambda instance: instance.ssh_command or "none"),
        Column("worker", str, _or("name", "unknown")),
        Column("gpu_use", float, lambda instance: instance.gpu_use),
        Column("gpu_celsius", float, lambda instance: instance.gpu_celsius, round),
        Column("purpose", str, "purpose"),
        Column("rental", str, stored.either(Q(on_demand_per_hour=None), Value("on-demand"), Value("bid"))),
        Column("fault", str, _or("fault", "none")),
        Column("reason", str, _or(LAUNCH_REASON, "It was adopted, or found.")),
        Column("usd_per_hour", float, costs.hourly_usd),
        Column("on_demand_usd_per_hour", float, Coalesce("on_demand_per_hour", "gpu_per_hour") + F("disk_per_hour")),
        Column("usd", float, "spent_usd"),
        Column("jobs", float, "jobs"),
        Column("jobs_failed", float, stored.either(FAILURES_ARE_COUNTED, F("failed_jobs"), None)),
        Column("usd_per_job", float, stored.ratio("spent_usd", "jobs")),
        Column("jobs_per_hour", float, stored.ratio("busy_jobs", "busy_hours"), round),
        Column("evictions", float, "evictions"),
    ],
    shown="instance machine gpus gpu country rental phase usd_per_hour usd jobs fault",
    read=_instances,
    figures=sums("usd", "jobs", "jobs_failed", "evictions"),
    finish=with_usd_per_job,
    derived=["usd_per_job"],
)


def _machines(asked: Asked) -> Found:
    now = clock.now()
    in_force = ~Q(ban_reason="") & (Q(banned_until=None) | Q(banned_until__gt=now))
    banned = _or(stored.either(in_force, F("ban_reason"), None), "no")
    return Found(records=Machine.objects.alias(banned_for=banned).order_by("-spent_usd", "id"))


MACHINES = Table(
    about="The track record of each machine that we have rented or banned.",
    columns=[
        Column("machine", float, "id"),
        Column("gpu", str, "gpu_name", untrusted.gpu_name),
        Column("country", str, "country"),
        Column("banned", str, "banned_for"),
        Column("launches", float, "launches"),
        Column("failures", float, "failures"),
        Column("usd", float, "spent_usd"),
        Column("jobs", float, "jobs"),
        Column("usd_per_job", float, stored.ratio("spent_usd", "jobs")),
        Column("jobs_per_gpu_hour", float, stored.ratio("busy_jobs", "busy_gpu_hours"), round),
        Column("boot_minutes", float, stored.ratio("boot_minutes", "boots"), round),
        Column("evictions", float, "evictions"),
        Column("bid_hours", float, "bid_hours"),
    ],
    shown="machine gpu country launches failures evictions usd jobs usd_per_job banned",
    read=_machines,
    figures=sums("usd", "jobs", "launches", "failures", "evictions"),
    finish=with_usd_per_job,
    derived=["usd_per_job"],
)
