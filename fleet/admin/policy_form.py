"""Policy's form. It sends only what this person edited, so a page left open undoes nobody's pause or limit."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.forms.models import fields_for_model

from fleet import operations, pools
from fleet.admin.forms import Form
from fleet.controls import policy
from fleet.controls.validation import InvalidValues
from fleet.ledger.actors import Actor
from fleet.models import Policy
from fleet.models.policy import GROUPS, POOL_FIELDS, SECRET_FIELDS
from fleet.operations.steering import SetPolicy

WIDGETS: dict[str, Any] = {
    **dict.fromkeys(("task_types", "ports", "image_variables", "gpu_names"), forms.TextInput),
    **dict.fromkeys(("start_script", "environment"), forms.Textarea({"rows": 6, "spellcheck": "false"})),
}


class PolicyForm(Form):
    def __init__(self, data: Any, *, editable: bool) -> None:
        current = Policy.current()
        initial = {name: getattr(current, name) for name in policy.FIELDS}
        if not editable:
            initial |= {name: policy.shown(name, initial[name]) for name in SECRET_FIELDS}
        super().__init__(None if data is None else data.copy(), initial=initial)
        names = policy.fields_in_use()
        if current.pool != pools.DEFAULT:  # the account's fields are on the page of `default`
            names = [name for name in names if name in POOL_FIELDS]
        self.fields = fields_for_model(Policy, names, widgets=WIDGETS)
        self.doubts: dict[str, str] = {}
        for field in self.fields.values():
            # `changed_data` then compares with what the page showed, not with what is stored now.
            field.show_hidden_initial, field.disabled = editable, not editable

    def groups(self) -> Iterator[tuple[str, list[forms.BoundField]]]:
        for title, names in GROUPS.items():
            shown = [self[name] for name in names if name in self.fields]
            if shown:
                yield title, shown

    def clean(self) -> None:
        """Also when a field has failed, so that all problems are shown at once."""
        try:
            self.doubts = policy.doubts(self._edits())
        except InvalidValues as error:
            for name in error.problems.keys() - self.errors.keys():
                self.add_error(name, error.problems[name])

    @property
    def answer(self) -> str:
        """The value of the button that says yes to these questions, and to no others."""
        return " ".join(self.doubts.values())

    @property
    def asks(self) -> bool:
        return bool(self.doubts) and not self.errors and self.data.get("confirmed") != self.answer

    def save(self, actor: Actor) -> operations.Outcome | None:
        """Returns None if the form has errors or a question to show. Raises FleetError."""
        current = Policy.current()
        edits = self._edits()
        for name, value in edits.items():
            self._check_not_overtaken(name, getattr(current, name), value)
        if self.errors or self.asks:
            return None
        return operations.perform(SetPolicy.over(current, edits), actor, confirmed=True)

    def _edits(self) -> dict[str, Any]:
        return {name: self.cleaned_data[name] for name in self.changed_data if name in self.cleaned_data}

    def _check_not_overtaken(self, name: str, stored: Any, wanted: Any) -> None:
        field, shown = self.fields[name], self[name].html_initial_name
        if shown not in self.data or _same(stored, wanted) or _same(stored, field.to_python(self.data[shown])):
            return
        now = policy.shown(name, stored) or "nothing"
        self.add_error(name, f"Somebody changed this to {now} after you opened the page. Save again to overrule them.")
        self.data[shown] = "" if stored is None else str(field.prepare_value(stored))  # type: ignore[index]


def _same(one: Any, other: Any) -> bool:
    """Browsers change line ends."""
    return one.split() == other.split() if isinstance(one, str) else bool(one == other)
