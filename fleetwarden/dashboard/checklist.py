"""The way from the sandbox to a live account."""

from dataclasses import dataclass
from functools import cache

from django.conf import settings
from django.urls import reverse

from fleet.core.values.alert_kinds import AlertKind
from fleet.core.values.policy import Mode
from fleet.core.values.worker import Purpose
from fleet.models import Alert, Instance, Policy, PolicyChange
from fleet.reports.status import Status

LIMITS = ["max_usd_per_hour", "max_usd_per_day", "max_usd_per_month", "max_instances"]
ALERTS_CHECKED = 20


@dataclass(frozen=True)
class Item:
    title: str
    how: str
    done: bool
    url: str = ""
    problem: str = ""  # why something that has been set doesn't work


def items(status: Status) -> list[Item]:
    """Empty while a live fleet is out of observe mode."""
    if not status.sandbox and status.mode is not Mode.OBSERVE:
        return []
    return [*_settings(status), *_on_the_account(status)]


def _settings(status: Status) -> list[Item]:
    """A setting is ticked only while it works."""

    def item(title: str, how: str, *, is_set: object, problem: str) -> Item:
        return Item(title, how, bool(is_set) and not problem, problem=problem if is_set else "")

    unread = "It hasn't been read lately."
    return [
        item(
            "Connect your queue",
            "Set DEMAND_URL in .env and restart. Simulated workers can't serve a real queue, so switch to observe.",
            is_set=settings.DEMAND_URL,
            problem=(status.demand.error or unread) if status.demand.pending is None else "",
        ),
        item(
            "Choose a model, if you want one",
            "Set LLM_MODEL, OPENAI_BASE_URL and OPENAI_API_KEY. "
            "Without a model the planner acts alone, and nobody reads feedback.",
            is_set=settings.LLM_MODEL,
            problem=_model_problem(),
        ),
        item(
            "Make sure that alerts reach you",
            "Set ALERT_URLS and HEARTBEAT_URL. A server that has died can't alert you.",
            is_set=settings.ALERT_URLS,
            problem=_alert_problem(),
        ),
        item(
            "Connect your vast.ai account",
            f"Set VAST_API_KEY and run {settings.PROGRAM} doctor. A live account gets a new database, in observe mode.",
            is_set=not status.sandbox,
            problem=status.fleet.error or (unread if status.fleet.stale else ""),
        ),
    ]


def _model_problem() -> str:
    return Alert.objects.open().filter(kind=AlertKind.MODEL_UNREACHABLE).values_list("text", flat=True).first() or ""


def _alert_problem() -> str:
    if not all(map(_is_understood, settings.ALERT_URLS)):
        return f"An entry of ALERT_URLS isn't an Apprise URL. {settings.PROGRAM} doctor says which."
    latest = Alert.objects.values_list("failed_deliveries", "delivered_at")[:ALERTS_CHECKED]
    failed = next((failures for failures, delivered_at in latest if failures or delivered_at), 0)
    if failed:
        return f"The last alert didn't get through. Try {settings.PROGRAM} doctor --send-alert."
    return ""


@cache
def _is_understood(url: str) -> bool:
    import apprise

    return bool(apprise.Apprise().add(url))


def _on_the_account(status: Status) -> list[Item]:
    """What is done in the sandbox doesn't carry over, so it ticks none of these."""
    live = not status.sandbox
    policy = reverse("admin:fleet_policy_changelist")
    return [
        Item(
            "Describe your worker",
            "Give Policy its image, start script and offer filter.",
            live and Policy.current().can_launch,
            f"{policy}#worker",
        ),
        Item(
            "Set your limits",
            "Choose the most dollars an hour and a day, and the most instances.",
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
