from datetime import timedelta
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.template.response import TemplateResponse

from agent import tasks
from agent.models import Run
from fleet import clock, pools, store
from fleet.admin import pages
from fleet.core.guard import breaker
from fleet.core.values.alert_kinds import AlertKind
from fleet.core.values.policy import Mode
from fleet.links import in_pool, url_of
from fleet.models import Action, Approval, Policy
from fleet.reports.figures import Figures
from fleet.reports.status import status
from fleetwarden.dashboard import charts, summary
from fleetwarden.going_live import checklist

ACTIONS_SHOWN = 5
ALERTS_SHOWN = 8
APPROVALS_SHOWN = 3
DAYS_SHOWN = 7


def dashboard(request: HttpRequest) -> TemplateResponse:
    """htmx asks for the same address, and gets only the part that changes."""
    if "HX-Request" in request.headers:
        template = "admin/dashboard/live.html"
    else:
        template = "admin/dashboard/page.html"
    return pages.render(request, template, title="Dashboard", **_context(_span(request)))


def plots(request: HttpRequest) -> TemplateResponse:
    """Fetched apart and less often than the rest: they read up to a month of history, which grows once a minute."""
    span = _span(request)
    drawn = charts.Window(charts.SPANS[span], clock.now()).charts(Policy.current().values.max_usd_per_hour)
    return TemplateResponse(request, "admin/dashboard/plots.html", {"span": span, "charts": drawn})


def _span(request: HttpRequest) -> str:
    span = request.GET.get("span", "")
    if span in charts.SPANS:
        return span
    return "day"


def _context(span: str) -> dict[str, Any]:
    now = clock.now()
    snapshots = store.load_all(with_offers=False)
    snapshot = next(each for each in snapshots if each.pool == pools.current())
    shown = [each for each in snapshots if pools.chosen() in ("", each.pool)]
    state = status(snapshot, snapshots)
    # The approvals that this alert is about have their own cards.
    alerts = [alert for alert in state.alerts if alert.kind != AlertKind.APPROVAL_WAITING]
    alerts.sort(key=lambda alert: alert.acknowledged)
    waiting = list(Approval.objects.waiting())
    last_run = Run.objects.exclude(ending=Run.Ending.RUNNING).first()
    return {
        "status": state,
        "pools": [(row, summary.of_pool(row), in_pool(url_of("admin:index"), row.name)) for row in state.pools],
        "verdict": summary.verdict(state),
        "ready": state.capacity.ready + state.capacity.own,
        "modes": [mode.value for mode in Mode if mode is not Mode.PAUSED],
        "model": settings.LLM_MODEL,
        "last_run": last_run,
        "last_steps": last_run and last_run.plan and summary.steps_of(last_run.id),
        "running": Run.objects.filter(ending=Run.Ending.RUNNING).first(),
        "next_run_at": tasks.next_run_at(),
        "now": now,
        "pause": summary.pause(snapshot),
        "week": Figures(now.date() - timedelta(days=DAYS_SHOWN - 1), now.date()),
        "waiting": waiting[:APPROVALS_SHOWN],
        "more_waiting": len(waiting[APPROVALS_SHOWN:]),
        "alerts": alerts[:ALERTS_SHOWN],
        "more_alerts": len(alerts[ALERTS_SHOWN:]),
        "halt": breaker.halt_reason(snapshot, now),
        "versions": summary.versions(snapshot, now),
        "trials": [worker for each in shown for worker in each.workers if worker.on_trial],
        "span": span,
        "spans": charts.SPANS,
        "actions": Action.objects.select_related("instance")[:ACTIONS_SHOWN],
        "checklist": checklist.for_dashboard(state),
    }
