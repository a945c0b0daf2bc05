"""The tables that a query can read. A time is the operator's, but a day of costs is vast.ai's, in UTC."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from statistics import fmean
from typing import Any
from zoneinfo import ZoneInfo

from django.db.models import QuerySet

from fleet import clock, store
from fleet.account import offers
from fleet.controls import policy
from fleet.core.values.market import Host, Price
from fleet.core.values.policy import RuleKind, RuleTerms
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Phase
from fleet.errors import FleetError
from fleet.models import Action, FleetState, Instance, Machine, Policy, Rule, Sample
from fleet.models.columns import among, rental_kind
from fleet.models.history import COST_CATEGORIES
from fleet.models.policy import SECRET_FIELDS
from fleet.reports import earnings, status_text
from fleet.reports.figures import Figures, Spending
from fleet.reports.query import Condition, Found, Row, Table, days, equal, over, total
from fleet.reports.status import status
from fleet.store import costs
from fleet.text import untrusted

MOST_ROWS = 2000
OF_AN_ACTIONS_INSTANCE = ("instance__instance_id", "instance__machine_id", "instance__on_demand_per_hour")
HOST = {"machine": float, "host": float, "gpu": str, "gpus": float, "country": str}
SPENDING = dict.fromkeys(("usd", "jobs", "usd_per_job", *COST_CATEGORIES), float)
_BIDS = ("bid_hours", "evictions", "bids_saved_usd")
_QUEUE_COUNTS = ("jobs_done", "jobs_failed", "jobs_lost", "jobs_run_again", "jobs_late", "jobs_on_time", "jobs_untimed")
SUMS = {
    "usd": total("usd"),
    "jobs": total("jobs"),
    "usd_per_job": lambda rows: (total("usd")(rows) or 0) / jobs if (jobs := total("jobs")(rows)) else None,
}


def chosen(name: str, where: str, group_by: str) -> Table:
    """Costs are kept by day, and by machine for a period, and only the question says which is meant."""
    if name == "costs" and re.search("gpu|machine", f"{where} {group_by}".lower()):
        return MACHINE_COSTS
    return TABLES[name]


def _zone() -> ZoneInfo:
    return ZoneInfo(Policy.current().time_zone)


def _today() -> date:
    return clock.now().astimezone(_zone()).date()


def _moment(at: datetime, zone: ZoneInfo) -> Row:
    local = at.astimezone(zone)
    return {"time": f"{local:%Y-%m-%d %H:%M}", "day": local.date()}


def _host(host: Host) -> Row:
    hardware = {"gpu": untrusted.gpu_name(host.gpu_name), "gpus": host.num_gpus}
    return {"machine": host.machine_id, "host": host.host_id, "country": host.country, **hardware}


def _rental(price: Price) -> Row:
    return {"rental": rental_kind(price.is_bid), "on_demand_usd_per_hour": price.on_demand.per_hour}


def _narrowed(rows: QuerySet[Any], conditions: Sequence[Condition], **lookups: str) -> tuple[QuerySet[Any], bool]:
    """By the ids that the conditions name, and whether they name any."""
    named = {
        f"{lookup}__in": [int(value) for value in ids if 0 <= value < 2**63]
        for column, lookup in lookups.items()
        if (ids := equal(conditions, column))
    }
    return rows.filter(**named), bool(named)


def _period(conditions: Sequence[Condition], usual: int) -> tuple[tuple[datetime, datetime], str]:
    zone = _zone()
    (first, last) = days(conditions, _today(), usual)
    start, end = (datetime.combine(day, time.min, zone) for day in (first, last + timedelta(days=1)))
    return (start, end), f"From {first} to {last}, {zone} time. A condition on day gives other days."


def _newest(rows: QuerySet[Any], notes: list[str]) -> list[Any]:
    if len(found := list(rows[: MOST_ROWS + 1])) > MOST_ROWS:
        notes.append(f"Only the first {MOST_ROWS:,} rows were read, so counts and sums fall short. Ask for less.")
    return found[:MOST_ROWS]


def _offers(conditions: Sequence[Condition]) -> Found:
    terms = {
        "gpu_names": equal(conditions, "gpu"),
        "countries": equal(conditions, "country"),
        "machine_ids": [int(value) for value in equal(conditions, "machine")],
        "host_ids": [int(value) for value in equal(conditions, "host")],
    }
    wanted: list[dict[str, Any]] = [{name: tuple(values)} for name, values in terms.items() if values]
    most = Policy.current().max_offer_usd_per_hour
    notes = [
        f"Only the cheapest offers were read, of those that pass Policy's hardware filter at up to ${most:.2f}/h, so "
        "others may match. A condition on gpu or country searches for more."
    ]
    try:
        offers.refresh()
        if wanted:  # the cache holds only the cheapest of all
            snapshot = store.load()
            now = clock.now()
            only = tuple(RuleTerms(kind=RuleKind.ONLY, starts_at=now, **each) for each in wanted)
            offers.look_for(replace(snapshot, policy=replace(snapshot.policy, gpu_names=()), rules=only))
    except FleetError as error:
        notes.append(f"The search failed, so these offers may be old, and others may be missing. {error}")
    rows = [
        _host(offer.quote.host)
        | {
            "offer": offer.quote.id,
            **_rental(offer.quote.price),
            "usd_per_hour": offer.quote.price.per_hour,
            "jobs_per_hour": round(offer.jobs_per_hour),
            "usd_per_job": offer.usd_per_job,
            "boot_minutes": round(offer.boot_minutes),
            "ram_gb": round(offer.quote.host.cpu_ram_gb),
            "vram_gb": round(offer.quote.host.gpu_ram_gb),
            "reliability": offer.quote.host.reliability,
            "excluded": str(offer.excluded or "no"),
        }
        for offer in offers.ranked()
    ]
    return Found(rows=sorted(rows, key=lambda row: row["usd_per_hour"]), notes=notes)


def _instances(conditions: Sequence[Condition]) -> Found:
    lookups = {"instance": "instance_id", "machine": "machine_id", "host": "host_id"}
    rented, named = _narrowed(Instance.objects.managed(), conditions, **lookups)
    (start, end), note = _period(conditions, 7)
    notes = [] if named else [f"These are rented now, or ended lately. {note}"]
    zone = _zone()
    if not named:
        rented = rented.exclude(phase=Phase.GONE, phase_since__lt=start).filter(requested_at__lt=end)
    if not Snapshot(listed_at=FleetState.current().listed_at).fleet_is_known(clock.now()):
        notes.append("vast.ai's list of instances is out of date, so phases and prices may have changed.")
    instances = _newest(rented.order_by("-id"), notes)
    launches = Action.objects.filter(kind=StepKind.LAUNCH, instance__in=among(each.id for each in instances))
    reasons = dict(launches.values_list("instance_id", "reason"))
    rows = [
        _host(each.host)
        | _moment(each.requested_at, zone)
        | {
            "instance": each.instance_id,
            "phase": each.phase,
            **_rental(each.price),
            "evictions": each.evictions,
            "usd_per_hour": costs.hourly_usd(each),
            "usd": float(each.spent_usd),
            "jobs": each.jobs,
            "usd_per_job": each.usd_per_job,
            "jobs_failed": each.failed_jobs if each.worker.tally.output.counts_failures or each.failed_jobs else None,
            "jobs_per_hour": each.jobs_per_hour,
            "fault": each.fault or "none",
            "reason": reasons.get(each.id, "It was adopted, or found."),
        }
        for each in instances
    ]
    return Found(rows=sorted(rows, key=lambda row: row["phase"] == Phase.GONE), notes=notes)


def _machines(conditions: Sequence[Condition]) -> Found:
    notes = list[str]()
    now = clock.now()
    machines = _newest(_narrowed(Machine.objects.order_by("-spent_usd"), conditions, machine="id")[0], notes)
    rows = [
        {
            "machine": each.id,
            "gpu": untrusted.gpu_name(each.gpu_name),
            "country": each.country,
            "launches": each.launches,
            "failures": each.failures,
            "evictions": each.evictions,
            "bid_hours": each.bid_hours,
            "usd": float(each.spent_usd),
            "jobs": each.jobs,
            "usd_per_job": each.usd_per_job,
            "jobs_per_gpu_hour": each.jobs_per_gpu_hour,
            "boot_minutes": each.mean_boot_minutes,
            "banned": each.ban.reason if each.ban and each.ban.holds(now) else "no",
        }
        for each in machines
    ]
    return Found(rows=rows, notes=notes)


def _spending(spent: Spending) -> Row:
    return {"usd": spent.usd, "jobs": spent.jobs, "usd_per_job": spent.usd_per_job, **spent.spent_on}


def _costs(conditions: Sequence[Condition]) -> Found:
    first, last = days(conditions, clock.now().date(), 8)
    figures = Figures(first, last)
    earned = earnings.by_day(first, last)
    rows = []
    for day in reversed(figures.days):
        sold = earned.get(day.day, earnings.Earnings())
        calendar = {"day": day.day, "weekday": f"{day.day:%a}", "month": f"{day.day:%Y-%m}"}
        timeliness = {name: getattr(day, name) for name in (*_QUEUE_COUNTS, "unread_minutes")}
        income = {"revenue_usd": sold.revenue_usd, "profit_usd": sold.profit_usd, "revenue_fil": sold.revenue_fil}
        bids = {name: getattr(day, name) for name in _BIDS}
        rows.append(calendar | _spending(day) | timeliness | income | bids)
    income_note = str(earnings.total(earned.values())) or "Earnings are unknown: Policy has no usd_earned_per_job."
    notes = [
        f"Days are UTC, and today isn't over. From {first} to {last} the fleet cost ${figures.total.usd:.2f}.",
        income_note,
        f"Now: {status_text.one_line(status_text.spend_line(status()))}",
        "Group by gpu or machine to split the costs.",
    ]
    whole = figures.total
    if whole.bid_hours:
        results = status_text.bid_results(whole.bid_hours, whole.evictions, whole.bids_saved_usd)
        notes.append(f"In those days, {results}")
    gaps = [str(day.day) for day in figures.days if day.unread_minutes]
    if gaps:
        notes.append(f"The queue wasn't read all day on {', '.join(gaps[-3:])}, so those counts of jobs may be short.")
    return Found(rows=rows, notes=notes)


def _machine_costs(conditions: Sequence[Condition]) -> Found:
    first, last = days(conditions, clock.now().date(), 8)
    period = f"{first} to {last}"
    rows = [
        {"machine": each.machine_id, "gpu": untrusted.gpu_name(each.gpu_name), "day": period} | _spending(each)
        for each in Figures(first, last).machines()
    ]
    return Found(rows=rows, notes=[f"Each row is a sum over all the UTC days from {period}."], settled="day")


def _demand(conditions: Sequence[Condition]) -> Found:
    span, note = _period(conditions, 2)
    notes = [f"Each row is the first reading of an hour. {note}"]
    zone = _zone()
    samples = Sample.objects.filter(lasting=True, at__gte=span[0], at__lt=span[1]).order_by("-at")
    hourly = {sample.at.replace(minute=0, second=0, microsecond=0): sample for sample in _newest(samples, notes)}
    names = ("pending", "arrivals_per_hour", "need", "ready", "booting", "instances")
    rows = [
        _moment(each.at, zone)
        | {name: None if getattr(each, name) is None else round(getattr(each, name)) for name in names}
        | {
            "hour": each.at.astimezone(zone).hour,
            "oldest_minutes": None if each.oldest_pending_seconds is None else round(each.oldest_pending_seconds / 60),
            "usd_per_hour": float(each.usd_per_hour),
        }
        for each in hourly.values()
    ]
    return Found(rows=rows, notes=notes)


def _actions(conditions: Sequence[Condition]) -> Found:
    lookups = {"instance": "instance__instance_id", "offer": "offer_id", "machine": "instance__machine_id"}
    own = (field.name for field in Action._meta.fields)
    # An instance has some sixty columns, and reading them all took most of the time.
    with_instance = Action.objects.select_related("instance").only(*own, *OF_AN_ACTIONS_INSTANCE)
    actions, named = _narrowed(with_instance, conditions, **lookups)
    span, note = _period(conditions, 7)
    notes = [] if named else [note]
    zone = _zone()
    if named:
        actions = actions
    else:
        actions = actions.filter(created_at__gte=span[0], created_at__lt=span[1])
    kinds = equal(conditions, "kind")
    if kinds:
        actions = actions.filter(kind__in=[kind.casefold() for kind in kinds])
    rows = [
        _moment(each.created_at, zone)
        | {
            "kind": each.kind,
            "instance": each.instance and each.instance.instance_id,
            "machine": each.instance and each.instance.machine_id,
            "offer": each.offer_id,
            "rental": rental_kind(each.is_bid),
            "by": each.author or each.actor,
            "status": each.status,
            "usd_per_hour": None if each.usd_per_hour is None else float(each.usd_per_hour),
            "reason": each.reason if each.status == Action.Status.DONE else f"{each.outcome} {each.reason}".strip(),
        }
        for each in _newest(actions.order_by("-id"), notes)
    ]
    return Found(rows=rows, notes=notes)


def _rules(conditions: Sequence[Condition]) -> Found:
    past = any(condition.column in ("status", "rule") for condition in conditions)
    notes = [] if past else ["These rules are in force. Ask for status=ended to get past ones."]
    rows = [
        {"rule": each.id, "kind": each.kind, "text": str(each), "period": each.period, "status": each.status}
        | {"by": each.author, "reason": each.reason, "effect": each.effect}
        for each in _newest(Rule.objects.all() if past else Rule.objects.standing(clock.now()), notes)
    ]
    return Found(rows=rows, notes=notes)


def _policy(conditions: Sequence[Condition]) -> Found:
    values = policy.describe(Policy.current())
    rows = [
        {"field": name, "value": value or "empty", "meaning": f"{field.verbose_name}. {field.help_text}"}
        for name, value in values.items()
        if name not in SECRET_FIELDS and (field := policy.FIELDS[name])
    ]
    return Found(rows=rows)


def _numbers(names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), float)


def _texts(names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), str)


MACHINE_COSTS = Table(
    columns={"machine": float, "gpu": str, "day": date} | SPENDING,
    shown="machine gpu usd jobs usd_per_job booting idle failed",
    read=_machine_costs,
    grouped=SUMS | {name: total(name) for name in COST_CATEGORIES},
)
_DAILY = (*_QUEUE_COUNTS, "revenue_usd", "profit_usd", "revenue_fil", "unread_minutes", *_BIDS)
_LEVELS = "pending oldest_minutes arrivals_per_hour need ready booting instances usd_per_hour"
TABLES = {
    "offers": Table(
        columns={"offer": float, **HOST, "excluded": str, "rental": str, "on_demand_usd_per_hour": float}
        | _numbers("usd_per_hour jobs_per_hour usd_per_job boot_minutes ram_gb vram_gb reliability"),
        shown="offer gpus gpu country rental usd_per_hour jobs_per_hour usd_per_job excluded",
        read=_offers,
        grouped={"lowest_usd_per_hour": over("usd_per_hour", min), "lowest_usd_per_job": over("usd_per_job", min)},
    ),
    "instances": Table(
        columns={"instance": float, **HOST, "day": date}
        | _texts("time phase rental fault reason")
        | _numbers("usd_per_hour usd jobs jobs_failed usd_per_job jobs_per_hour evictions on_demand_usd_per_hour"),
        shown="instance machine gpus gpu country rental phase usd_per_hour usd jobs fault",
        read=_instances,
        grouped=SUMS | {"evictions": total("evictions")},
        zone=lambda: Policy.current().time_zone,
    ),
    "machines": Table(
        columns={"machine": float}
        | _texts("gpu country banned")
        | _numbers("launches failures usd jobs usd_per_job jobs_per_gpu_hour boot_minutes evictions bid_hours"),
        shown="machine gpu country launches failures evictions usd jobs usd_per_job banned",
        read=_machines,
        grouped=SUMS | {name: total(name) for name in ("launches", "failures", "evictions")},
    ),
    "costs": Table(
        columns={"day": date} | _texts("weekday month") | SPENDING | dict.fromkeys(_DAILY, float),
        shown="day weekday usd working booting idle failed jobs usd_per_job jobs_failed jobs_late profit_usd",
        read=_costs,
        grouped=SUMS
        | {name: total(name) for name in (*COST_CATEGORIES, *_QUEUE_COUNTS, "revenue_usd", "profit_usd", *_BIDS[1:])},
    ),
    "demand": Table(
        columns={"time": str, "day": date, "hour": float} | _numbers(_LEVELS),
        shown="time pending oldest_minutes arrivals_per_hour need ready instances usd_per_hour",
        read=_demand,
        grouped={f"mean_{name}": over(name, fmean) for name in ("arrivals_per_hour", "instances")}
        | {f"most_{name}": over(name, max) for name in ("pending", "oldest_minutes", "instances")},
        zone=lambda: Policy.current().time_zone,
    ),
    "actions": Table(
        columns={"day": date}
        | _texts("time kind rental by status reason")
        | _numbers("instance machine offer usd_per_hour"),
        shown="time kind instance by status reason",
        read=_actions,
        zone=lambda: Policy.current().time_zone,
    ),
    "rules": Table(
        columns={"rule": float} | _texts("kind text period status by reason effect"),
        shown="rule text period status reason",
        read=_rules,
    ),
    "policy": Table(columns=_texts("field value meaning"), shown="field value", read=_policy),
}
