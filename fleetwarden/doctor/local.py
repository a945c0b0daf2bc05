"""Checks of this machine and its database."""

import difflib

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from fleet.controls import plausibility, policy
from fleet.core.values.words import dollars
from fleet.core.values.worker import Phase
from fleet.models import Instance, Policy
from fleet.models.state import configured_kind
from fleetwarden import database, monitoring
from fleetwarden.config import data_dir, env_file, variables
from fleetwarden.doctor.finding import Finding, command, failure, ok, skipped, warning

SIMILAR = 0.8


def settings_and_files() -> Finding:
    file = settings.ENV_FILE
    try:
        written = env_file.read(file)
    except ImproperlyConfigured as error:
        return failure(str(error), "Correct that, or the server won't start again.")
    edited = env_file.edited_since_load(file)
    if edited:
        text = f"{file} has changed since the server started: {', '.join(edited)}."
        return warning(text, "Restart the server. Until then it uses the old values.")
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
        fix = f"Describe the worker, or run {command('policy image=NAME')}."
        return warning("Policy names no image or template, so nothing can be rented.", fix)
    doubts = plausibility.doubts(current)
    if doubts:
        return warning(" ".join(doubts.values()), f"Correct {', '.join(doubts)} in the worker's description.")
    source = current.image or f"the template {current.template_hash}"
    return ok(f"Instances start from {source}. Only a trial shows that it can be pulled.")


def limits() -> Finding:
    if settings.SANDBOX:
        return skipped("The sandbox spends nothing, and its limits don't carry over to a live account.")
    current = Policy.current()
    day = dollars(current.max_usd_per_day)
    if not policy.daily_limit_is_chosen():
        fix = f"Set the limits, or run `{settings.PROGRAM} policy max_usd_per_day=DOLLARS`."
        return warning(f"Nobody has chosen a daily limit, so it is still {day}.", fix)
    return ok(f"The fleet may cost {day} a day and {dollars(current.max_usd_per_hour)} an hour.")


def trial() -> Finding:
    if settings.SANDBOX:
        return skipped("The sandbox's workers are simulated, so they prove nothing about yours.")
    rented = Instance.objects.in_pool().filter(version=Policy.current().worker_version)
    worked = rented.filter(jobs__gt=0, fault="").first()
    if worked:
        return ok(f"{worked} has finished a job with the present settings.")
    latest = rented.first()
    try_one = f"Press Try one worker, or run {command('do try_one_worker')}."
    if latest and latest.fault:
        text = f"{latest} failed with the present settings: {latest.fault.replace('_', ' ')}."
        return failure(text, f"Its page under Instances has the log. Correct the cause. {try_one}")
    if latest and latest.phase not in (Phase.GONE, Phase.DRAINING):
        text = f"{latest} is {latest.phase}, and hasn't finished a job yet."
        return warning(text, "Make sure that a job waits in the queue, and give the worker time to start.")
    return warning("No worker has finished a job with the present settings.", try_one)
