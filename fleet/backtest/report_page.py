"""A study as one HTML file that needs no server and no network."""

from typing import Any

from django.template.loader import render_to_string

from fleet.backtest import report
from fleet.backtest.result import ON_TIME, Result
from fleet.backtest.study import Study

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


def as_html(study: Study) -> str:
    from plotly.offline import get_plotlyjs

    setup = study.setup
    ours = study.ours
    policy = {name: f"{getattr(setup.policy, name):g}" for name in POLICY_SHOWN}
    policy |= {"use_bids": str(setup.policy.use_bids).lower(), **setup.changes}
    context = {
        "demand": report.describe(setup),
        "source": setup.trace.source,
        "verdict": report.verdict(study),
        "bids": report.on_bids(study),
        "evictions_per_hour": f"{setup.evictions_per_hour:g}",
        "caveats": report.caveats(setup),
        "ours": dict(zip(("cost", "ratio", "on_time", "wait", "usd", "jobs"), report.cells(ours, ours), strict=False)),
        "columns": report.COLUMNS,
        "rows": [_row(result, study) for result in study.rows],
        "policy": [(name, value, name in setup.changes) for name, value in policy.items()],
        "seed": setup.seeds[0],
        "contenders": [_chart_data(result, study) for result in study.results],
        "plotly": get_plotlyjs(),
    }
    return render_to_string("backtest/report.html", context)


def _row(result: Result, study: Study) -> dict[str, Any]:
    return {
        "name": result.name,
        "settings": result.settings,
        "cells": report.cells(result, study.ours),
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
