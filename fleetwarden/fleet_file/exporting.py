"""Writing the present state as a file that `apply` would leave as it is."""

from typing import Any

import yaml

from agent.models import WakeUp
from agent.triggers import orders
from fleet import clock, pools
from fleet.controls import policy, rule_input
from fleet.models import Policy, Pool, Rule
from fleet.models.policy import POOL_FIELDS, SECRET_FIELDS

HEADING = """\
# For `apply`. It holds neither the mode nor a secret, and leaves out a start script of your own, which stays as it is.
# Each ${NAME} is filled in from the environment of whoever applies it. One that isn't set keeps the stored value.
"""
# No other variable of a worker can be known to hold no secret.
PLAIN_VARIABLES = ("CELERY_APP", "FLEET_SLOTS", "PRELOAD", "RQ_SERIALIZER")


class _TextDumper(yaml.SafeDumper):
    """`apply` reads every value as text, so only what it would take for empty needs quotes."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeDumper.yaml_implicit_resolvers.items()
    }


def export() -> str:
    others = [name for name in Pool.names() if name != pools.DEFAULT]
    in_force = Rule.objects.standing(clock.now()).filter(status=Rule.Status.ACTIVE).order_by("id")
    wake_ups = WakeUp.objects.active().filter(pool__in=["", *Pool.names()]).order_by("id")
    sections = {
        "policy": _fields(pools.DEFAULT, [name for name in policy.FIELDS if name != "mode"]),
        "pools": {name: _fields(name, list(POOL_FIELDS)) for name in others},
        "rules": [_rule(rule) for rule in in_force if not rule.unconfirmed],
        # In another installation's log, a change's number means another change.
        "wakeups": [_wake_up(wake_up) for wake_up in wake_ups if not orders.takes_back(wake_up)],
    }
    written = {name: section for name, section in sections.items() if section}
    return HEADING + yaml.dump(written, Dumper=_TextDumper, sort_keys=False, allow_unicode=True, width=120)


def _fields(pool: str, names: list[str]) -> dict[str, Any]:
    with pools.use(pool):
        current = Policy.current()
    # With one underscore, the TOKEN of render and the RENDER_TOKEN of default would be filled from one variable.
    prefix = "WORKER" if pool == pools.DEFAULT else f"POOL_{pool.upper().replace('-', '_')}_"
    shown = policy.describe(current)
    # A lone pool shows no priority or reserve.
    plain = [name for name in names if name in shown and name not in SECRET_FIELDS]
    fields: dict[str, Any] = {name: _escaped(shown[name]) for name in plain}
    if current.registry_login:
        fields["registry_login"] = f"${{{prefix}_REGISTRY_LOGIN}}"
    if current.variables:
        fields["environment"] = {name: _variable(prefix, name, value) for name, value in current.variables.items()}
    return fields


def _variable(prefix: str, name: str, value: str) -> str:
    if name in PLAIN_VARIABLES or not value:
        return _escaped(value)
    return f"${{{prefix}_{name}}}"


def _rule(rule: Rule) -> dict[str, Any]:
    terms = {"kind": rule.kind, **rule_input.terms_of(rule), "reason": rule.reason}
    if rule.existing == Rule.Existing.KEEP:
        del terms["existing"]
    return {name: _text(value) for name, value in terms.items() if value not in ("", [], None)}


def _wake_up(wake_up: WakeUp) -> dict[str, str]:
    fields = {"when": wake_up.when, "about": _escaped(wake_up.about), "digest": str(wake_up.digest).lower()}
    fields["pool"] = wake_up.pool
    fields["then"] = _escaped(wake_up.then)
    fields["until"] = wake_up.until
    return {name: value for name, value in fields.items() if value}


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return _escaped(policy.shown("", value))


def _escaped(text: str) -> str:
    return text.replace("${", "$${")
