"""Whoever lacks the role gets nothing and changes nothing, at any address that the URLconf holds."""

import re
from contextlib import contextmanager

from django.contrib import admin
from django.db import connection
from django.test import Client
from django.urls import reverse

from fleetwarden.access import tokens
from tests import site_map
from tests.fixtures.api import Program

METHODS = ("get", "post", "patch")
PUBLIC = {"/admin/login/", "/healthz"}
# Forms that would do something for an operator or an admin.
FORM = {"text": "Hello", "reason": "Because", "mode": "auto", "kind": "floor", "instances": 1, "post": "yes"}
FORM |= {"name": "mine", "role": "admin", "username": "mine", "password1": "a long one 1", "password2": "a long one 1"}
# A viewer may read these pages, and no others. A new one has to be added here on purpose.
FOR_VIEWERS = re.compile(
    r"""/admin/(charts/|costs/|jsi18n/|password_change/(done/)?)?
    | /admin/(fleet|agent|conversation)/\w+/(%\(object_id\)s/(change|history)/)?
    | /admin/fleet/action/export/ | /admin/agent/run/%\(pk\)s/requests/.*
    | /conversation/(search/|messages/.*|threads/.*|exhibit/.*)?
    | /api/v1/(docs|openapi.json) | /healthz""",
    re.VERBOSE,
)
OWN_AFFAIRS = ("django_session", "axes_", 'fleetwarden_apitoken" SET "last_used_at')


@contextmanager
def nothing_changes(world):
    writes, calls = [], dict(world.calls)

    def note(execute, sql, *rest):
        if sql.lstrip().startswith(("INSERT", "UPDATE", "DELETE")) and not any(map(sql.count, OWN_AFFAIRS)):
            writes.append(sql)
        return execute(sql, *rest)

    with connection.execute_wrapper(note):
        yield
    assert (writes, world.calls) == ([], calls)


def leads_to_login(client, response):
    while response.status_code == 302 and not response.url.startswith(reverse("admin:login")):
        response = client.get(response.url)
    return response.status_code == 302


def test_nobody_gets_anything(story):
    client = Client()
    with nothing_changes(story.world):
        for route, url in site_map.addresses().items():
            for method in METHODS:
                response = getattr(client, method)(url, FORM if method == "post" else None)
                refused = response.status_code in (401, 404, 405) or leads_to_login(client, response)
                assert refused or route in PUBLIC, (method, url, response.status_code)
                assert response.status_code != 404 or route == "/api/v1/", url


def test_a_viewer_reads_and_changes_nothing(story, as_viewer):
    addresses, shown = site_map.addresses(), set()
    del addresses["/admin/logout/"]
    with nothing_changes(story.world):
        for route, url in addresses.items():
            if as_viewer.get(url).status_code == 200:
                shown.add(route)
            assert as_viewer.post(url, FORM).status_code < 500, url
        for model, model_admin in admin.site._registry.items():
            url = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist")
            chosen = {"_selected_action": list(model.objects.values_list("pk", flat=True)), "index": 0}
            for action in model_admin.actions:
                response = as_viewer.post(url, {"action": getattr(action, "__name__", action), **chosen})
                assert response.status_code in (200, 403) or response.url == url, (url, action)
    assert [route for route in shown if not FOR_VIEWERS.fullmatch(route)] == []
    assert {"/admin/", "/conversation/", "/admin/fleet/instance/%(object_id)s/change/"} <= shown


def test_a_viewers_token_only_reads_and_opens_no_page(story):
    viewer, addresses = Program(story.token), site_map.addresses()
    with nothing_changes(story.world):
        for method, route in site_map.operations():
            response = getattr(viewer.client, method)(addresses[route], content_type="application/json")
            assert response.status_code == (200 if method == "get" else 403), (method, route)
        for route, url in addresses.items():
            if route.startswith(("/admin/", "/conversation/")) and route not in PUBLIC:
                assert leads_to_login(viewer.client, viewer.client.get(url)), url
        assert viewer.client.post("/checkin/").status_code == 401


def test_an_operator_cannot_reach_policy_users_or_tokens(story, as_operator):
    program = Program(tokens.create("deploys", "operator", "admin"))
    guarded = ("/admin/fleet/policy/", "/admin/do/set_", "/admin/auth/", "/admin/fleetwarden/")
    with nothing_changes(story.world):
        program.patch("/policy", {"mode": "auto"}, 403)
        for url in site_map.addresses().values():
            if url.startswith(guarded):
                assert as_operator.post(url, FORM).status_code < 500, url
