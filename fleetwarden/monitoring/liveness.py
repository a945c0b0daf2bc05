"""Whether the watch and the agent are still going. They can't report their own end, so `serve` and /healthz ask."""

from datetime import datetime, timedelta

from agent.models import Run
from fleet import alerts, clock
from fleet.alerts import delivery
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.policy import Mode
from fleet.models import FleetState, Policy, PolicyChange

# Both leave time for a frozen cluster to be restarted, or for another one to take over.
WATCH_OVERDUE = timedelta(minutes=10)
RUN_OVERDUE = timedelta(minutes=15)
STARTING_UP = timedelta(minutes=2)
FAILED_RUNS = 3


def stall() -> str:
    """What has stopped, or nothing."""
    state = FleetState.current()
    if state.watched_at is None or abs(clock.now() - state.watched_at) > WATCH_OVERDUE:
        return f"No watch has run{_since(state.watched_at)}, so no deadline or limit is being enforced."
    if _runs_are_excused():
        return ""
    latest = list(Run.objects.order_by("-id")[:FAILED_RUNS])
    if not latest or abs(clock.now() - latest[0].started_at) > RUN_OVERDUE:
        return f"The agent has not run{_since(latest[0].started_at if latest else None)}."
    failed = [run for run in latest if run.ending in (Run.Ending.FAILED, Run.Ending.ABANDONED)]
    # An outage elsewhere has its own alert, and restarting this server wouldn't end it.
    if len(failed) == FAILED_RUNS and not (state.vast_error or state.demand_error):
        return f"The agent's last {FAILED_RUNS} runs have failed."
    return ""


def keep_alert(serving_since: datetime) -> None:
    """Opens, delivers or resolves the alert."""
    text = stall()
    if not text:
        alerts.resolve(AlertKind.AGENT_NOT_RUNNING)
    elif abs(clock.now() - serving_since) > STARTING_UP:
        text += " Instances go on billing. Check that `serve` is running, and read its log."
        concern = Concern(kind=AlertKind.AGENT_NOT_RUNNING, severity=Severity.CRITICAL, text=text)
        alerts.sync([concern], [AlertKind.AGENT_NOT_RUNNING])
        delivery.deliver_alerts()


def _runs_are_excused() -> bool:
    """While the fleet is paused, and until the first run after that is due."""
    lately = PolicyChange.objects.filter(at__gt=clock.now() - RUN_OVERDUE).values_list("changes", flat=True)
    return Mode.PAUSED in (Policy.current().mode, *(mode for changes in lately for mode in changes.get("mode", ())))


def _since(moment: datetime | None) -> str:
    if moment:
        return f" since {moment:%Y-%m-%d %H:%M} UTC"
    return " yet"
