"""Tries everything that the fleet depends on, and rents nothing. The command and the checklist share these checks."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from django.db import DatabaseError

from fleet import clock, pools
from fleet.errors import FleetError
from fleet.models import Policy, Pool
from fleet.text.redaction import redact
from fleetwarden import database
from fleetwarden.doctor import services
from fleetwarden.doctor.checks import CHECKS as CHECKS
from fleetwarden.doctor.checks import Check
from fleetwarden.doctor.finding import Finding, Grade, failure
from fleetwarden.models import CheckResult

CHECKS_BY_NAME = {check.name: check for check in CHECKS}
BLOCKED = "wait"  # kept in place of `skip` for a check that couldn't run, so that nothing is ticked over it


def examine(*, send_alert: bool, only: Collection[str] = ()) -> Iterator[tuple[str, Finding]]:
    """Yields each check's name and finding as soon as it is known, and keeps it for the checklist.

    `only` names checks, which bring along those that they need. A pool's checks are repeated for each pool, unless
    one is chosen.
    """
    wanted = [check for check in CHECKS if not only or check.name in _with_needs(only)]
    blocked_by: dict[str, str] = {}
    yield from _examine(wanted, blocked_by, send_alert)
    repeated = [check for check in wanted if check.for_each_pool]
    if pools.chosen() or "Database" in blocked_by or not repeated:
        return
    for name in Pool.names()[1:]:
        of_account = {check: cause for check, cause in blocked_by.items() if not CHECKS_BY_NAME[check].for_each_pool}
        with pools.use(name):
            findings = list(_examine(repeated, of_account, send_alert))
        yield from findings


def result_now(check: Check) -> CheckResult:
    """Of a check that is instant. It isn't kept."""
    return _result(check, _finding(check, check.run))


def keep_alert_test(problems: list[str]) -> None:
    """A test that was sent from elsewhere counts as the check."""
    check = CHECKS_BY_NAME["Alerts"]
    _result(check, services.tested_alerts(problems), _basis(check)).save()


def _with_needs(names: Collection[str]) -> set[str]:
    needs = {CHECKS_BY_NAME[name].needs for name in names} - {""}
    if needs:
        return {*names, *_with_needs(needs)}
    return set(names)


def _examine(checks: list[Check], blocked_by: dict[str, str], send_alert: bool) -> Iterator[tuple[str, Finding]]:
    for check in checks:
        basis = _basis(check)  # first, so that a change made while it runs outdates the result
        cause = blocked_by.get(check.needs)
        if cause:
            finding = Finding(Grade.SKIPPED, f"Fix the {cause} check first.", is_blocked=True)
            blocked_by[check.name] = cause
        elif check.test and send_alert:
            finding = _finding(check, check.test)
        else:
            finding = _finding(check, check.run)
        if finding.grade == Grade.FAILURE:
            blocked_by[check.name] = check.full_name
        is_untested = check.test and not send_alert and finding.grade == Grade.OK
        if basis and not is_untested and "Database" not in blocked_by:
            with suppress(DatabaseError):  # a full disk is among the things that doctor is run for
                _result(check, finding, basis).save()
        yield check.full_name, finding


def _basis(check: Check) -> str:
    """Empty for a result that isn't kept. doctor must also work without a database."""
    if check.is_instant:
        return ""
    if not check.reads_database:
        return check.basis(Policy())
    try:
        return check.basis(Policy.current())
    except DatabaseError:
        return ""


def _finding(check: Check, run: Callable[[], Finding]) -> Finding:
    try:
        finding = run()
    except FleetError as error:
        finding = failure(str(error), check.fix)
    except DatabaseError as error:
        finding = failure(database.describe_failure(error), CHECKS_BY_NAME["Database"].fix)
    if finding.fix:
        finding = replace(finding, lines=check.missing_lines())
    return replace(finding, text=pools.in_own_terms(finding.text), fix=pools.in_own_terms(finding.fix))


def _result(check: Check, finding: Finding, basis: str = "") -> CheckResult:
    return CheckResult(
        name=check.full_name,
        grade=BLOCKED if finding.is_blocked else finding.grade,
        text=redact(finding.text),
        fix=finding.fix,
        checked_at=clock.now(),
        basis=basis,
    )
