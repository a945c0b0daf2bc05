"""Access ends when it is taken away, comes back only on purpose, and each change of it is in the log."""

import re
from datetime import timedelta
from importlib import import_module

import pytest
from axes.models import AccessAttempt
from django.apps import apps
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client

from fleet.models import Change
from fleetwarden.access import commands, tokens
from fleetwarden.models import ApiToken
from tests.fixtures.api import Program
from tests.fixtures.pages import text_of

LOCKOUTS = "/admin/axes/accessattempt/"
PASSWORD = "a long enough one"


@pytest.fixture
def eve(as_admin):
    given = {"username": "eve", "password1": PASSWORD, "password2": PASSWORD, "role": "admin"}
    as_admin.post("/admin/auth/user/add/", given)
    return User.objects.get(username="eve")


def edit(client, user, **changes):
    given = {"username": user.username, "role": "admin", "is_active": "on"} | changes
    return client.post(f"/admin/auth/user/{user.id}/change/", given, follow=True)


def logged():
    return list(Change.objects.order_by("id").values_list("operation", flat=True))


def log_in(password):
    return Client().post("/admin/login/", {"username": "eve", "password": password}).status_code


def test_tokens_end_for_good_with_their_makers_access(as_admin, eve):
    strong = Program(tokens.create("strong", "admin", "eve"))
    weak = Program(tokens.create("weak", "viewer", "eve"))

    assert "tokens are revoked: strong." in text_of(edit(as_admin, eve, role="operator"))
    strong.patch("/policy", {"max_instances": 3}, 401)
    weak.get("/policy")

    edit(as_admin, eve, is_active="")
    edit(as_admin, eve)
    weak.get("/policy", 401)
    assert logged()[3:] == ["change_user", "revoke_token", "change_user", "revoke_token", "change_user"]
    assert Change.objects.filter(text__contains="role: admin → operator", via="site").exists()


@pytest.mark.parametrize("how", ["page", "delete", "update"])
def test_a_token_ends_however_its_maker_goes(as_admin, eve, how):
    program = Program(tokens.create("hers", "admin", "eve"))
    if how == "page":
        as_admin.post(f"/admin/auth/user/{eve.id}/delete/", {"post": "yes"})
        assert logged() == ["add_user", "create_token", "delete_user", "revoke_token"]
    elif how == "delete":
        eve.delete()
    else:
        User.objects.filter(id=eve.id).update(is_active=False)

    program.patch("/policy", {"max_instances": 3}, 401)


def test_the_upgrade_revokes_the_tokens_of_people_who_have_left(as_admin, eve):
    for name, maker in (("hers", "eve"), ("scripted", "command line")):
        tokens.create(name, "admin", maker)
    ApiToken.objects.update(maker=None)
    User.objects.filter(id=eve.id).update(is_active=False)

    import_module("fleetwarden.migrations.0004_find_token_makers").find_makers(apps, None)

    assert [token.name for token in ApiToken.objects.filter(revoked_at=None)] == ["scripted"]


def test_a_form_that_was_left_open_reactivates_nobody(as_admin, eve):
    page = as_admin.get(f"/admin/auth/user/{eve.id}/change/").content.decode()
    shown = re.search(r'name="shown" value="([^"]+)"', page)[1]
    edit(as_admin, eve, is_active="", shown=shown)

    assert "after you opened this page" in text_of(edit(as_admin, eve, shown=shown))
    assert not User.objects.get(id=eve.id).is_active


def test_the_last_admin_cannot_disable_their_password(eve):
    User.objects.exclude(id=eve.id).update(is_active=False)
    client = Client()
    client.force_login(eve, "django.contrib.auth.backends.ModelBackend")
    url = f"/admin/auth/user/{eve.id}/password/"

    refusal = client.post(url, {"usable_password": "false", "unset-password": "1"})
    assert "No other admin can log in" in text_of(refusal)
    assert log_in(PASSWORD) == 302

    client.post(url, {"usable_password": "true", "password1": "another long one", "password2": "another long one"})
    assert logged()[-1] == "set_password"


def test_an_admin_without_a_password_cannot_remove_the_last_one_who_has_one(as_admin, eve):
    me = User.objects.get(id=as_admin.session["_auth_user_id"])
    as_admin.post(f"/admin/auth/user/{me.id}/password/", {"usable_password": "false", "unset-password": "1"})
    assert not User.objects.get(id=me.id).has_usable_password()

    for change in ({"is_active": ""}, {"role": "operator"}):
        assert "No other admin can log in" in text_of(edit(as_admin, eve, **change))
    assert as_admin.post(f"/admin/auth/user/{eve.id}/delete/", {"post": "yes"}).status_code == 403
    assert log_in(PASSWORD) == 302


def test_a_lockout_is_shown_is_not_prolonged_and_can_be_lifted(as_admin, as_operator, eve):
    for _ in range(4):
        log_in("wrong")
    assert "Nobody is locked out" in text_of(as_admin.get(LOCKOUTS))
    log_in("wrong")
    lockout = AccessAttempt.objects.get()
    earlier = lockout.attempt_time - timedelta(minutes=10)
    AccessAttempt.objects.update(attempt_time=earlier)

    assert log_in(PASSWORD) == 429
    assert AccessAttempt.objects.get().attempt_time == earlier
    assert "eve" in text_of(as_admin.get(LOCKOUTS))
    assert as_operator.get(LOCKOUTS).status_code == 403
    assert as_operator.post(f"{LOCKOUTS}{lockout.id}/lift/").status_code == 403

    as_admin.post(f"{LOCKOUTS}{lockout.id}/lift/")
    assert log_in(PASSWORD) == 302
    assert Change.objects.first().text == "Lifted the lockout of eve at 127.0.0.1."


def test_djangos_own_commands_are_logged(eve):
    for _ in range(5):
        log_in("wrong")
    with commands.logged("axes_reset"):
        call_command("axes_reset")
    with commands.logged("createsuperuser"):
        call_command("createsuperuser", username="root", email="root@example.com", interactive=False)

    assert logged() == ["add_user", "lift_lockout", "add_user"]


def test_mcp_takes_only_an_assistants_token(api):
    refusal = api.client.post("/mcp", {}, content_type="application/json")

    assert refusal.status_code == 403
    assert "--assistant" in refusal.json()["error"]
