"""Checks of this machine and its database."""

import difflib

from django.conf import settings
from django.core import checks
from django.db import connection

from fleet.models import Policy
from fleet.models.state import configured_kind
from fleetwarden import database
from fleetwarden.config import data_dir, env_file, variables
from fleetwarden.doctor.finding import Finding, failure, ok, skipped, warning
from fleetwarden.monitoring import liveness

SIMILAR = 0.8


def settings_and_files() -> Finding:
    file = settings.ENV_FILE
    written = env_file.read(file)
    for name in sorted(written.keys() - variables.NAMES):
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
    stall = liveness.stall()
    if stall:
        return warning(stall, f"Start `{settings.PROGRAM} serve`, or read its log if it is running.")
    return ok(f"The watch is running, in mode {Policy.current().mode}.")


def worker() -> Finding:
    policy = Policy.current()
    if not policy.can_launch:
        fix = f"Run `{settings.PROGRAM} policy image=NAME`. docs/workers.md says what a worker must do."
        return warning("Policy names no image or template, so nothing can be rented.", fix)
    return ok(f"Instances start from {policy.image or 'the template ' + policy.template_hash}.")
