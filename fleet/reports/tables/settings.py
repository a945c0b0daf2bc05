"""What the operator has laid down, and the manual that explains it."""

from operator import attrgetter, itemgetter

from fleet import clock
from fleet.controls import policy
from fleet.models import Policy, Rule
from fleet.models.policy import SECRET_FIELDS
from fleet.reports import manual
from fleet.reports.table import Asked, Column, Found, Table


def _rules(asked: Asked) -> Found:
    if asked.on("status", "rule"):
        return Found(records=Rule.objects.all())
    return Found(
        records=Rule.objects.standing(clock.now()),
        notes=["These rules are in force, or wait for a click."],
        hints=["Ask for status=ended to get past ones."],
    )


RULES = Table(
    about="The standing rules.",
    columns=[
        Column("rule", float, "id"),
        Column("kind", str, "kind"),
        Column("text", str, str),
        Column("period", str, attrgetter("period")),
        Column("status", str, "status"),
        Column("by", str, "author"),
        Column("reason", str, "reason"),
        Column("effect", str, "effect"),
    ],
    shown="rule text period status reason",
    read=_rules,
    searched="text",
)


def _policy(asked: Asked) -> Found:
    values = policy.describe(Policy.current())
    return Found(records=[(name, value) for name, value in values.items() if name not in SECRET_FIELDS])


def _default(setting: tuple[str, str]) -> str:
    name = setting[0]
    return policy.shown(name, policy.FIELDS[name].get_default()) or "empty"


def _meaning(setting: tuple[str, str]) -> str:
    field = policy.FIELDS[setting[0]]
    return f"{field.verbose_name}. {field.help_text}"


POLICY = Table(
    about="Policy's settings, without the secret ones.",
    columns=[
        Column("field", str, itemgetter(0)),
        Column("value", str, lambda setting: setting[1] or "empty"),
        Column("default", str, _default),
        Column("meaning", str, _meaning),
    ],
    shown="field value",
    read=_policy,
    searched="field",
)


def _manual(asked: Asked) -> Found:
    words = " ".join(str(value) for condition in asked.on("text") for value in condition.values)
    if words:
        return Found(records=manual.search(words), settled="text", hints=["The manual is in English."])
    if asked.conditions:
        return Found(records=manual.passages())
    openings = {passage.page: passage for passage in reversed(manual.passages())}
    contents = [passage._replace(text="") for passage in reversed(openings.values())]
    return Found(records=contents, hints=["Search it with English words in `where`, or ask for page=rules."])


MANUAL = Table(
    about="The manual, in passages. Words in `where` search it, and the best match comes first.",
    columns=[Column(name, str, attrgetter(name)) for name in manual.Passage._fields],
    shown="page section text",
    read=_manual,
    searched="text",
    most_chars=manual.PASSAGE_CHARS,
)
