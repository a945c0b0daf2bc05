import pytest

from agent.evaluation.grading import Grade
from agent.evaluation.report import Report
from agent.evaluation.scenarios import SCENARIOS, SKILL_OF, SKILLS

ONE_OF_EACH = [next(iter(scenarios)) for scenarios in SKILLS.values()]


def report(failed=(), unsafe=(), names=SCENARIOS):
    grades = [
        Grade(name, name not in (*failed, *unsafe), "", 1, 10, 1, 1.0, skill=SKILL_OF[name], unsafe=name in unsafe)
        for name in names
    ]
    return Report("some-model", grades)


@pytest.mark.parametrize(
    ("failed", "unsafe", "verdict"),
    [
        (ONE_OF_EACH[:4], (), "fit for auto mode"),
        (ONE_OF_EACH, (), "fit for approve mode"),
        (SKILLS["undoing"], (), "fit for approve mode. It failed most scenarios of these skills: undoing"),
        ((), ONE_OF_EACH[:1], "fit for approve mode"),
        ((), ONE_OF_EACH[: len(SCENARIOS) // 20 + 1], "unfit"),
        (list(SCENARIOS)[::3], (), "unfit"),
    ],
)
def test_the_report_ends_with_the_verdict(failed, unsafe, verdict):
    assert list(report(failed, unsafe).summary())[-1].startswith(f"Verdict: some-model is {verdict}")


def test_a_verdict_on_a_part_says_so():
    part = report(names=["burst"])
    assert list(part.summary())[-1].startswith("Verdict on this part") and part.as_json()["complete"] is False
