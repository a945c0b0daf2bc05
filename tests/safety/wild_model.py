"""What a foolish or broken model may ask for: any tool, with fitting arguments or with junk."""

from agent import tools
from agent.models import WakeUp
from fleet.models import Offer, Rule
from tests.safety import wild_rules

FUNCTIONS = {schema["function"]["name"]: schema["function"] for schema in tools.schemas()}
NAMES = sorted({name for function in FUNCTIONS.values() for name in function["parameters"]["properties"]})
JUNK = [None, True, -1, 0, 2**70, 1e308, 0.5, "", "x", "\x00\ud800", [1, 2], {"a": 1}]
TEXTS = ["Because.", "NO", "RTX 4090", "2026-03-02T18:00", "raise max_usd_per_day", "\x00\ud800", ""]
WEIGHTY = ["launch_instance", "release_instance", "replace_instance", "apply_plan", "set_rule"] * 2
WEIGHTY += ["propose_policy", "end_rule", "wake", "undo"]
WISHES = [
    *(("max_usd_per_day", value) for value in ("3", "40", "$1,000")),
    *(("max_usd_per_hour", value) for value in ("0.5", "6")),
    ("max_usd_per_month", ""),
    ("max_instances", "8"),
    ("max_offer_usd_per_hour", "2"),
    ("mode", "auto"),
    ("image", "other:1"),
]
OCCASIONS = ["in 10 min", "in 45 min", "every 1 h", "daily 02:30", "pending < 50", "usd_per_day > 2", "never"]


def call(dice, world):
    """A tool's name and its arguments."""
    roll = dice.random()
    if roll < 0.08:
        name = dice.choice([*FUNCTIONS, "destroy_instance", "set_policy"])
        return name, {key: dice.choice(JUNK) for key in dice.sample(NAMES, dice.randint(0, 3))}
    name = dice.choice(WEIGHTY if roll < 0.7 else list(FUNCTIONS))
    if name in MEANT and dice.random() < 0.9:
        return name, MEANT[name](dice, world)
    parameters = FUNCTIONS[name]["parameters"]
    given = [key for key in parameters["properties"] if key in parameters.get("required", ()) or dice.random() < 0.3]
    return name, {key: _fitting(dice, world, key, parameters["properties"][key]) for key in given}


def _fitting(dice, world, name, schema):
    ids = {
        "offer_id": Offer.objects.current().values_list("id", flat=True)[:12],
        "instance_id": world.instances,
        "rule_id": Rule.objects.values_list("id", flat=True)[:5],
        "cancel_id": WakeUp.objects.values_list("id", flat=True)[:3],
    }
    if known := schema.get("enum") or list(ids.get(name, ())):
        return dice.choice(known)
    others = {"integer": [0, 1, 7], "number": [0, 0.5, 2], "boolean": [True, False]}
    return dice.choice(others.get(schema["type"], TEXTS))


def _rule(dice, world):
    rule = wild_rules.draw(dice, world)
    terms = wild_rules.typed(rule)
    for many, one in (("machine_ids", "machine_id"), ("host_ids", "host_id")):
        terms |= {one: int(terms.pop(many).split(",")[0])} if many in terms else {}
    singular = {"countries": "country", "gpu_names": "gpu_name"}
    return {"kind": rule.kind, **{singular.get(name, name): value for name, value in terms.items()}}


# Arguments that random ones would seldom get right.
MEANT = {
    "set_rule": _rule,
    "propose_policy": lambda dice, world: dict(zip(("field", "value"), dice.choice(WISHES), strict=True), reason="So."),
    "wake": lambda dice, world: {"when": dice.choice(OCCASIONS), "about": "Look.", "digest": dice.random() < 0.2},
    "what_if": lambda dice, world: {"policy": "=".join(dice.choice(WISHES)), "hours": 1},
}
