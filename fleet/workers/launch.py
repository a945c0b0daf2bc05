"""The start script and the variables that a launch gives a worker."""

from django.conf import settings

from fleet.models import Policy
from fleet.workers import assembly


def preset_in_use(policy: Policy) -> str:
    """The preset whose script starts the worker, or "" where the operator's own script or the image does."""
    starts_itself = policy.preset == Policy.Preset.GENERIC and "JOB_COMMAND" not in policy.variable_names
    if policy.start_script or starts_itself:
        return ""
    return policy.preset


def start_script(policy: Policy) -> str:
    preset = preset_in_use(policy)
    if preset:
        return assembly.script(preset)
    return policy.start_script


def environment(policy: Policy) -> dict[str, str]:
    variables = {"FLEET_RETRY_LOST_JOBS": str(int(policy.retry_lost_jobs))}
    if settings.PUBLIC_URL and not settings.SANDBOX:
        variables["FLEET_VAST_URL"] = settings.VAST_URL
    return variables
