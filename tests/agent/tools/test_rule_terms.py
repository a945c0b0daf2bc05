import pytest

from agent.tools import simulating
from fleet.models import Rule
from fleet.sandbox.arrivals import Shape


@pytest.mark.parametrize(
    "text",
    [
        "avoid where=gpu=4090, gpus>=2 ends_at=2h",
        'avoid ends_at=2h where="gpu=4090, gpus>=2"',
        "avoid where gpu=4090, gpus>=2, ends_at=2h",
        '{"kind": "avoid", "where": "gpu=4090, gpus>=2", "ends_at": "2h"}',
    ],
)
def test_conditions_keep_their_own_signs_among_a_rules_terms(text):
    kind, terms = simulating.pairs(text)
    assert {"kind": kind, **terms} == {"kind": "avoid", "where": "gpu=4090, gpus>=2", "ends_at": "2h"}


def test_the_model_writes_and_tries_a_condition_a_preference_and_a_total(yard, use_tool):
    yard.world.arrivals = Shape("steady", 600)
    yard.wait(60, every=20)
    tried = use_tool("what_if", rule="cap usd_total=8 ends_at=12h; prefer where=gpus>=2", hours=12).text
    without, capped = map(float, next(line for line in tried.splitlines() if line.startswith("cost, $")).split("|")[1:])
    assert 0 < capped <= 8 < without
    assert "applies at once" in use_tool("set_rule", kind="avoid", where="usd_per_gpu_hour>0.30", reason="Dear.").text
    use_tool("set_rule", kind="prefer", country="EU", reason="Near.")
    use_tool("set_rule", kind="cap", usd_total=20, ends_at="friday", reason="Thrift.")
    assert sorted(Rule.objects.filter(status="draft").values_list("kind", flat=True)) == ["avoid", "cap", "prefer"]
