"""A Status in a few lines, for a terminal or a model. Unknown is written as unknown, never as zero."""

from decimal import Decimal

from django.utils.text import capfirst

from fleet import clock, pools
from fleet.core.forecast.need import Timeliness
from fleet.core.values.demand import Outcomes
from fleet.core.values.words import dollars, plural
from fleet.reports.backlog import Backlog
from fleet.reports.figures import Day
from fleet.reports.pool_rows import PoolRow
from fleet.reports.status import Bids, Capacity, Money, Status

HEADLINES = {
    Timeliness.UNKNOWN: "Demand is unknown",
    Timeliness.ON_TIME: "Work is on time",
    Timeliness.WAITING: "Work waits for a worker",
    Timeliness.AT_RISK: "Work may be late",
    Timeliness.WILL_BE_LATE: "Work will be late",
    Timeliness.LATE: "Work is late",
}


def lines(status: Status) -> list[str]:
    return list(filter(None, [*_figures(status), status.mode_effect]))


def _figures(status: Status) -> list[str]:
    bids = [bids_line(status.bids)] if status.bids and status.bids.in_use else []
    if status.pools:
        of_one = [demand_line(status), jobs_line(status), capacity_line(status), *bids] if pools.chosen() else []
        rows = map(pool_line, status.pools)
        return [*rows, fleet_line(status), spend_line(status), *(f"In {status.pool}: {line}" for line in of_one)]
    return [
        demand_line(status),
        jobs_line(status),
        capacity_line(status),
        backlog_line(status.backlog),
        fleet_line(status),
        spend_line(status),
        *bids,
    ]


def pool_line(row: PoolRow) -> str:
    spent = f"24 h {dollars(row.last_day_usd)}, month {dollars(row.month_usd)}"
    if row.archived:
        return f"Pool {row.name} (archived): {spent}."
    parts = [
        "backlog unknown" if row.pending is None else f"{row.pending} pending",
        plural(row.instances, "instance"),
        f"{dollars(row.usd_per_hour)}/h",
        spent,
    ]
    if row.priority:
        parts.append(f"priority {row.priority}")
    if row.reserved_share:
        parts.append(f"{row.reserved_share:.0%} reserved")
    return f"Pool {row.name}: {', '.join(parts)}. {pool_headline(row)}. {backlog_line(row.backlog)}".strip()


def pool_headline(row: PoolRow) -> str:
    if row.jobs_failing and row.pending is not None:
        return "Jobs are failing"
    return HEADLINES[row.timeliness]


def demand_line(status: Status) -> str:
    demand = status.demand
    if demand.pending is None:
        return f"Demand: unknown. {demand.error or 'It has not been read lately.'}"
    parts = [f"{demand.pending} pending", f"{figure(demand.running)} running"]
    if demand.upcoming:
        parts.append(f"{demand.upcoming} upcoming")
    if demand.pending and demand.oldest_pending_seconds is not None:
        parts.append(f"oldest waiting {demand.oldest_pending_seconds / 60:.0f} min")
    return f"Demand: {', '.join(parts)}, arrivals {figure(demand.arrivals_per_hour, '{:.0f}/h')}."


def jobs_line(status: Status) -> str:
    jobs = status.jobs
    line = f"Jobs in 24 h: {outcome_counts(jobs.last_day)}."
    if jobs.last_day.undone and jobs.last_hour != jobs.last_day:
        line += f" In the last hour: {outcome_counts(jobs.last_hour)}."
    if jobs.failing:
        return f"{line} Jobs are failing."
    return line


def outcome_counts(outcomes: Outcomes) -> str:
    counts = {"done": outcomes.done, "failed": outcomes.failed, "lost": outcomes.lost, "run again": outcomes.run_again}
    return ", ".join(f"{name} unknown" if count is None else f"{count:,} {name}" for name, count in counts.items())


def capacity_line(status: Status) -> str:
    capacity = status.capacity
    parts = [f"need {figure(capacity.need)}", f"ready {capacity.ready:.0f}", f"booting {capacity.booting:.0f}"]
    parts += [f"{name} {rate:.0f}" for name, rate in (("proposed", capacity.proposed), ("own", capacity.own)) if rate]
    return f"Capacity (jobs/h): {', '.join(parts)}. {_prospect(capacity)}".strip()


def backlog_line(backlog: Backlog | None) -> str:
    if backlog is None:
        return ""
    return backlog.text


def _prospect(capacity: Capacity) -> str:
    if capacity.rest_can_queue:
        return f"Work is on time. The rest can queue for now: a job may wait {capacity.max_wait_minutes} min."
    if capacity.timeliness is Timeliness.UNKNOWN:
        return ""
    return f"{HEADLINES[capacity.timeliness]}."


def fleet_line(status: Status) -> str:
    fleet = status.fleet
    phases = ", ".join(f"{count} {phase}" for phase, count in fleet.phases.items())
    if fleet.not_ours:
        others = f" The account has {fleet.not_ours} more that we don't manage."
    else:
        others = ""
    if fleet.error:
        trouble = f" vast.ai can't be read: {fleet.error}"
    else:
        trouble = ""
    if fleet.listed_at is None:
        return f"Fleet: unknown. The vast.ai account has never been read. {fleet.error}".strip()
    if fleet.stale:
        minutes = abs(clock.now() - fleet.listed_at).total_seconds() / 60
        trouble = f" That is stale: vast.ai last listed them {minutes:.0f} min ago.{trouble}"
    rented = f"{fleet.instances} of {plural(fleet.max_instances, 'instance')}"
    return f"Fleet: {rented}{phases and f' ({phases})'}.{others}{trouble}"


def spend_line(status: Status) -> str:
    return money_line(status.spend, is_known=status.fleet.listed_at is not None)


def money_line(spend: Money, *, is_known: bool) -> str:
    if not is_known:
        limits = f"{dollars(spend.max_usd_per_hour)}/h and {dollars(spend.max_usd_per_day)} a day"
        return f"Spend: unknown. The limits are {limits}."
    if spend.max_usd_per_month is None:
        month_limit = ""
    else:
        month_limit = f" of {dollars(spend.max_usd_per_month)}"
    parts = [
        f"{dollars(spend.usd_per_hour)}/h of {dollars(spend.max_usd_per_hour)}",
        f"24 h {dollars(spend.last_day_usd)} of {dollars(spend.max_usd_per_day)}",
        f"month {dollars(spend.month_usd)}{month_limit} (forecast {dollars(spend.month_forecast_usd, 0)})",
        f"per job {dollars(spend.usd_per_job, 4)}",
        f"credit {dollars(spend.credit_usd)}",
    ]
    if spend.runway_hours is None:
        runway = ""
    else:
        runway = f" (lasts {_runway(spend)})"
    if spend.credit_stale and spend.credit_usd is not None:
        stale = " The credit is stale."
    else:
        stale = ""
    return f"Spend: {', '.join(parts)}{runway}.{stale}"


def _runway(spend: Money) -> str:
    hours = spend.runway_hours or 0.0
    days = hours // 24
    if days > 365:
        span = "over a year"
    else:
        span = plural(days, "day") if days > 30 else f"{hours:.0f} h"
    if spend.usd_per_hour or spend.others_usd_per_hour:
        return span
    return f"{span} at the last day's pace"


def bids_line(bids: Bids) -> str:
    held = f"Bids: {'on' if bids.enabled else 'off'}, {bids.instances} held, {bids.outbid} of them outbid."
    if bids.hours:
        return f"{held} So far, {bid_results(bids.hours, bids.evictions, bids.saved_usd)}"
    return held


def bid_results(hours: float, evictions: int, saved_usd: float) -> str:
    if saved_usd >= 0:
        saving = f"saved about {dollars(saved_usd)} against"
    else:
        saving = f"cost about {dollars(-saved_usd)} more than"
    return f"bids ran for {hours:.1f} h, had {plural(evictions, 'eviction')} and {saving} renting on demand."


def day_line(title: str, day: Day) -> str:
    sentences = [f"{title} (UTC): {dollars(day.usd)} for {plural(day.jobs, 'job')}."]
    if day.jobs_late is not None:
        sentences.append(f"The queue's jobs: {outcome_counts(day.outcomes)}.")
        sentences.append(f"Of those that ran, {day.jobs_on_time} started in time and {day.jobs_late} did not.")
    if day.jobs_untimed:
        sentences.append(f"The wait of {day.jobs_untimed} more is unknown.")
    if day.unread_minutes:
        sentences.append(f"The queue wasn't read for {day.unread_minutes} min.")
    if day.bid_hours:
        sentences.append(capfirst(bid_results(day.bid_hours, day.evictions, day.bids_saved_usd)))
    if day.revenue_fil is not None:
        sentences.append(f"The Snark Market paid {day.revenue_fil:.3f} FIL.")
    profit = day.profit_usd
    if profit is not None:
        sentences.append(
            f"Revenue {dollars(day.revenue_usd)}, {'loss' if profit < 0 else 'profit'} {dollars(abs(profit))}."
        )
    if day.usd_outside_profit > 0:
        sentences.append(f"That leaves out {dollars(day.usd_outside_profit)} for pools whose revenue is unknown.")
    return " ".join(sentences)


def figure(value: float | Decimal | None, form: str = "{:.0f}") -> str:
    if value is None:
        return "unknown"
    return form.format(value)


def one_line(text: str) -> str:
    """Outside text must not move a terminal's cursor or fake a line of its own."""
    return "".join(character if character.isprintable() else " " for character in text)
