import re
from io import StringIO

import pytest
from django.core import serializers
from django.core.management import CommandError, call_command

from fleet.errors import FleetError
from fleetwarden.models import ApiToken
from tests.fixtures.api import Program
from tests.fixtures.pages import press, text_of

LIST = "/admin/fleetwarden/apitoken/"


def command(*arguments):
    call_command("token", *arguments, stdout=(output := StringIO()))
    return output.getvalue().strip()


def test_the_command_makes_lists_and_revokes_a_token(db, clock):
    program = Program(command("create", "grafana"))
    assert "grafana: viewer" in command() and "never used" in command()
    program.get("/policy")
    assert "last used 2026-03-02 12:00 UTC" in command()
    command("revoke", "grafana")
    assert "revoked" in program.get("/policy", 401)["error"]
    assert command() == "There is no token."
    Program(command("create", "grafana")).get("/policy")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["create", "taken"], "already a token"),
        (["create", " "], "blank"),
        (["create", "x" * 61], "at most 60"),
        (["create", "a\x00b"], "isn't text"),
        (["create"], "Name the token"),
        (["revoke", "other"], "no token named"),
    ],
)
def test_the_command_names_what_is_wrong(db, arguments, cause):
    command("create", "taken")
    with pytest.raises((FleetError, CommandError), match=cause):
        command(*arguments)


def test_the_admin_shows_a_token_once_and_revokes_it(as_admin):
    response = as_admin.post(f"{LIST}add/", {"name": "deploys", "role": "admin"})
    secret = re.search(r"fwt_\w+", text_of(response))[0]
    token = ApiToken.objects.get()
    assert "no-store" in response["Cache-Control"]
    assert secret[4:] not in serializers.serialize("json", [token]) + text_of(as_admin.get(LIST))
    assert "already a token" in press(as_admin, f"{LIST}add/", name="deploys", role="viewer")
    Program(secret).patch("/policy", {"max_instances": 3})
    assert "is revoked" in press(as_admin, f"{LIST}{token.id}/revoke/")
    Program(secret).get("/policy", 401)


def test_an_operator_neither_sees_nor_makes_tokens(as_operator, api):
    assert as_operator.get(LIST).status_code == 403
    assert as_operator.post(f"{LIST}add/", {"name": "mine", "role": "admin"}).status_code == 403
    assert as_operator.post(f"{LIST}{ApiToken.objects.get().id}/revoke/").status_code == 403


def test_neither_a_login_nor_the_stored_hash_is_a_token(as_admin, api):
    response = as_admin.get("/api/v1/policy")
    assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer")
    Program(ApiToken.objects.get().digest).get("/policy", 401)


def test_a_refusal_names_the_role_that_is_needed(api):
    assert "needs the admin role" in api.patch("/policy", {"mode": "auto"}, 403)["error"]


def listed_over_mcp(program):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    response = program.client.post("/mcp", request, content_type="application/json")
    return [tool["name"] for tool in response.json()["result"]["tools"]]


def test_an_assistants_token_works_at_mcp_and_on_no_route_of_the_api(api):
    assistant = Program(command("create", "laptop", "--role", "admin", "--assistant"))
    assert "laptop: admin at /mcp only" in command()
    assert "launch_instance" in listed_over_mcp(assistant)
    paths = api.get("/openapi.json")["paths"]
    routes = [
        (method, re.sub(r"\{\w+\}", "1", path.removeprefix("/api/v1"))) for path in paths for method in paths[path]
    ]
    assert ("patch", "/policy") in routes
    for method, path in routes:
        response = assistant.send(method, re.sub(r"\{\w+\}", "1", path))
        assert (response.status_code, "only at /mcp" in response.json()["error"]) == (403, True), path
    assert assistant.client.get("/metrics").status_code == 401
    assert assistant.client.get("/api/v1/openapi.json").status_code == 302


def test_the_admin_makes_a_token_for_an_assistant(as_admin):
    shown = text_of(as_admin.post(f"{LIST}add/", {"name": "laptop", "role": "operator", "for_assistant": "on"}))
    Program(re.search(r"fwt_\w+", shown)[0]).get("/policy", 403)
    assert "/mcp only" in text_of(as_admin.get(LIST))
