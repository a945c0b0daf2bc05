"""Tries everything that the fleet depends on, and rents nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from django.db import DatabaseError

from fleet.errors import FleetError
from fleetwarden import database
from fleetwarden.doctor import curio, local, model, queue, services
from fleetwarden.doctor.finding import Finding, Grade, failure, skipped


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], Finding]
    fix: str = ""  # for a FleetError that doesn't name its own
    needs: str = ""  # an earlier check


def examine(*, send_alert: bool) -> Iterator[tuple[str, Finding]]:
    """Yields each check's name and finding as soon as it is known."""
    blocked_by: dict[str, str] = {}
    for check in _checks(send_alert):
        cause = blocked_by.get(check.needs)
        if cause:
            finding = skipped(f"Fix the {cause} check first.")
            blocked_by[check.name] = cause
        elif (finding := _finding(check)).grade == Grade.FAILURE:
            blocked_by[check.name] = check.name
        yield check.name, finding


def _checks(send_alert: bool) -> tuple[Check, ...]:
    return (
        Check("Settings", local.settings_and_files),
        Check("Site", local.site),
        Check("Database", local.database_state),
        Check("Runs", local.runs, needs="Database"),
        Check("Worker", local.worker, needs="Database"),
        Check("vast.ai key", services.vast_key, services.KEY_FIX, needs="Database"),
        Check("Credit", services.credit, "Give the key the permission user_read.", needs="vast.ai key"),
        Check(
            "Timers", services.timers, "Try a key with more permissions, but never billing_write.", needs="vast.ai key"
        ),
        Check("Offers", services.offer_yield, "Give the key the permission misc, or try later.", needs="vast.ai key"),
        Check("Demand", queue.demand, "Check DEMAND_URL against docs/demand.md.", needs="Database"),
        Check("Curio", curio.safety, needs="Demand"),
        Check("Prover", curio.prover, needs="Demand"),
        Check("Broker", queue.broker, needs="Database"),
        Check("Start script", queue.start_script, needs="Database"),
        Check("Serializer", queue.serializer, needs="Demand"),
        Check("Bids", queue.bids, needs="Database"),
        Check("Model", model.tool_call, model.MODEL_FIX),
        Check("Context", model.context_size, "Check the model's server and its log.", needs="Model"),
        Check("Alerts", partial(services.alert_urls, send=send_alert)),
        Check("Heartbeat", partial(services.heartbeat, send=send_alert)),
    )


def _finding(check: Check) -> Finding:
    try:
        return check.run()
    except FleetError as error:
        return failure(str(error), check.fix)
    except DatabaseError as error:
        return failure(database.describe_failure(error), "")
