"""The way from the sandbox to a live account."""

from dataclasses import dataclass

from django.conf import settings
from django.urls import reverse

from fleet.core.values.policy import Mode
from fleet.core.values.worker import Purpose
from fleet.models import Instance, Policy, PolicyChange
from fleet.reports.status import Status

LIMITS = ["max_usd_per_hour", "max_usd_per_day", "max_usd_per_month", "max_instances"]


@dataclass(frozen=True)
class Item:
    title: str
    how: str
    done: bool
    url: str = ""


def items(status: Status) -> list[Item]:
    """Empty while a live fleet is out of observe mode."""
    if not status.sandbox and status.mode is not Mode.OBSERVE:
        return []
    return [*_settings(status), *_on_the_account(status)]


def _settings(status: Status) -> list[Item]:
    return [
        Item(
            "Connect your queue",
            "Set DEMAND_URL in .env and restart. Simulated workers can't serve a real queue, so switch to observe.",
            bool(settings.DEMAND_URL) and status.demand.pending is not None,
        ),
        Item(
            "Choose a model, if you want one",
            "Set LLM_MODEL, OPENAI_BASE_URL and OPENAI_API_KEY. "
            "Without a model the planner acts alone, and nobody reads feedback.",
            bool(settings.LLM_MODEL),
        ),
        Item(
            "Make sure that alerts reach you",
            "Set ALERT_URLS, and HEARTBEAT_URL: a dead server stops no billing.",
            bool(settings.ALERT_URLS),
        ),
        Item(
            "Connect your vast.ai account",
            f"Set VAST_API_KEY and run {settings.PROGRAM} doctor. A live account gets a new database, in observe mode.",
            not status.sandbox and status.fleet.listed_at is not None,
        ),
    ]


def _on_the_account(status: Status) -> list[Item]:
    """What is done in the sandbox doesn't carry over, so it ticks none of these."""
    live, policy = not status.sandbox, reverse("admin:fleet_policy_changelist")
    return [
        Item(
            "Describe your worker",
            "Give Policy its image, start script and offer filter.",
            live and Policy.current().can_launch,
            f"{policy}#worker",
        ),
        Item(
            "Set your limits",
            "Dollars an hour and a day, and the most instances.",
            live and PolicyChange.objects.filter(changes__has_any_keys=LIMITS).exists(),
            f"{policy}#money",
        ),
        Item(
            "Try one worker",
            "Rent one, and follow it to its first job.",
            live and Instance.objects.filter(purpose=Purpose.TRIAL, fault="").exclude(ready_at=None).exists(),
        ),
        Item("Switch to approve, then to auto", "Read the actions that observe mode has recorded first.", False),
    ]
