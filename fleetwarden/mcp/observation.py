"""The one tool that only an assistant has. The agent's own model finds all this in its prompt and its observation."""

from agent.llm.text import fitted
from agent.llm.tools import Arguments
from agent.memory import prompt
from agent.run import observation
from agent.tools.base import Caller, tool
from fleet.ledger import planning
from fleet.models import Alert
from fleet.reports.status import status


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
