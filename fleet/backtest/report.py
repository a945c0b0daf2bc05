"""A study in words, as a table and as JSON."""

import json
import math
import textwrap
from dataclasses import asdict
from datetime import datetime
from typing import Any

from django.template.loader import render_to_string

from fleet.backtest.result import LOWER_BOUND, ON_TIME, Result
from fleet.backtest.study import MARKET_FIELDS, Setup, Study
from fleet.core.values.words import dollars, plural
from fleet.sandbox.jobs import JobShape

COLUMNS = (
    *("$ per 1,000 jobs", "vs ours", "on time", "p95 wait", "total $"),
    *("jobs", "unfinished", "launches", "evictions"),
)
NOT_APPLICABLE = "-"
LINE_WIDTH = 110

POLICY_SHOWN = (
    "max_wait_minutes",
    "expected_jobs_per_hour",
    "max_usd_per_hour",
    "max_usd_per_day",
    "max_offer_usd_per_hour",
    "min_instances",
    "max_instances",
    "download_gb",
    "warmup_minutes",
)


def describe(setup: Setup) -> str:
    trace = setup.trace
    series = setup.trace.series
    if series.hours >= 48:
        period = f"{series.hours / 24:.3g} days"
    else:
        period = f"{series.hours:.3g} hours"
    return (
        f"Demand: {trace.source}. {plural(trace.jobs, 'job')} over {period} from {trace.start:%Y-%m-%d %H:%M} UTC, "
        f"{series.jobs_per_hour:,.1f} an hour on average."
    )


def verdict(study: Study) -> str:
    failed = study.ours.failed
    if failed and study.setup.job.vram_gb:
        failures = f"Fleetwarden's workers failed {plural(failed, 'time')}, for want of memory or on bad hosts."
        return f"{_on_cost_and_time(study)} {failures}"
    return _on_cost_and_time(study)


def _on_cost_and_time(study: Study) -> str:
    ours = study.ours
    rivals = study.rivals_on_time
    wait = study.setup.policy.max_wait_minutes
    if not ours.jobs:
        return f"Fleetwarden finished no job. {_why_late(study)} {_named(rivals, ours, 'On time')}".strip()
    started = f"Fleetwarden started {percent(ours.on_time)} of the jobs within {plural(wait, 'minute')}"
    if study.setup.has_deadlines:
        started = f"Fleetwarden was on time with {percent(ours.on_time)} of the jobs, by their deadlines or their wait"
    if ours.on_time < ON_TIME:
        others = _named(rivals, ours, "On time") or f"No alternative reached {ON_TIME:.0%} either."
        return " ".join(filter(None, (f"{started}, short of {ON_TIME:.0%}.", _why_late(study), others)))
    if not rivals:
        return f"{started}. No alternative reached {ON_TIME:.0%}."
    if not rivals[0].usd:
        spent = f"spent {dollars(ours.usd)}" if ours.usd else "rented nothing"
        return f"{started}, and {spent}. Your own GPUs alone were on time."
    cheaper = [rival for rival in rivals[1:] if (rival.usd_per_job or 0.0) < (ours.usd_per_job or 0.0)]
    best = f"Per job it cost {_gap(ours, rivals[0])} the cheapest alternative that was on time ({rivals[0].name})."
    return f"{started}. {best} {_named(cheaper, ours, 'Also cheaper and on time')}".strip()


def on_bids(study: Study) -> str:
    """What bidding saved, or would have."""
    if study.bidding is None or study.saved_by_bids is None:
        return ""
    (bids, on_demand) = study.bidding
    used = study.setup.policy.use_bids
    if used:
        subject = "With bids, Fleetwarden"
    else:
        subject = "Bids are off. With use_bids on, Fleetwarden"
    if not bids.bids:
        return f"{subject} {'found' if used else 'would have found'} no bid worth placing."
    return (
        f"{subject} {'paid' if used else 'would have paid'} {_gap(bids, on_demand)} on demand for each job "
        f"({dollars(bids.usd)} against {dollars(on_demand.usd)} in all), "
        f"with {percent(bids.on_time)} of the jobs on time against {percent(on_demand.on_time)}. "
        f"Bids made up {bids.bids:,} of its {plural(bids.launches, 'launch', 'launches')}. "
        f"They met {plural(bids.evictions, 'eviction')}, which made {plural(bids.jobs_evicted, 'job')} start again."
    )


def _why_late(study: Study) -> str:
    """The limits are blamed only as far as a replay without them did better."""
    lifted = study.unlimited
    if lifted is None:
        return ""
    figure = f"it started {percent(lifted.on_time)} on time"
    if lifted.on_time >= ON_TIME:
        return f"Policy's limits on money, instances and launches are the cause: with them lifted, {figure}."
    if lifted.on_time > study.ours.on_time + 0.01:
        share = "are only part of"
    else:
        share = "are not"
    return (
        f"Policy's limits {share} the cause: with them lifted, {figure}. A longer max_wait_minutes, a shorter boot, "
        "a looser offer filter or workers kept ready by min_instances may help."
    )


def _named(rivals: list[Result], ours: Result, heading: str) -> str:
    costs = (f" (per job {_gap(rival, ours)} Fleetwarden)" if ours.usd_per_job else "" for rival in rivals)
    if rivals:
        return f"{heading}: {'; '.join(rival.name + cost for rival, cost in zip(rivals, costs, strict=True))}."
    return ""


def _gap(result: Result, other: Result) -> str:
    excess = (result.usd_per_job or 0.0) / (other.usd_per_job or 1.0) - 1
    if abs(excess) < 0.005:
        return "about the same as"
    return f"{abs(excess):.0%} {'less' if excess < 0 else 'more'} than"


def caveats(setup: Setup) -> list[str]:
    seeds = ", ".join(map(str, setup.seeds))
    notes = [
        f"The market is simulated, with {setup.bad_share:.0%} bad hosts: trust the comparison more than the dollars.",
        f"Figures are means over the market seeds {seeds}."
        if len(setup.seeds) > 1
        else f"The market's seed is {seeds}.",
        "The fixed fleet is sized with hindsight. The lower bound knows the future and pays for no boot or idle time.",
    ]
    coarse = setup.trace.too_coarse_for(setup.policy.max_wait_minutes)
    if coarse:
        notes.insert(0, coarse)
    if setup.weighs_bids or setup.policy.use_bids:
        notes.append(
            f"The figures for bids assume {setup.evictions_per_hour:g} evictions an hour for each bid. "
            "Nobody has measured vast.ai's real rate, so try others with --evictions-per-hour."
        )
    if setup.weighs_bids and not setup.policy.use_bids:
        notes.append("Here the lower bound rents only on demand, so bids can beat it.")
    if setup.policy.workers_per_gpu > 1 or setup.policy.vram_per_worker_gb or setup.job != JobShape():
        notes.append(
            f"{setup.job.description} Try other figures with --gpu-share, --job-vram-gb and --sharing-loss. "
            f"The other fleets run {plural(setup.policy.workers_per_gpu, 'worker')} on each GPU."
        )
    if setup.rules:
        notes.append(
            f"Your rules apply: {'; '.join(setup.rules)}. The alternatives obey only those on where to rent, "
            "and the lower bound obeys none. --no-rules leaves them out."
        )
    if setup.peers:
        notes.append(
            "The peers are our rewritings of their sizing rules, not their code, and are tuned with hindsight. "
            "vast.ai Serverless is an approximation, since its rule is unpublished."
        )
    return notes


def percent(share: float) -> str:
    """Rounded down, so that a near miss never reads as the target."""
    return f"{math.floor(share * 1000 + 1e-9) / 10:.1f}%"


def cells(result: Result, ours: Result) -> tuple[str, ...]:
    cost = result.usd_per_job
    our_cost = ours.usd_per_job
    real = result.name != LOWER_BOUND
    return (
        NOT_APPLICABLE if cost is None else f"{cost * 1000:,.2f}",
        f"{cost / our_cost:.2f}x" if cost is not None and our_cost else NOT_APPLICABLE,
        percent(result.on_time),
        f"{result.p95_wait_minutes:,.0f} min" if real and result.jobs else NOT_APPLICABLE,
        f"{result.usd:,.2f}",
        f"{result.jobs:,}",
        f"{result.unfinished:,}" if real else NOT_APPLICABLE,
        f"{result.launches:,}" if real else NOT_APPLICABLE,
        f"{result.evictions:,}" if result.bids else NOT_APPLICABLE,
    )


def as_text(study: Study) -> str:
    rows: list[tuple[str, ...]] = [("", *COLUMNS, "")]
    rows += [(r.name, *cells(r, study.ours), "late" if r.on_time < ON_TIME else "") for r in study.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]).rstrip() for name, *figures in rows
    )
    paragraphs = filter(None, (verdict(study), on_bids(study), " ".join(caveats(study.setup))))
    return "\n\n".join([table, *(textwrap.fill(paragraph, LINE_WIDTH) for paragraph in paragraphs)])


def as_json(study: Study) -> str:
    setup = study.setup
    trace = study.setup.trace
    document = {
        "simulated": True,
        "verdict": verdict(study),
        "caveats": caveats(setup),
        "demand": {"source": trace.source, "start": trace.start, "hours": trace.series.hours, "jobs": trace.jobs},
        "market": {name: getattr(setup, name) for name in MARKET_FIELDS},
        "bids": _bids(study),
        "policy": asdict(setup.policy),
        "policy_changes": setup.changes,
        "rules": list(setup.rules),
        "results": [_figures(result, without="series") for result in study.results],
        "runs": [{"seed": seed, "results": [_figures(r) for r in results]} for seed, results in study.runs.items()],
    }
    return json.dumps(document, indent=1, default=datetime.isoformat) + "\n"


def _bids(study: Study) -> dict[str, Any] | None:
    if study.bidding is None:
        return None
    bids, on_demand = (_figures(result, without="series") for result in study.bidding)
    return {"verdict": on_bids(study), "saved_share": study.saved_by_bids, "with_bids": bids, "on_demand": on_demand}


def _figures(result: Result, without: str = "") -> dict[str, Any]:
    figures = {**asdict(result), "usd_per_job": result.usd_per_job}
    return {name: value for name, value in figures.items() if name != without}


def as_html(study: Study, *, script_url: str = "") -> str:
    """It stands alone, unless it is to fetch plotly and its own script from `script_url`."""
    setup = study.setup
    ours = study.ours
    policy = {name: f"{getattr(setup.policy, name):g}" for name in POLICY_SHOWN}
    policy |= {"use_bids": str(setup.policy.use_bids).lower(), **setup.changes}
    context = {
        "demand": describe(setup),
        "source": setup.trace.source,
        "warning": setup.trace.too_coarse_for(setup.policy.max_wait_minutes),
        "verdict": verdict(study),
        "bids": on_bids(study),
        "evictions_per_hour": f"{setup.evictions_per_hour:g}",
        "caveats": caveats(setup),
        "ours": dict(zip(("cost", "ratio", "on_time", "wait", "usd", "jobs"), cells(ours, ours), strict=False)),
        "columns": COLUMNS,
        "rows": [_row(result, study) for result in study.rows],
        "policy": [(name, value, name in setup.changes) for name, value in policy.items()],
        "seed": setup.seeds[0],
        "contenders": [_chart_data(result, study) for result in study.results],
        "script_url": script_url,
    }
    if not script_url:
        from plotly.offline import get_plotlyjs

        context["plotly"] = get_plotlyjs()
    return render_to_string("backtest/report.html", context)


def _row(result: Result, study: Study) -> dict[str, Any]:
    return {
        "name": result.name,
        "settings": result.settings,
        "cells": cells(result, study.ours),
        "ours": result is study.ours,
        "late": result.on_time < ON_TIME,
    }


def _chart_data(result: Result, study: Study) -> dict[str, Any]:
    waste = result.waste
    points = result.series
    parts = {"dear": waste.dear, "boot": waste.boot, "idle": waste.idle, "dud": waste.dud}
    parts["work"] = result.usd - sum(parts.values())
    return {
        "name": result.name,
        "late": result.on_time < ON_TIME,
        "rival": result is study.best_rival,
        "cost": {part: round(usd / result.jobs * 1000, 3) if result.jobs else 0 for part, usd in parts.items()},
        "at": [f"{point.at:%Y-%m-%d %H:%M}" for point in points],
        **{
            name: [round(getattr(point, name), 2) for point in points]
            for name in ("arrivals_per_hour", "capacity", "pending", "usd_per_hour")
        },
    }
