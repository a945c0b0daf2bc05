"""POST /mcp. Only a token counts here, as in the API, and its role decides which tools it sees."""

from pathlib import Path
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django_mcpz.server import MCPServer, ToolError

from agent.llm.text import fitted
from agent.llm.tools import Arguments
from agent.memory import prompt
from agent.run import observation
from agent.tools import SPECS
from agent.tools.base import Caller, Spec, tool
from fleet import roles
from fleet.ledger import planning
from fleet.models import Alert, Pool
from fleet.reports.status import status
from fleetwarden.access.bearer import AnyToken
from fleetwarden.mcp.assistant import Assistant
from fleetwarden.models import ApiToken

NO_TOKEN = "Send an assistant's token in the header Authorization, after the word Bearer. docs/mcp.md shows how."
NOT_AN_ASSISTANTS = (
    "/mcp takes only a token that was made for an assistant, because any other also acts as a person on the API. "
    "Make one with `token create NAME --assistant`, and revoke this one if an assistant has seen it."
)


# Only an assistant has this tool. The agent's own model finds all this in its prompt and its observation.
@tool(read_only=True)
def get_observation(caller: Caller, given: Arguments) -> str:
    """The fleet now: mode, queue, spend, alerts and the planner's plan, then the limits, rules and notes."""
    snapshot, plan = planning.make_plan()
    alerts = [observation.alert_line(alert) for alert in Alert.objects.open().worst_first()]
    lines = [
        *observation.state_lines(snapshot, status(snapshot)),
        *fitted(alerts, observation.ALERT_TOKENS, more="And {} more alerts."),
        *fitted(observation.plan_lines(snapshot, plan), observation.PLAN_TOKENS, more="And {} more steps."),
    ]
    return "\n".join(lines) + prompt.system().removeprefix(prompt.read("system"))


def _authenticate(request: HttpRequest) -> HttpResponse | None:
    token = AnyToken()(request)
    if token is None:
        return JsonResponse({"error": NO_TOKEN}, status=401, headers={"WWW-Authenticate": "Bearer"})
    if not token.for_assistant:
        return JsonResponse({"error": NOT_AN_ASSISTANTS}, status=403)
    request.auth = token  # type: ignore[attr-defined]
    return None


def _token(request: HttpRequest) -> ApiToken:
    token: ApiToken = request.auth  # type: ignore[attr-defined]
    return token


def _serve(server: MCPServer, spec: Spec[Any], several_pools: bool) -> None:
    tool = spec.bound(None, several_pools=several_pools)
    described = tool.schema()["function"]
    takes_others = tool.arguments.model_config.get("extra") == "allow"

    @server.tool(
        name=described["name"],
        description=described["description"],
        input_schema={**described["parameters"], "additionalProperties": takes_others},
        permission=lambda request: _token(request).allows(roles.VIEW if spec.read_only else roles.OPERATE),
        read_only=spec.read_only,
        destructive=not spec.read_only,
    )
    def call(request: HttpRequest, arguments: dict[str, Any]) -> str:
        result = Assistant(_token(request)).use(spec, arguments)
        if result.failed:
            raise ToolError(result.text)
        return result.text


def _server(*, several_pools: bool) -> MCPServer:
    server = MCPServer(
        name="fleetwarden",
        title="Fleetwarden",
        version="1",
        instructions=Path(__file__).with_name("instructions.md").read_text(encoding="utf-8"),
        auth=_authenticate,
    )
    for each in (get_observation, *SPECS):
        _serve(server, each, several_pools)
    return server


# The tools take `pool` only when there are several.
_SERVERS = {several: _server(several_pools=several) for several in (False, True)}


@csrf_exempt
def mcp(request: HttpRequest) -> HttpResponse:
    return _SERVERS[Pool.several()](request)
