"""The menu and the header's state, on every page."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest

from fleet import roles
from fleet.links import url_of
from fleet.models import Alert, Approval, FleetState, Policy
from fleet.reports import freshness

MENU = {
    "": (
        ("Dashboard", "admin:index"),
        ("Conversation", "conversation:thread"),
        ("Approvals", "admin:fleet_approval_changelist"),
        ("Alerts", "admin:fleet_alert_changelist"),
    ),
    "Fleet": (
        ("Instances", "admin:fleet_instance_changelist"),
        ("Offers", "admin:fleet_offer_changelist"),
        ("Machines", "admin:fleet_machine_changelist"),
        ("Hardware", "admin:fleet_hardwareclass_changelist"),
    ),
    "History": (
        ("Changes", "admin:fleet_change_changelist"),
        ("Actions", "admin:fleet_action_changelist"),
        ("Runs", "admin:agent_run_changelist"),
        ("Costs", "admin:costs"),
    ),
    "Steering": (
        ("Policy", "admin:fleet_policy_changelist"),
        ("Rules", "admin:fleet_rule_changelist"),
        ("Knowledge", "admin:agent_knowledgeentry_changelist"),
        ("Wake-ups", "admin:agent_wakeup_changelist"),
        ("Users", "admin:auth_user_changelist"),
        ("Lockouts", "admin:axes_accessattempt_changelist"),
        ("API tokens", "admin:fleetwarden_apitoken_changelist"),
    ),
}
# Pages that have no entry of their own, by the start of their path.
FILED_UNDER = {"/admin/conversation/": "Conversation"}
# These say at their top when what they show is stale. The dashboard does so in its own way.
OF_READINGS = {"Alerts", "Instances", "Machines", "Hardware", "Actions", "Costs"}
FOR_ADMINS = {"Users", "Lockouts", "API tokens"}


@dataclass(frozen=True)
class Entry:
    title: str
    url: str
    current: bool


def context(request: HttpRequest) -> dict[str, Any]:
    menu = _menu(request)
    fresh = freshness.of(FleetState.current())
    return {
        "fresh": fresh,
        "shows_readings": any(entry.current for part in menu.values() for entry in part if entry.title in OF_READINGS),
        "menu": menu,
        "mode": Policy.current().mode,
        "unseen_alerts": Alert.objects.unseen().count(),
        "waiting_count": Approval.objects.waiting().count(),
    }


def _menu(request: HttpRequest) -> dict[str, list[Entry]]:
    if request.user.has_perm(roles.ADMINISTER):
        hidden = set()
    else:
        hidden = FOR_ADMINS
    urls = {title: url_of(name) for entries in MENU.values() for title, name in entries if title not in hidden}

    def is_current(title: str) -> bool:
        if any(request.path.startswith(path) for path, entry in FILED_UNDER.items() if entry == title):
            return True
        if title == "Dashboard":
            return request.path == urls[title]
        return request.path.startswith(urls[title])

    return {
        section: [Entry(title, urls[title], is_current(title)) for title, _ in entries if urls.get(title)]
        for section, entries in MENU.items()
    }
