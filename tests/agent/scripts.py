"""Scripts for the fake model that read the request."""

from tests.fixtures.model import call

APPLY = call("apply_plan", reason="It fits.")
HOLD = call("hold_plan", reason="Those jobs are being deleted.")


def this_run(body):
    """The text that opened the run, and the results of its tool calls so far."""
    messages = body["messages"]
    opening = max(index for index, each in enumerate(messages) if "[planner: observation" in each["content"])
    text = messages[opening]["content"].rpartition("[planner: observation")[2]
    return text, [each["content"] for each in messages[opening:] if each["role"] == "tool"]


def accepting(body):
    """Applies every plan."""
    opening, results = this_run(body)
    if results:
        return "I applied the plan: the queue and the fleet were as the planner said."
    return "Nothing needs doing." if "Plan: no change" in opening else call("apply_plan", reason="The plan fits.")


def holding(body):
    """Holds every plan."""
    opening, results = this_run(body)
    return "Nothing needs doing." if results or "Plan: no change" in opening else HOLD
