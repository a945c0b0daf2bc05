"""What people and assistants do besides looking at pages: operations, approvals, commands and tools."""

import io
from datetime import timedelta
from functools import partial

from django.core.management import CommandError, call_command

from fleet import clock
from fleet.models import Approval, Instance
from fleetwarden.access import tokens
from fleetwarden.management.commands.apply import DIFFERS
from tests.scale.fleet import QUESTIONS

COMMANDS = ("status", "approvals", "changes", "pool", "policy", "rule", "export", "do", "do drain_all --check")
LOOKING_TOOLS = ("get_observation", "get_demand", "get_fleet", "get_offers", "get_history")


class Uses:
    """Each use is a function that sets its scene and returns what is to be timed. The caller rolls both back."""

    def __init__(self, client, folder):
        self._client = client
        self._assistant = {
            "Authorization": f"Bearer {tokens.create('assistant', 'operator', 'ann', for_assistant=True)}"
        }
        self._instance = Instance.objects.managed().filter(phase="working").first().instance_id
        self._month_ago = clock.now().date() - timedelta(days=30)
        self._file = folder / "fleet.yaml"

    def by_title(self):
        uses = {title: lambda use=use: use for title, use in self._without_a_scene()}
        return uses | {
            "operation accept an approval": partial(self._decide, "accept"),
            "operation reject an approval": partial(self._decide, "reject"),
            "operation undo": self._undo,
            "command apply --check": partial(self._apply, "--check"),
            "command apply": partial(self._apply, "--noinput"),
        }

    def _without_a_scene(self):
        for question in QUESTIONS:
            arguments = {name: words.format(month_ago=self._month_ago) for name, words in question.items()}
            yield f"query {'; '.join(question.values())}", partial(self._tool, "query", **arguments)
        for name in LOOKING_TOOLS:
            yield f"tool {name}", partial(self._tool, name)
        for action, arguments in (
            ("ban", "machine_id=17"),
            ("drain_all", ""),
            ("set_policy", "max_usd_per_day=200000"),
        ):
            yield f"tool propose {action}", partial(self._propose, action, arguments)
        month = f"day>{self._month_ago}"
        yield "tool show a chart", partial(self._tool, "show", what="chart", table="costs", where=month, columns="usd")
        yield "tool show a table", partial(self._tool, "show", what="table", table="instances")
        for name, arguments in self._operations().items():
            yield f"operation {name}", partial(self._post, f"operations/{name}", **arguments)
        for line in COMMANDS:
            yield f"command {line}", partial(self._command, *line.split())

    def _operations(self):
        return {
            "pause": {},
            "set_policy": {"min_reliability": "0.97"},
            "add_rule": {"kind": "avoid", "where": "usd_per_gpu_hour>0.9"},
            "ban": {"machine_id": 17},
            "release": {"instance": self._instance},
            "add_wake_up": {"when": "pending < 1", "about": "The queue is empty."},
        }

    def _decide(self, verb):
        self._propose("ban", "machine_id=17")
        return partial(self._post, f"approvals/{Approval.objects.waiting().latest('id').id}/{verb}")

    def _undo(self):
        self._post("operations/ban", machine_id=17)
        return partial(self._post, "operations/undo")

    def _apply(self, flag):
        self._post("operations/set_policy", min_reliability="0.97")
        self._file.write_text(self._command("export"))
        self._post("operations/set_policy", min_reliability="0.96")
        return partial(self._command, "apply", str(self._file), flag)

    def _propose(self, action, arguments):
        self._tool("propose", action=action, arguments=arguments, reason="To measure it.")

    def _tool(self, name, /, **arguments):
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        result = self._client.post("/mcp", body, "application/json", headers=self._assistant).json()["result"]
        assert not result.get("isError"), result

    def _post(self, route, /, **arguments):
        response = self._client.post(f"/api/v1/{route}", arguments, "application/json")
        assert response.status_code < 300, response.content

    def _command(self, *words):
        output = io.StringIO()
        try:
            call_command(*words, stdout=output, stderr=output)
        except CommandError as error:
            assert error.returncode == DIFFERS, error
        assert output.getvalue()
        return output.getvalue()
