from collections.abc import Iterable, Iterator
from typing import Any

from django.core.management.base import BaseCommand
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from fleet.controls import policy, presets
from fleet.models.policy import CURIO_SIZES, GROUPS

INTRODUCTION = """\
# Policy

Policy holds your limits, and describes your work and your workers. Only a person can change it, in the admin or with
the command below. An empty value clears a field.

```sh
./run policy max_usd_per_day=100 gpu_names="RTX 4090, RTX 5090"
```

`./run policy_reference > docs/policy.md` writes this page from the fields' own help texts."""
PRESETS = """\
## Presets

`./run policy --preset NAME` sets `preset`, and these fields with it. It leaves the mode and the limits alone."""


class Command(BaseCommand):
    help = "Prints every Policy field and preset, as Markdown."
    needs_database = False

    def handle(self, *args: Any, **options: Any) -> None:
        self.stdout.write("\n\n".join(_sections()))


def _sections() -> Iterator[str]:
    yield INTRODUCTION
    for title, names in GROUPS.items():
        yield f"## {title}"
        yield _table(("field", "default", "range", "meaning"), (_row(policy.FIELDS[name]) for name in names))
    yield PRESETS
    alike: dict[str, list[str]] = {}
    for name, values in presets.PRESETS.items():
        sets = (f"`{field}={policy.shown(field, value)}`" for field, value in values.items() if field != "preset")
        alike.setdefault(", ".join(sets), []).append(name)
    named = {sets: ", ".join(f"`{name}` ({presets.TITLES[name]})" for name in names) for sets, names in alike.items()}
    yield _table(("preset", "sets"), ((names, sets) for sets, names in named.items()))


def _row(field: "models.Field[Any, Any]") -> tuple[str, ...]:
    default = policy.shown(field.name, field.get_default()) or "empty"
    if field.name in CURIO_SIZES:
        default = f"{CURIO_SIZES[field.name]:g} ({default} in the sandbox)"
    return f"`{field.name}`", default, _range(field), str(field.help_text)


def _range(field: "models.Field[Any, Any]") -> str:
    if field.choices:
        return ", ".join(f"`{value}`" for value, _ in field.flatchoices if value)
    bounds = [each.limit_value for each in field.validators if isinstance(each, MinValueValidator | MaxValueValidator)]
    return " to ".join(f"{bound:,.10g}" for bound in bounds) + " or more" * (len(bounds) == 1)


def _table(heading: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ("---",) * len(heading), *rows))
