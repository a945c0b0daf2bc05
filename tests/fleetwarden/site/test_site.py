import pytest
from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from fleet import alerts
from fleet.controls import rules
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.models import Action, PolicyChange, Rule
from fleet.operations import DECLARED
from fleet.store import costs
from tests.fixtures.browser import PASSWORD
from tests.fixtures.fleet import ANN
from tests.fixtures.pages import press, text_of

LISTS = ["instance", "offer", "machine", "hardwareclass", "action", "alert", "rule", "policy", "change", "approval"]
PAGES = ["/admin/", "/admin/costs/", *(f"/admin/fleet/{name}/" for name in LISTS)]
FOR_OPERATORS = [
    *(f"do/{name}/" for name, kind in DECLARED.items() if kind.role == "operator"),
    *("fleet/instance/1/vast-logs/", "fleet/offer/refresh/", "fleet/approval/decide/", "fleet/rule/add/"),
    *("going-live/", "backtest/", "backtest/1/stop/"),
]
FOR_ADMINS = [
    *(f"do/{name}/" for name, kind in DECLARED.items() if kind.role == "admin"),
    "fleet/policy/",
    *("going-live/limits/", "going-live/worker/", "going-live/tunnel/"),
    "auth/user/",
    "auth/user/add/",
]
USERS = "/admin/auth/user/"


def test_nobody_is_sent_to_a_login_page_that_names_the_sandbox(client, db):
    for url in PAGES:
        assert client.get(url).url == f"/admin/login/?next={url}"
    assert "Sandbox" in text_of(client.get("/", follow=True))


def test_a_live_account_is_not_called_a_sandbox(as_viewer, settings):
    settings.SANDBOX = False
    page = text_of(as_viewer.get("/admin/fleet/action/"))
    assert "Live" in page and "sandbox" not in page.lower()


def test_a_role_lets_one_in_and_the_staff_flag_does_not(client, user_with):
    User.objects.create_user("clerk", password=PASSWORD, is_staff=True)
    assert "has no role yet" in press(client, "/admin/login/", username="clerk", password=PASSWORD)
    assert "Going live" in press(client, "/admin/login/", username=user_with("viewer").username, password=PASSWORD)
    assert client.post("/admin/logout/").url == "/admin/login/"


@pytest.mark.parametrize(("role", "paths"), [("viewer", FOR_OPERATORS + FOR_ADMINS), ("operator", FOR_ADMINS)])
def test_a_role_is_refused_what_is_above_it(client_as, role, paths):
    client = client_as(role)
    for path in paths:
        response = client.post(f"/admin/{path}")
        assert (path, response.status_code) == (path, 403)
    assert "Your role doesn't allow this" in text_of(response)


def test_opening_an_address_changes_nothing(yard, as_admin):
    yard.worker()
    before = Action.objects.count(), PolicyChange.objects.count()
    for path in FOR_OPERATORS + FOR_ADMINS:
        assert as_admin.get(f"/admin/{path}").status_code in (200, 302, 404, 405)
    assert (Action.objects.count(), PolicyChange.objects.count()) == before


def test_nothing_that_grants_code_or_permissions_has_an_admin():
    outside = {
        model._meta.label for model in admin.site._registry if model._meta.app_label in ("auth", "axes", "django_q")
    }
    assert outside == {"auth.User", "axes.AccessAttempt"}  # the second only lists and lifts lockouts


def test_empty_pages_say_what_to_do(as_viewer):
    for url in PAGES:
        page = as_viewer.get(url).text
        assert "Sandbox" in page
        if url == "/admin/":
            page += as_viewer.get("/admin/charts/").text
        if url != "/admin/fleet/policy/":
            assert len(page.split('class="empty', 1)[1].split("</p>")[0]) > 30, url


def test_pages_make_no_more_queries_as_the_fleet_grows(yard, as_admin):
    def grow():
        instance = yard.worker()
        rules.add(Rule(kind="avoid", host_id=instance.pk), ANN)
        alerts.raise_alert(Concern(kind=AlertKind.FROM_MODEL, subject=instance.label, text="Look."))
        yard.set(max_wait_minutes=100 + instance.pk % 100)
        User.objects.create_user(instance.label)
        return instance

    def queries(url):
        with CaptureQueriesContext(connection) as captured:
            assert as_admin.get(url).status_code == 200
        return len(captured)

    urls = [*PAGES, USERS, reverse("admin:fleet_instance_change", args=[grow().pk])]
    before = {url: queries(url) for url in urls}
    grow(), grow()
    assert {url: queries(url) for url in urls} == before


def test_an_expired_login_returns_to_the_page_and_not_to_its_fragment(client, db):
    headers = {"HX-Request": "true", "HX-Current-URL": "http://testserver/admin/?span=week"}
    back = "/admin/login/?next=/admin/%3Fspan%3Dweek"
    assert client.get("/admin/fleet/instance/1/vast-logs/", headers=headers)["HX-Redirect"] == back
    assert client.post("/admin/do/pause/", headers={"Referer": headers["HX-Current-URL"]}).url == back


def test_a_button_never_returns_to_another_site(as_operator):
    assert as_operator.post("/admin/do/pause/", {"back": "https://elsewhere.invalid/"}).url == "/admin/"
    assert as_operator.post("/admin/do/pause/", headers={"Referer": "/admin/costs/"}).url == "/admin/costs/"


@pytest.mark.parametrize("zone", ["Mars%2FOlympus", "..%2F..%2Fetc", "Europe", "", "%00"])
def test_an_unknown_time_zone_falls_back_on_utc(as_viewer, zone):
    as_viewer.cookies["zone"] = zone
    assert "Times are in UTC" in text_of(as_viewer.get("/admin/fleet/rule/"))


def test_errors_get_pages_that_say_what_to_do(as_viewer, monkeypatch):
    for pk in ("77", "x", "9" * 30):
        assert "There is no such page" in text_of(as_viewer.get(f"/admin/fleet/action/{pk}/change/"))
    assert "This form has expired" in text_of(Client(enforce_csrf_checks=True).post("/admin/login/"))

    monkeypatch.setattr(costs, "by_day", None)
    as_viewer.raise_request_exception = False
    page = text_of(as_viewer.get("/admin/costs/"))
    assert "Something went wrong" in page and "Sandbox" in page


def test_an_admin_grants_a_role_and_nothing_beyond_it(as_admin):
    beyond = {"is_superuser": "on", "is_staff": "on", "groups": [Group.objects.get(name="admin").pk]}
    press(as_admin, f"{USERS}add/", username="bo", password1=PASSWORD, password2=PASSWORD, role="operator", **beyond)
    bo = User.objects.get(username="bo")
    assert bo.get_all_permissions() == {"fleet.view_fleet", "fleet.operate_fleet"}

    press(as_admin, f"{USERS}{bo.pk}/change/", username="bo", role="viewer", is_active="on", **beyond)
    assert User.objects.get(username="bo").get_all_permissions() == {"fleet.view_fleet"}


def test_an_admin_cannot_take_over_a_superuser(as_admin):
    root = User.objects.create_superuser("root", password=PASSWORD)
    for page in ("password", "change", "delete"):
        data = {"password1": "another long one", "password2": "another long one", "post": "yes"}
        assert as_admin.post(f"{USERS}{root.pk}/{page}/", data).status_code == 403


def test_admins_cannot_lock_themselves_out(as_admin):
    own = f"{USERS}{User.objects.get(username='admin').pk}/"
    press(as_admin, f"{own}change/", username="admin", role="viewer")
    assert as_admin.post(f"{own}delete/", {"post": "yes"}).status_code == 403
    assert User.objects.get(username="admin").has_perm("fleet.administer_fleet")
