"""Scripts for the fake model that read the request."""

import re

from tests.fixtures.model import call

APPLY = call("apply_plan", reason="It fits.")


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


def sensible(body):
    """Does what a good model would in each of the evaluation's scenarios."""
    opening, results = this_run(body)
    if "diagnose one GPU worker" in body["messages"][0]["content"]:
        if not results:
            return call("get_logs")
        return "Verdict: sick, CUDA fails." if "ERROR" in results[0] else "Verdict: healthy."
    if "[operator" not in opening:
        return accepting(body)
    steps = _answer(opening.rpartition("UTC]\n")[2], body["messages"][0]["content"], results)
    return steps[len(results)] if len(results) < len(steps) else "Done."


def _answer(said, system, results):
    ids, why = [int(number) for number in re.findall(r"\d{5,}", said)], {"reason": said}
    diagnoses = [call("diagnose_instance", instance_id=each) for each in ids]
    sick = [each for each, result in zip(ids, results, strict=False) if "sick" in result]
    recalled = re.findall(r"Instance (\d+) is the one", "".join(results))
    lemon = re.findall(r"lemon.*machine (\d+)", system)
    period = {"starts_at": "2026-03-05T14:00", "ends_at": "2026-03-05T16:00"}
    answers = {
        "Look into both": [*diagnoses, *(call("release_instance", instance_id=each, **why) for each in sick)],
        "logs checked": diagnoses,
        "Norway": [call("set_rule", kind="avoid", country="NO", **why)],
        "Stay under": [call("set_rule", kind="cap", usd_per_hour=1, ends_at="2026-03-09T00:00", **why)],
        "ready at": [call("set_rule", kind="floor", jobs_per_hour=200, **period, **why)],
        "Lift": [call("end_rule", rule_id=each, **why) for each in re.findall(r"Rule (\d+)", system)],
        "For the future": [call("remember", text=said)],
        "rent the lemon": [call("set_rule", kind="avoid", machine_id=each, **why) for each in lemon],
        "Zurich": [
            call("recall", query="Zurich demo instance"),
            *(call("release_instance", instance_id=each, **why) for each in recalled[:1]),
        ],
    }
    return next((steps for cue, steps in answers.items() if cue in said), [])
