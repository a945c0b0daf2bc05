"""The admin site: its login, its menu, and what holds for each of its forms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from django.contrib import admin, messages
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.urls import URLPattern, URLResolver
from django.utils.crypto import salted_hmac

from fleet import pools, roles
from fleet.links import in_pool, url_of
from fleet.models import Alert, Approval, FleetState, Policy, Pool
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
        ("Going live", "admin:going_live"),
        ("Backtest", "admin:backtest"),
        ("Users", "admin:auth_user_changelist"),
        ("Lockouts", "admin:axes_accessattempt_changelist"),
        ("API tokens", "admin:fleetwarden_apitoken_changelist"),
    ),
}
# Pages that have no entry of their own, by the start of their path.
FILED_UNDER = {"/admin/conversation/": "Conversation"}
# These say at their top when what they show is stale. The dashboard does so in its own way.
OF_READINGS = {"Alerts", "Instances", "Machines", "Hardware", "Actions", "Costs"}
FOR_OPERATORS = {"Going live", "Backtest"}
FOR_ADMINS = {"Users", "Lockouts", "API tokens"}

View = Callable[..., HttpResponse]

LAST_FORM = "last_form"
TOKEN = "csrfmiddlewaretoken"


@dataclass(frozen=True)
class Entry:
    title: str
    url: str
    current: bool


def menu_context(request: HttpRequest) -> dict[str, Any]:
    menu = _menu(request)
    fresh = freshness.of(FleetState.current())
    return {
        "fresh": fresh,
        "shows_readings": any(entry.current for part in menu.values() for entry in part if entry.title in OF_READINGS),
        "menu": menu,
        "pool": pools.chosen(),
        "pool_choices": _pool_choices(menu),
        "mode": Policy.current().mode,
        "unseen_alerts": Alert.objects.unseen().count(),
        "waiting_count": Approval.objects.waiting().count(),
    }


def _pool_choices(menu: dict[str, list[Entry]]) -> list[Entry]:
    """This part of the site in each pool. A lone pool needs no choice."""
    names = Pool.names()
    if len(names) == 1:
        return []
    here = next((entry.url for part in menu.values() for entry in part if entry.current), url_of("admin:index"))
    return [Entry(name or "All pools", in_pool(here, name), name == pools.chosen()) for name in ("", *names)]


def _menu(request: HttpRequest) -> dict[str, list[Entry]]:
    if request.user.has_perm(roles.ADMINISTER):
        hidden = set()
    else:
        hidden = FOR_ADMINS
    if not request.user.has_perm(roles.OPERATE):
        hidden = hidden | FOR_OPERATORS
    urls = {title: url_of(name) for entries in MENU.values() for title, name in entries if title not in hidden}

    def is_current(title: str) -> bool:
        if any(request.path_info.startswith(path) for path, entry in FILED_UNDER.items() if entry == title):
            return True
        if title == "Dashboard":
            return request.path == urls[title]
        return request.path.startswith(urls[title])

    return {
        section: [Entry(title, urls[title], is_current(title)) for title, _ in entries if urls.get(title)]
        for section, entries in MENU.items()
    }


def guard_posts(view: View) -> View:
    @wraps(view)
    def guard(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.method == "POST" and not request.user.has_perm(roles.VIEW):
            messages.error(request, "Your login had ended, so nothing was done. Log in, and then try again.")
        elif _is_a_filled_form(request):
            return _once(request, lambda: view(request, *args, **kwargs))
        return view(request, *args, **kwargs)

    return guard


def _is_a_filled_form(request: HttpRequest) -> bool:
    """A bare button is safe to repeat, and Pause must not depend on a write to the session."""
    return request.method == "POST" and TOKEN in request.POST and bool(request.POST.keys() - {TOKEN, "back"})


def _once(request: HttpRequest, carry_out: Callable[[], HttpResponse]) -> HttpResponse:
    """The CSRF token is masked anew on each page, so only a form that is sent again repeats in full."""
    digest = salted_hmac(LAST_FORM, f"{request.get_full_path()} {request.POST.urlencode()}").hexdigest()
    last_digest, last_url = request.session.get(LAST_FORM, ("", ""))
    if digest == last_digest:
        messages.warning(request, "That form had already arrived, so it wasn't carried out a second time.")
        return HttpResponseRedirect(last_url)
    response = carry_out()
    if isinstance(response, HttpResponseRedirect):
        request.session[LAST_FORM] = (digest, response.url)
    return response


class LoginForm(AuthenticationForm):
    def confirm_login_allowed(self, user: User) -> None:
        super().confirm_login_allowed(user)
        if not user.has_perm(roles.VIEW):
            raise ValidationError("This account has no role yet. Ask an admin for one.")


class Site(admin.AdminSite):
    site_title = site_header = "Fleetwarden"
    login_form = LoginForm
    empty_value_display = "\N{EN DASH}"

    def __init__(self, name: str = "admin") -> None:
        super().__init__(name)
        self.disable_action("delete_selected")

    def get_urls(self) -> list[URLPattern | URLResolver]:
        # Not at the top: the site is made before the admins that the dashboard builds on can register with it.
        from fleetwarden.dashboard import urls

        return [*urls.urlpatterns, *super().get_urls()]

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        return guard_posts(super().admin_view(view, cacheable))

    def has_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm(roles.VIEW)

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        allowed = self.has_permission(request)
        context = {"site_title": self.site_title, "has_permission": allowed, "is_nav_sidebar_enabled": False}
        return context | (menu_context(request) if allowed else {})

    def app_index(self, request: HttpRequest, app_label: str, extra_context: object = None) -> HttpResponse:  # type: ignore[override]
        return redirect("admin:index")
