"""The official client, in both generations of the protocol, against a live server."""

import asyncio
from datetime import timedelta

import pytest
import requests

from agent.run.service import run_agent
from agent.tools import SPECS
from conversation.models import Message
from fleet.account import offers
from fleet.ledger import planning
from fleet.models import Action, Instance, Policy, Rule
from fleet.store import leases
from fleetwarden.access import tokens
from fleetwarden.models import ApiToken
from tests.fixtures.fleet import Yard

LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


class Assistant:
    def __init__(self, url, role, mode):
        self.url, self.mode = f"{url}/mcp", mode
        self.headers = {"Authorization": f"Bearer {tokens.create(role, role, 'ann', for_assistant=True)}"}

    def tools(self):
        return {tool.name: tool for tool in self.ask(lambda client: client.list_tools()).tools}

    def call(self, tool, fails=False, **arguments):
        result = self.ask(lambda client: client.call_tool(tool, arguments))
        assert result.is_error == fails, result.content[0].text
        return result.content[0].text

    def ask(self, question):
        import httpx2
        from mcp import Client
        from mcp.client.streamable_http import streamable_http_client

        async def visit():
            async with (
                httpx2.AsyncClient(headers=self.headers, trust_env=False, timeout=60) as http,
                Client(streamable_http_client(self.url, http_client=http), mode=self.mode) as client,
            ):
                self.version, self.instructions = client.protocol_version, client.instructions
                return await question(client)

        return asyncio.run(visit())


@pytest.fixture
def yard(transactional_db, world, clock):
    return Yard(world, clock)


@pytest.fixture
def assistant_as(live_server, yard):
    return lambda role, mode="auto": Assistant(live_server.url, role, mode)


@pytest.fixture
def assistant(assistant_as):
    return assistant_as("admin")


def busy(yard, jobs=3000):
    yard.world.add_jobs(jobs, waited_minutes=30)
    yard.wait(1)


def launch(assistant, yard, **options):
    return assistant.call("launch_instance", offer_id=yard.best_offer().id, reason="Ann asked.", **options)


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_an_operator_runs_the_fleet_with_the_agents_tools_and_no_model(assistant_as, yard, mode, version):
    assistant = assistant_as("operator", mode)
    busy(yard, 300)

    served = assistant.tools()
    assert assistant.version == version
    assert "get_observation" in assistant.instructions
    for spec in SPECS:
        described = spec.bound(None).schema()["function"]
        assert served[described["name"]].input_schema["properties"] == described["parameters"]["properties"]
        assert served[described["name"]].annotations.read_only_hint == spec.read_only
    seen = assistant.call("get_observation")
    assert all(part in seen for part in ("Mode: auto", "300", "- launch offer", "# Rules"))
    assert not Message.objects.filter(text__contains="(MCP)").exists()

    assert "Rented as instance" in assistant.call("apply_plan", reason="It fits.")

    assert set(Action.objects.values_list("actor", "author", "status")) == {("planner", "operator (MCP)", "done")}
    note = Message.objects.get(text__contains="operator (MCP) called apply_plan")
    assert sorted(note.refs["actions"]) == sorted(Action.objects.values_list("id", flat=True))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_viewer_gets_only_the_tools_that_read(assistant_as, yard, mode):
    from mcp import MCPError

    viewer = assistant_as("viewer", mode)

    assert set(viewer.tools()) == {"get_observation", *(spec.function.__name__ for spec in SPECS if spec.read_only)}
    assert viewer.call("get_fleet")
    with pytest.RaisesGroup(pytest.RaisesExc(MCPError, match="Unknown tool"), flatten_subgroups=True):
        launch(viewer, yard)
    assert not Action.objects.exists()


@pytest.mark.parametrize(("mode", "status"), [("observe", "observed"), ("approve", "proposed"), ("paused", "refused")])
def test_the_mode_binds_even_an_admins_token(assistant, yard, mode, status):
    yard.set(mode=mode)

    assert status in launch(assistant, yard, fails=status == "refused")

    assert list(Action.objects.values_list("actor", "author", "status")) == [("model", "admin (MCP)", status)]
    assert not yard.world.instances


def test_the_guard_treats_it_as_the_model(assistant, yard):
    launch(assistant, yard)
    assert "extra worker" in launch(assistant, yard, fails=True)
    needed = yard.worker()
    busy(yard)
    assert "The work needs" in assistant.call("release_instance", instance_id=needed.instance_id, reason="", fails=True)


def test_assistants_share_one_runs_launches_every_five_minutes(assistant_as, yard):
    first, second = assistant_as("admin"), assistant_as("operator")
    yard.set(max_launches_per_run=2)
    busy(yard)
    offers.refresh()

    launch(first, yard)
    launch(second, yard)
    assert "max_launches_per_run" in launch(first, yard, fails=True)
    second.call("apply_plan", reason="More.", fails=True)
    assert Instance.objects.count() == 2

    yard.wait(6, every=3)
    launch(first, yard)


def test_a_plan_is_not_applied_beside_another(assistant, yard):
    busy(yard)
    with leases.held(planning.LEASE, timedelta(minutes=2)):
        assert "carrying out a plan" in assistant.call("apply_plan", reason="Now.", fails=True)
    assert not Action.objects.exists()


def test_its_rule_waits_for_a_click_and_its_words_can_be_recalled(assistant):
    assistant.call("set_rule", kind="floor", instances=3, reason="The launch on Friday")
    assert list(Rule.objects.values_list("status", "author")) == [("draft", "admin (MCP)")]

    assistant.call("remember", text="Invoices go to Bergen.")
    assert "called remember" in assistant.call("recall", query="Bergen")


def test_it_can_undo_its_own_last_call_and_nobody_elses(assistant, assistant_as):
    assistant.call("remember", text="Invoices go to Bergen.")
    assistant.call("remember", text="The launch is on Friday.")

    assert "Nothing was undone" in assistant_as("operator").call("undo")
    assistant.call("undo")

    seen = assistant.call("get_observation")
    assert ("Bergen" in seen, "Friday" in seen) == (True, False)


def test_it_only_proposes_a_change_to_policy(assistant):
    assistant.call("propose_policy", field="max_instances", value="40", reason="Ann asked.")
    assert Policy.current().max_instances == 30


def test_bad_arguments_are_named_and_do_nothing(assistant):
    assert "offer_id" in assistant.call("launch_instance", offer_id=True, reason="", fails=True)
    assert "ofer_id" in assistant.call("launch_instance", ofer_id=1, reason="", fails=True)
    assert "12345" in assistant.call("release_instance", instance_id=12345, reason="", fails=True)
    assert not Action.objects.exists()


def test_a_tool_that_breaks_says_that_its_effect_is_unknown(assistant, yard, monkeypatch):
    monkeypatch.setattr("fleet.controls.operations.rent", lambda *arguments: {}["canary"])

    assert "canary" not in launch(assistant, yard, fails=True)
    assert Message.objects.filter(text__contains="effect is unknown").exists()


def test_only_a_valid_token_in_the_header_admits(assistant, client_as):
    secret = assistant.headers["Authorization"].split()[1]

    def status(url=assistant.url, **headers):
        return requests.post(url, json=LIST, headers=headers, timeout=60).status_code

    assert status(**assistant.headers) == status(f"{assistant.url}/", **assistant.headers) == 200
    assert status() == status(f"{assistant.url}?token={secret}") == status(Authorization="Bearer wrong") == 401
    assert client_as("admin").post("/mcp", LIST, content_type="application/json").status_code == 401
    assert status(Origin="https://elsewhere.example.com", **assistant.headers) == 403
    tokens.revoke(ApiToken.objects.get(), "ann")
    assert status(**assistant.headers) == 401


def test_it_proposes_any_operation_and_can_take_that_back(assistant, yard):
    assert "Ban machine 77" in assistant.call("propose", action="ban", machine_id=77, reason="Ann asked.")
    assert "withdrawn" in assistant.call("undo")
    switch = {"action": "switch_image", "arguments": "image=worker:2", "reason": "Ann said worker:2."}
    assert "no operator has named it" in assistant.call("propose", fails=True, **switch)


def test_it_can_hold_the_plan_for_the_agents_runs(assistant, yard):
    yard.world.add_jobs(100)
    yard.wait(1)
    assert "is held until" in assistant.call("hold_plan", reason="Ann is deleting those jobs.")
    assert run_agent().ending == "waiting"
