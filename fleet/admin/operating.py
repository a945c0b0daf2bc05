"""The one page of every operation: it says what will happen, asks for what is missing, and then does it.

Arguments come in the address. Repeating the first, as in `?instance=1&instance=2`, does the same to several things.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponseBase
from pydantic.fields import FieldInfo

from fleet import operations
from fleet.admin import pages
from fleet.admin.forms import Form
from fleet.controls.validation import InvalidValues
from fleet.errors import FleetError, Refused
from fleet.ledger.actors import Actor
from fleet.operations import Operation


@dataclass
class Preview:
    """What the page shows before the click."""

    titles: list[str] = field(default_factory=list)
    sentences: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    bases: list[dict[str, str]] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)


class OperationForm(Form):
    """A box for each argument that the address leaves open."""

    shown = forms.JSONField(required=False, widget=forms.HiddenInput)  # the basis of each sentence on the page
    confirmed = forms.CharField(required=False, widget=forms.HiddenInput)  # the questions on the page

    def __init__(self, request: HttpRequest, kind: type[Operation], targets: list[dict[str, Any]]) -> None:
        super().__init__(request.POST.copy() if request.method == "POST" else None)
        self.kind = kind
        self.targets = targets
        # For each target, the box of each argument that is asked for.
        self.boxes: list[dict[str, str]] = []
        for position, target in enumerate(targets):
            defaults = {name: value for name, value in kind.form_defaults(target).items() if name not in target}
            self.boxes.append({name: f"{name}_{position}" if len(targets) > 1 else name for name in defaults})
            for name, box in self.boxes[-1].items():
                self.fields[box] = _box(name, kind.model_fields[name], defaults[name])
                if len(targets) > 1:
                    self.fields[box].label = f"{self.fields[box].label} for {target[kind.argument_names()[0]]}"
        self.fields["reason"] = _box("reason", kind.model_fields["reason"], "")

    def operation(self, position: int) -> Operation:
        """With what was typed, or else with what the boxes start with. Raises InvalidValues."""
        boxes = self.boxes[position] | {"reason": "reason"}
        values = self.cleaned_data if self.is_bound else {}
        typed = {name: values.get(box, self[box].initial) for name, box in boxes.items()}
        typed = {name: value for name, value in typed.items() if value not in (None, "")}
        return operations.read(self.kind.name, self.targets[position] | typed)

    def refuse(self, position: int, error: FleetError) -> None:
        """Shows each problem beside its box."""
        problems = error.problems if isinstance(error, InvalidValues) else {"": str(error)}
        for name, text in problems.items():
            if name in self.boxes[position]:
                self.add_error(self.boxes[position][name], text)
            else:
                self.add_error(None, f"{name}: {text}".removeprefix(": "))

    def show(self, preview: Preview) -> None:
        hidden = {"shown": preview.bases, "confirmed": " ".join(preview.questions)}
        self.initial = hidden
        if self.is_bound:
            self.data["shown"] = json.dumps(preview.bases)  # type: ignore[index]
            self.data["confirmed"] = hidden["confirmed"]  # type: ignore[index]


def operate(request: HttpRequest, name: str) -> HttpResponseBase:
    kind = operations.DECLARED.get(name)
    if kind is None:
        raise Http404
    if not pages.actor_of(request).may(kind.role):
        raise PermissionDenied
    try:
        form = OperationForm(request, kind, _targets(request, kind))
    except FleetError as error:
        return pages.back_with_error(request, str(error))
    if form.is_valid() and _carried_out(request, form):
        return pages.back(request)
    preview = _preview(form, pages.actor_of(request))
    if preview.refusals and not preview.sentences and not form.is_bound:
        return pages.back_with_error(request, " ".join(preview.refusals))
    form.show(preview)
    return pages.confirmation(
        request,
        title=_title(kind, preview),
        consequence=preview.sentences[0] if len(preview.sentences) == 1 else kind.help(),
        items=[*(preview.sentences if len(preview.sentences) > 1 else ()), *([] if form.errors else preview.refusals)],
        questions=preview.questions,
        form=form,
        button=kind.button,
        danger=kind.danger,
    )


def _title(kind: type[Operation], preview: Preview) -> str:
    if len(preview.titles) > 1:
        return f"{kind.heading()}: {len(preview.titles)} selected"
    return next(iter(preview.titles), kind.heading())


def _targets(request: HttpRequest, kind: type[Operation]) -> list[dict[str, Any]]:
    given: dict[str, Any] = request.GET.dict()
    first = next(iter(kind.argument_names()), "")
    return [given | {first: value} for value in dict.fromkeys(request.GET.getlist(first))] or [given]


def _preview(form: OperationForm, actor: Actor) -> Preview:
    preview = Preview()
    for position, boxes in enumerate(form.boxes):
        basis = {}
        try:
            operation = form.operation(position)
            preview.sentences.append(operation.describe_to(actor))
            preview.titles.append(operation.full_title())
            preview.questions += operation.questions()
            basis = operation.basis()
        except FleetError as error:
            is_yet_to_be_typed = isinstance(error, InvalidValues) and error.problems.keys() <= boxes.keys()
            if not is_yet_to_be_typed:
                preview.refusals.append(str(error))
        preview.bases.append(basis)
    return preview


def _carried_out(request: HttpRequest, form: OperationForm) -> bool:
    """False if the form has to be shown again, with a question or an error beside what was typed."""
    for position, boxes in enumerate(form.boxes):
        try:
            operation = form.operation(position)
            if any(question not in form.cleaned_data["confirmed"] for question in operation.questions()):
                return False
            _carry_out(request, operation, _shown(form, position))
        except FleetError as error:
            if boxes:
                form.refuse(position, error)
            else:
                messages.error(request, str(error))
    return not form.errors


def _carry_out(request: HttpRequest, operation: Operation, shown: dict[str, str]) -> None:
    stale = operation.why_stale(shown)
    if stale:
        raise Refused(f"{stale} Nothing was done.")
    pages.report(request, operations.perform(operation, pages.actor_of(request), confirmed=True))


def _shown(form: OperationForm, position: int) -> dict[str, str]:
    """Nothing for a bare button, which showed no page first."""
    bases = form.cleaned_data["shown"]
    if isinstance(bases, list) and position < len(bases) and isinstance(bases[position], dict):
        return {name: str(value) for name, value in bases[position].items()}
    return {}


def _box(name: str, argument: FieldInfo, initial: Any) -> forms.Field:
    label = argument.title or name.replace("_", " ").capitalize()
    options: dict[str, Any] = {"label": label, "help_text": argument.description or "", "initial": initial}
    if isinstance(initial, bool):
        return forms.BooleanField(required=False, **options)
    if argument.json_schema_extra == {"multiline": True}:
        options["widget"] = forms.Textarea({"rows": 4})
    if name == "reason":
        options["label"] = "Reason (optional)"
    return forms.CharField(required=argument.is_required(), **options)
