import logging
import sys

import pytest

from fleetwarden.logs import RedactingFormatter

pytestmark = pytest.mark.django_db


def log_in(client, password, address="127.0.0.1"):
    return client.post("/admin/login/", {"username": "admin", "password": password}, REMOTE_ADDR=address).status_code


def test_five_wrong_passwords_lock_out_that_address_only(client, admin_user):
    assert [log_in(client, "wrong") for _ in range(5)] == [200, 200, 200, 200, 429]
    assert log_in(client, "password") == 429
    assert log_in(client, "password", "127.0.0.2") == 302


@pytest.mark.parametrize("path", ["/admin/login/", "/no-such-page", "/static/admin/css/base.css"])
def test_pages_allow_only_our_own_script_files(client, path):
    directives = client.head(path).headers["Content-Security-Policy"].split("; ")
    assert {"script-src 'self'", "default-src 'self'", "frame-ancestors 'none'"} <= set(directives)


def test_a_body_over_the_limit_is_refused_with_the_limit(client):
    reply = client.post("/admin/login/", {"username": "x" * 1024 * 1024})
    assert reply.status_code == 413
    assert "1,048,576 bytes" in reply.text


@pytest.mark.parametrize("path", ["/admin/auth/user/?username=a%00", "/admin/auth/user/%00/change/"])
def test_a_nul_in_the_address_is_refused(admin_client, path):
    assert admin_client.get(path).status_code == 400


def test_a_logged_traceback_holds_no_key(settings):
    settings.VAST_API_KEY = "canary-0123456789"
    try:
        raise ValueError(f"refused {settings.VAST_API_KEY}")
    except ValueError:
        record = logging.LogRecord(
            "django-q", logging.ERROR, "", 0, "sent %s", (settings.VAST_API_KEY,), sys.exc_info()
        )
    line = RedactingFormatter().format(record)
    assert "ValueError: refused" in line
    assert "canary" not in line
