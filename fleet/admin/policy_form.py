"""Policy's form. It sends only what this person edited, so a page left open undoes nobody's pause or limit."""

from collections.abc import Collection, Iterator
from typing import Any

from django import forms
from django.forms.models import fields_for_model

from fleet import operations, pools
from fleet.admin.forms import Form
from fleet.controls import policy, presets
from fleet.controls.validation import InvalidValues
from fleet.errors import FleetError
from fleet.ledger.actors import Actor
from fleet.models import Policy
from fleet.models.policy import GROUPS, POOL_FIELDS, SECRET_FIELDS
from fleet.operations.steering import SetPolicy

WIDGETS: dict[str, Any] = {
    **dict.fromkeys(("task_types", "ports", "image_variables", "gpu_names"), forms.TextInput),
    **dict.fromkeys(("start_script", "environment"), forms.Textarea({"rows": 6, "spellcheck": "false"})),
    "preset": forms.Select({"data-submit": True}),
}
PRESET_SHOWN = "preset_shown"  # whose values the boxes held when the page was sent


class PolicyForm(Form):
    """Choosing a preset saves nothing. It fills in the boxes that this person hasn't edited."""

    def __init__(self, data: Any, *, editable: bool = True, names: Collection[str] = policy.FIELDS) -> None:
        self.current = Policy.current()
        initial = {name: self.saved_value(self.current, name) for name in names}
        if not editable:
            initial |= {name: policy.shown(name, initial[name]) for name in SECRET_FIELDS}
        super().__init__(None if data is None else data.copy(), initial=initial)
        names = [name for name in policy.fields_in_use() if name in names]
        if self.current.pool != pools.DEFAULT:  # the account's fields are on the page of `default`
            names = [name for name in names if name in POOL_FIELDS]
        self.fields = fields_for_model(Policy, names, widgets=WIDGETS)
        self.doubts: dict[str, str] = {}
        self.preset_notes: list[str] = []
        for field in self.fields.values():
            # `changed_data` then compares with what the page showed, not with what is stored now.
            field.show_hidden_initial = editable
            field.disabled = not editable
        if "preset" in self.fields and self.data.get(PRESET_SHOWN, self.chosen_preset) != self.chosen_preset:
            self._switch_preset()

    def saved_value(self, stored: Policy, name: str) -> Any:
        """As its box holds it."""
        return getattr(stored, name)

    @property
    def chosen_preset(self) -> str:
        """The one on the page, which may not be saved yet."""
        return str(self.data.get("preset", self.initial.get("preset", "")))

    def groups(self) -> Iterator[tuple[str, list[forms.BoundField]]]:
        for title, names in GROUPS.items():
            shown = [self[name] for name in names if name in self.fields and self.applies(name)]
            if shown:
                yield title, shown

    def applies(self, name: str) -> bool:
        if name not in presets.CURIO_FIELDS or name in self.errors or self.chosen_preset in ("", *presets.FOR_CURIO):
            return True
        others = (other for other in Policy.of_each_pool() if other.pool != self.current.pool)
        return name not in POOL_FIELDS and any(other.preset in presets.FOR_CURIO for other in others)

    def set_aside(self) -> list[forms.BoundField]:
        """The boxes of other presets. The page carries them unseen, in case the person goes back."""
        return [field for field in self if not self.applies(field.name)]

    def _switch_preset(self) -> None:
        filled = []
        kept = []
        for name in presets.FIELDS:
            label = self[name].label
            typed = self.data.get(name, "")
            wanted = self._text_under(self.chosen_preset, name)
            if _same(typed, wanted):
                continue
            if not _same(typed, self._text_under(self.data[PRESET_SHOWN], name)):
                kept.append(str(label))
            elif name == "start_script" and not wanted:
                filled.append("your own start script removed")
                self.data[name] = wanted  # type: ignore[index]
            else:
                filled.append(f"{label} {policy.shown(name, wanted)}")
                self.data[name] = wanted  # type: ignore[index]
        self.preset_notes = ["Nothing is saved yet."]
        if filled:
            self.preset_notes.append(f"With this preset: {', '.join(filled)}.")
        if kept:
            self.preset_notes.append(f"What you typed is kept: {', '.join(kept)}.")
        self.fields["preset"].widget.attrs["autofocus"] = True

    def _text_under(self, preset: str, name: str) -> str:
        """What a box holds with that preset, unless it has been edited."""
        values = presets.PRESETS.get(preset, {})
        if name in values and preset != self.data.get(self["preset"].html_initial_name):
            return str(self[name].field.prepare_value(values[name]))
        return str(self.data.get(self[name].html_initial_name, ""))

    def clean(self) -> None:
        """Also when a field has failed, so that all problems are shown at once."""
        try:
            self.doubts = policy.doubts(self.edits())
        except InvalidValues as error:
            for name in error.problems.keys() - self.errors.keys():
                if name in self.fields:
                    self.add_error(name, error.problems[name])
                else:
                    self.add_error(None, f"{name}: {error.problems[name]}")

    @property
    def answer(self) -> str:
        """The value of the button that says yes to these questions, and to no others."""
        return " ".join(self.doubts.values())

    @property
    def asks(self) -> bool:
        return bool(self.answer) and not self.errors and self.data.get("confirmed") != self.answer

    def save(self, actor: Actor) -> operations.Outcome | None:
        """Returns None if the form has to be shown again, with its errors, its questions or a new preset's values."""
        if not self.is_valid() or self.preset_notes:
            return None
        current = Policy.current()
        for name in self.changed_data:
            self.check_not_overtaken(name, self.saved_value(current, name), self.cleaned_data[name])
        if self.errors or self.asks:
            return None
        try:
            return operations.perform(SetPolicy.over(self.current, self.edits()), actor, confirmed=True)
        except FleetError as error:
            self.add_error(None, str(error))
            return None

    def edits(self) -> dict[str, Any]:
        edited = (name for name in self.changed_data if name in self.cleaned_data and self.applies(name))
        return {name: self.cleaned_data[name] for name in edited}

    def check_not_overtaken(self, name: str, stored: Any, wanted: Any) -> None:
        field = self[name].field
        shown = self[name].html_initial_name
        if shown not in self.data or _same(stored, wanted) or _same(stored, field.to_python(self.data[shown])):
            return
        now = policy.shown(name, stored) or "nothing"
        self.add_error(name, f"Somebody changed this to {now} after you opened the page. Save again to overrule them.")
        self.data[shown] = "" if stored is None else str(field.prepare_value(stored))  # type: ignore[index]


def _same(one: Any, other: Any) -> bool:
    """Browsers change line ends."""
    return one.split() == other.split() if isinstance(one, str) else bool(one == other)
