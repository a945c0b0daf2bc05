"""Tries everything that the fleet depends on, and rents nothing. The command and the checklist share these checks."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from django.conf import settings
from django.db import DatabaseError
from django.utils.crypto import salted_hmac

from fleet import clock, pools
from fleet.errors import FleetError
from fleet.models import Policy, Pool
from fleet.models.policy import SHARING_FIELDS
from fleet.text.redaction import redact
from fleetwarden import database
from fleetwarden.doctor import curio, local, model, queue, services
from fleetwarden.doctor.finding import Finding, Grade, failure, skipped
from fleetwarden.models import CheckResult

QUEUE = ("DEMAND_URL", "DEMAND_QUERY")
UNREAD = ("mode", *SHARING_FIELDS)
VAST = ("VAST_API_KEY", "VAST_URL")
MODEL = ("LLM_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY")


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], Finding]
    fix: str = ""  # for a FleetError that doesn't name its own
    needs: str = ""  # an earlier check
    reads: tuple[str, ...] = ()  # settings; a result is outdated once one of them changes
    reads_policy: bool = False
    test: Callable[[], Finding] | None = None  # sends a real message, without which it hasn't passed

    @property
    def is_for_each_pool(self) -> bool:
        return self.reads_policy or self.reads == QUEUE

    @property
    def full_name(self) -> str:
        """In the current pool. Its result is kept under this."""
        if self.is_for_each_pool and pools.current() != pools.DEFAULT:
            return f"{self.name} ({pools.current()})"
        return self.name

    def basis(self, policy: Policy) -> str:
        """A digest of all that its result depends on. It is keyed, because some of that is secret."""
        values = [getattr(settings, name) for name in self.reads]
        if self.is_for_each_pool and pools.current() != pools.DEFAULT:
            values += [pools.demand_url(), pools.demand_query()]
        if self.reads_policy:
            values += [getattr(policy, field.name) for field in policy._meta.fields if field.name not in UNREAD]
        return salted_hmac("doctor", repr(values)).hexdigest()


CHECKS = (
    Check("Settings", local.settings_and_files),
    Check("Site", local.site, reads=("PUBLIC_URL",)),
    Check("Database", local.database_state),
    Check("Runs", local.runs, needs="Database"),
    Check("Worker", local.worker, needs="Database", reads_policy=True),
    Check("Limits", local.limits, needs="Database"),
    Check("vast.ai key", services.vast_key, services.KEY_FIX, needs="Database", reads=VAST),
    Check("Credit", services.credit, "Give the key the permission user_read.", needs="vast.ai key", reads=VAST),
    Check(
        "Timers",
        services.timers,
        "Try a key with more permissions, but never billing_write.",
        needs="vast.ai key",
        reads=VAST,
    ),
    Check(
        "Offers",
        services.offer_yield,
        "Give the key the permission misc, or try later.",
        needs="vast.ai key",
        reads=VAST,
        reads_policy=True,
    ),
    Check("Demand", queue.demand, "Check DEMAND_URL against docs/demand.md.", needs="Database", reads=QUEUE),
    Check("Curio", curio.safety, needs="Demand", reads=QUEUE, reads_policy=True),
    Check("Prover", curio.prover, needs="Demand", reads=QUEUE, reads_policy=True),
    Check("Broker", queue.broker, needs="Database", reads=QUEUE, reads_policy=True),
    Check("Start script", queue.start_script, needs="Database", reads=(*QUEUE, "PUBLIC_URL"), reads_policy=True),
    Check("Serializer", queue.serializer, needs="Demand", reads=QUEUE, reads_policy=True),
    Check("Bids", queue.bids, needs="Database", reads=QUEUE, reads_policy=True),
    Check("Model", model.tool_call, model.MODEL_FIX, reads=MODEL),
    Check("Context", model.context_size, "Check the model's server and its log.", needs="Model", reads=MODEL),
    Check(
        "Alerts",
        partial(services.alert_urls, send=False),
        reads=("ALERT_URLS",),
        test=partial(services.alert_urls, send=True),
    ),
    Check(
        "Heartbeat",
        partial(services.heartbeat, send=False),
        reads=("HEARTBEAT_URL",),
        test=partial(services.heartbeat, send=True),
    ),
    Check("Trial", local.trial, needs="Database", reads_policy=True),
)


def examine(*, send_alert: bool, only: Collection[str] = ()) -> Iterator[tuple[str, Finding]]:
    """Yields each check's name and finding as soon as it is known, and keeps it for the checklist.

    A full examination repeats the checks of the worker, the offers and the queue for each further pool.
    """
    blocked_by: dict[str, str] = {}
    yield from _examine(blocked_by, send_alert, only)
    if only or "Database" in blocked_by:
        return
    repeated = [check.name for check in CHECKS if check.is_for_each_pool]
    for name in Pool.names()[1:]:
        of_account = {check: cause for check, cause in blocked_by.items() if check not in repeated}
        with pools.use(name):
            findings = list(_examine(of_account, send_alert, repeated))
        yield from findings


def _examine(blocked_by: dict[str, str], send_alert: bool, only: Collection[str]) -> Iterator[tuple[str, Finding]]:
    unkept: list[tuple[Check, Finding]] = []
    can_keep = bool(only)  # otherwise not before the database has passed, since doctor must work without one
    for check in CHECKS:
        if only and check.name not in only:
            continue
        cause = blocked_by.get(check.needs)
        if cause:
            finding = skipped(f"Fix the {cause} check first.")
            blocked_by[check.name] = cause
        else:
            finding = _finding(check, send_alert)
            finding = replace(finding, text=pools.in_own_terms(finding.text), fix=pools.in_own_terms(finding.fix))
        if finding.grade == Grade.FAILURE:
            blocked_by[check.name] = check.full_name
        is_untested = check.test and not send_alert and finding.grade == Grade.OK
        if not is_untested:
            unkept.append((check, finding))
        if check.name == "Database":
            can_keep = finding.grade == Grade.OK
        while can_keep and unkept:
            _keep(*unkept.pop())
        yield check.full_name, finding


def _finding(check: Check, send_alert: bool) -> Finding:
    try:
        if check.test and send_alert:
            return check.test()
        return check.run()
    except FleetError as error:
        return failure(str(error), check.fix)
    except DatabaseError as error:
        return failure(database.describe_failure(error), "")


def _keep(check: Check, finding: Finding) -> None:
    result = {"grade": finding.grade, "text": redact(finding.text), "fix": finding.fix, "checked_at": clock.now()}
    with suppress(DatabaseError):  # a full disk is among the things that doctor is run for
        CheckResult.objects.update_or_create(
            name=check.full_name, defaults=result | {"basis": check.basis(Policy.current())}
        )
