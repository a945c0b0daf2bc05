"""Demand from Prometheus, with one expression for each figure."""

import math
import re
from typing import Any

import requests
from pydantic import BaseModel, ValidationError

from fleet.core.values.demand import Demand
from fleet.demand import urls
from fleet.demand.http import Endpoint
from fleet.demand.report import checked, worker_of
from fleet.demand.source import CannotDrain, DemandError, split_url
from fleet.text import untrusted

TOTALS = ("pending", "running", "completed", "failed", "lost", "run_again", "oldest_pending_seconds", "upcoming")
BY_WORKER = ("worker_running", "worker_completed", "worker_failed")
NAMES = (*TOTALS, *BY_WORKER, "commonest_error")
EXAMPLE = "pending=sum(jobs_waiting); running=sum(jobs_active)"
# What is never closed runs to the end, so that no pattern tries it again. Prometheus then refuses the query.
STRING = r""""(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?|`[^`]*+`?"""
# Expressions end at a semicolon that is outside their quoted strings.
PART = re.compile(rf"(?:{STRING}|[^;])++")
NAMED = re.compile(r"(\w+)\s*=(?![=~])\s*(.+)", re.DOTALL)
PAGES = re.compile(r"(/api/v1(/query)?|/graph|/query)?(?<!/)/*+$")
# Finds each metric with its labels, after passing over strings, ranges, lists of labels and numbers.
SELECTOR = re.compile(
    rf"{STRING}|\[[^]]*+]?|\b(?:by|without|on|ignoring|group_left|group_right)\s*\([^)]*+\)?|\d\w*"
    rf"|((?:[a-zA-Z_:][\w:]*+(?!\s*(?:\(|by\b|without\b))|(?=\{{))\s*(?:\{{(?:{STRING}|[^}}])*+\}}?)?)|[\w:]+"
)
KEYWORDS = ("and", "or", "unless", "bool", "offset", "atan2", "group_left", "group_right", "inf", "nan")
# Exporters that were giving one of the metrics lately, and are down now.
DOWN = "count(up == 0 and on (job, instance) ({}))"
MISSED_FOR = "1h"
REFUSED_QUERY = (400, 422)


class Series(BaseModel):
    metric: dict[str, str] = {}
    value: tuple[float, float]  # the time, and the figure


class Answer(BaseModel):
    result: list[Series] | tuple[float, float]  # a vector, or a scalar


class PrometheusSource(CannotDrain):
    def __init__(self, url: str, query: str, session: requests.Session | None = None) -> None:
        parts = split_url(urls.inner(url))
        api = parts._replace(path=PAGES.sub("", parts.path, count=1) + "/api/v1/query")
        self._server = Endpoint("Prometheus", api.geturl(), session)
        self._expressions = _expressions(query)

    def read(self) -> Demand:
        figures: dict[str, Any] = {name: self._total(name) for name in TOTALS if name in self._expressions}
        if figures["pending"] is None:
            raise DemandError(
                f"{self._server.title} has no value for pending. Check DEMAND_QUERY, and that its exporter is up."
            )
        self._require_exporters()
        if "commonest_error" in self._expressions:
            figures["commonest_error"] = self._commonest_error()
        asked = [name for name in BY_WORKER if name in self._expressions]
        if asked:
            workers: dict[str, dict[str, Any]] = {}
            for name in asked:
                for series in self._series(name):
                    process = _process(series, name)
                    workers.setdefault(process, {"name": worker_of(process)})[name.partition("_")[2]] = _whole(series)
            figures["workers"] = list(workers.values())
        return checked(figures, self._server.title, summed=True)

    def _require_exporters(self) -> None:
        """A sum goes on without an exporter that is down, and so does `or vector(0)`."""
        expression = self._expressions["pending"]
        selectors = [found.strip() for found in SELECTOR.findall(expression) if found]
        lately = [f"last_over_time({each}[{MISSED_FOR}])" for each in selectors if each.lower() not in KEYWORDS]
        if not lately or not re.search(r"\b(sum|count|vector)\b", expression):
            return
        down = self._series("pending", DOWN.format(" or ".join(lately)))
        if down:
            raise DemandError(
                f"{self._server.title} can't reach {_whole(down[0])} of the exporters that count the waiting jobs, "
                "so its figure is only a part of them."
            )

    def _commonest_error(self) -> str:
        """The label of the largest series."""
        found = [series for series in self._series("commonest_error") if series.value[1] > 0]
        labels = max(found, key=lambda series: series.value[1]).metric if found else {}
        return " ".join(value for label, value in labels.items() if label != "__name__")

    def _total(self, name: str) -> float | None:
        found = self._series(name)
        if len(found) > 1:
            aggregate = "max" if name == "oldest_pending_seconds" else "sum"
            raise DemandError(f"DEMAND_QUERY gives {len(found)} series for {name}. Write {aggregate}(…) around it.")
        if found:
            return _whole(found[0])
        return None

    def _series(self, name: str, expression: str = "") -> list[Series]:
        reply = self._server.ask("GET", query={"query": expression or self._expressions[name]})
        body = reply.json_object() or {}
        if reply.status in REFUSED_QUERY and "error" in body:
            raise DemandError(f"Prometheus refused DEMAND_QUERY's {name}: {untrusted.line(body['error'], 200)}")
        self._server.require_success(reply)
        # Prometheus's remarks on an expression's style begin with PromQL. The others are about data that it lacks.
        lacking = [str(warning) for warning in _listed(body.get("warnings")) if not str(warning).startswith("PromQL")]
        if lacking or body.get("isPartial"):
            cause = untrusted.line(" ".join(lacking), 200)
            raise DemandError(f"{self._server.title} gave only a part of the answer for {name}. {cause}".strip())
        try:
            result = Answer.model_validate(body.get("data")).result
        except ValidationError:
            raise DemandError(
                f"{self._server.title} gave no present value for {name}. "
                "Check DEMAND_URL's path, and that the expression doesn't end with a range such as [5m]."
            ) from None
        if isinstance(result, list):
            return result
        return [Series(value=result)]


def _expressions(query: str) -> dict[str, str]:
    expressions: dict[str, str] = {}
    for part in filter(None, map(str.strip, PART.findall(query))):
        name, expression = named.groups() if (named := NAMED.fullmatch(part)) else ("pending", part)
        if name not in NAMES or name in expressions:
            raise DemandError(f"DEMAND_QUERY may use each of these names once: {', '.join(NAMES)}.")
        expressions[name] = expression
    if "pending" not in expressions:
        raise DemandError(f"Prometheus needs an expression for the waiting jobs in DEMAND_QUERY, such as: {EXAMPLE}")
    return expressions


def _listed(value: object) -> list[object]:
    if isinstance(value, list):
        return value
    return []


def _whole(series: Series) -> int | None:
    """Rounded up, so that an average of half a job isn't none."""
    figure = series.value[1]
    if math.isfinite(figure):
        return math.ceil(round(figure, 6))
    return None


def _process(series: Series, name: str) -> str:
    labels = [value for label, value in series.metric.items() if label != "__name__"]
    if len(labels) != 1:
        raise DemandError(f"DEMAND_QUERY's {name} must keep one label, the worker's name: sum by (worker) (…).")
    return labels[0]
