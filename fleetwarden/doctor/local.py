"""Checks of this machine and its database."""

import difflib

from django.conf import settings
from django.core import checks
from django.db import connection

from fleet.controls import policy
from fleet.models import Instance, Policy
from fleet.models.state import configured_kind
from fleetwarden import database, monitoring
from fleetwarden.config import data_dir, env_file, variables
from fleetwarden.doctor.finding import Finding, failure, ok, skipped, warning

SIMILAR = 0.8


def settings_and_files() -> Finding:
    file = settings.ENV_FILE
    written = env_file.read(file)
    for name in sorted(written.keys() - variables.NAMES - settings.POOL_QUEUES.keys()):
        meant = difflib.get_close_matches(name.upper(), variables.NAMES, n=1, cutoff=SIMILAR)
        if meant:
            return warning(
                f"{file} sets {name}, which Fleetwarden doesn't read.", f"If you mean {meant[0]}, write that."
            )
    if file.is_file() and not data_dir.is_private(file):
        return warning(f"Other users of this machine can read {file}.", f"chmod 600 {file}")
    if not data_dir.is_private(settings.DATA_DIR):
        return warning(f"Other users of this machine can open {settings.DATA_DIR}.", f"chmod 700 {settings.DATA_DIR}")
    if file.is_file():
        source = f"the environment and {file}"
    else:
        source = f"the environment, as there is no file {file}"
    return ok(f"Settings come from {source}. Data is in {settings.DATA_DIR}.")


def site() -> Finding:
    if not settings.PUBLIC_URL:
        return skipped("PUBLIC_URL isn't set, so the site answers on this machine only, and workers can't check in.")
    if not settings.PUBLIC_URL.startswith("https://"):
        return warning(
            "PUBLIC_URL is http, so passwords travel unencrypted.", "Put a TLS proxy in front, as in deploy/nginx.conf."
        )
    problems = checks.run_checks(tags=[checks.Tags.security], include_deployment_checks=True)
    if problems:
        return failure(str(problems[0].msg), f"Fix what `{settings.PROGRAM} check --deploy` lists.")
    return ok(f"Django's deployment checks pass for {settings.PUBLIC_URL}.")


def database_state() -> Finding:
    database.make_ready()
    database.check_secret_key()
    return ok(f"{connection.display_name} with {configured_kind()} data: {database.location()}.")


def runs() -> Finding:
    stall = monitoring.stall()
    if stall:
        return warning(stall, f"Start `{settings.PROGRAM} serve`, or read its log if it is running.")
    return ok(f"The watch is running, in mode {Policy.current().mode}.")


def worker() -> Finding:
    current = Policy.current()
    if not current.can_launch:
        fix = f"Run `{settings.PROGRAM} policy image=NAME`. docs/workers.md says what a worker must do."
        return warning("Policy names no image or template, so nothing can be rented.", fix)
    return ok(f"Instances start from {current.image or 'the template ' + current.template_hash}.")


def limits() -> Finding:
    if settings.SANDBOX:
        return skipped("The sandbox spends nothing, and its limits don't carry over to a live account.")
    current = Policy.current()
    if not policy.daily_limit_is_chosen():
        text = f"Nobody has chosen a daily limit, so it is still ${current.max_usd_per_day:,.0f}."
        return warning(text, f"Set it in Policy, or run `{settings.PROGRAM} policy max_usd_per_day=DOLLARS`.")
    return ok("A person has chosen the daily limit.")


def trial() -> Finding:
    if settings.SANDBOX:
        return skipped("The sandbox's workers are simulated, so they prove nothing about yours.")
    version = Policy.current().worker_version
    worked = Instance.objects.filter(version=version, jobs__gt=0, fault="").order_by("-id").first()
    if worked is None:
        fix = f"Press Try one worker on the dashboard, or run `{settings.PROGRAM} do try_one_worker`."
        return warning("No worker has finished a job with the present settings.", fix)
    return ok(f"{worked} has finished a job with the present settings.")
