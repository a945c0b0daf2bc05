"""Every address of the site, found from the URLconf, so that no test can miss a new one."""

import re

from django.apps import apps
from django.urls import URLResolver, get_resolver
from django.utils.regex_helper import normalize

from agent.models import KnowledgeEntry
from conversation.models import Message, Request, Thread
from fleet.models import Action, Alert, Approval, Instance, Machine, Offer, Rule
from fleet.operations import DECLARED

PARAMETER = re.compile(r"([^/]*)/%\((?:pk|id|object_id|before)\)s")
OPERATION = "/admin/do/%(name)s/"
WORDS = {
    "position": 1,
    "extension": "jsonl",
    "name": "generic",
    "table": "costs",
    "app_label": "fleet",
    "content_type_id": 1,
    "url": "unknown/",
}


def addresses():
    """Each route, as `/admin/fleet/action/%(pk)s/change/`, with an address that names a row that it could act on."""
    ids = _ids()
    routes = [route for route in _routes() if route != OPERATION] + [OPERATION % {"name": name} for name in DECLARED]
    filled = {route: PARAMETER.sub(lambda part: f"{part[1]}/{ids[part[1]]}", route) for route in routes}
    return {route: url.replace("/pools/%(name)s", "/pools/default") % WORDS for route, url in filled.items()}


def operations():
    """The API's methods and routes."""
    from fleetwarden.api.urls import api

    paths = api.get_openapi_schema()["paths"]
    return [(method, path.replace("{", "%(").replace("}", ")s")) for path in paths for method in paths[path]]


def content_of(response):
    return response.getvalue().decode()


def _routes(resolver=None, prefix="/"):
    for entry in (resolver or get_resolver()).url_patterns:
        route = prefix + normalize(entry.pattern.regex.pattern)[0][0]
        yield from _routes(entry, route) if isinstance(entry, URLResolver) else [route]


def _ids():
    """By the word that comes before the id. A route with a new one fails here, until it is added."""
    newest = {model._meta.model_name: _newest(model.objects) for model in apps.get_models()}
    action = _newest(Action.objects.filter(status="proposed")) or newest["action"]
    instance = _newest(Instance.objects.managed().filter(phase="working"))
    rule = _newest(Rule.objects.filter(status="draft")) or newest["rule"]
    thread = _newest(Thread.objects.filter(is_main=True))
    run = Request.objects.order_by("-id").values_list("run_id", flat=True).exclude(run_id=None).first()
    return newest | {
        **dict.fromkeys(("action", "actions"), action),
        **dict.fromkeys(("instance", "instances", "diagnose"), instance),
        **dict.fromkeys(("rule", "rules"), rule),
        **dict.fromkeys(("run", "runs"), run),
        **dict.fromkeys(("thread", "threads"), thread),
        **dict.fromkeys(("messages", "before"), _newest(Message.objects)),
        "machine": Machine.objects.values_list("id", flat=True).last(),
        "alerts": _newest(Alert.objects),
        "proposals": _newest(Approval.objects.filter(operation="set_policy")),
        "approvals": newest["approval"],
        "backtest": newest["backtest"] or 1,
        "wakeups": newest["wakeup"],
        "knowledge": _newest(KnowledgeEntry.objects),
        "offer": Offer.objects.current().values_list("id", flat=True).first(),
        "%(content_type_id)s": 1,
    }


def _newest(rows):
    return rows.order_by("-pk").values_list("pk", flat=True).first()
