from collections.abc import Mapping
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import NON_FIELD_ERRORS
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, reverse
from django.views.decorators.http import require_POST

from fleet import operations, roles
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.columns import time_column, two_lines
from fleet.admin.forms import Form, TypedMoment
from fleet.controls import rule_input, rule_problems, rules
from fleet.controls.validation import InvalidValues
from fleet.errors import FleetError
from fleet.models import Approval, FleetState, Policy, Rule
from fleet.models.rule import ALL_SUBJECTS
from fleet.templatetags.display import badge
from fleet.text import countries

REQUIRED = "This field is required."
TERMS = {
    "Avoid": {
        "avoid country": "Rent nothing in these countries (like Norway, PL or Asia)",
        "avoid gpu_name": "Rent nothing with these GPUs (like RTX 3090, 3060)",
        "avoid machine_id": "Rent nothing on these machines (their ids)",
        "avoid host_id": "Rent nothing from these hosts (their ids)",
        "avoid where": "Rent nothing where this holds (like usd_per_gpu_hour>0.30)",
    },
    "Only": {
        "only country": "Rent only in these countries (like EU, Norway)",
        "only gpu_name": "Rent only with these GPUs (like RTX 4090, 5090)",
        "only machine_id": "Rent only on these machines (their ids)",
        "only host_id": "Rent only from these hosts (their ids)",
        "only where": "Rent only where this holds (like vram_gb>=24, reliability>0.99)",
    },
    "Prefer": {
        "prefer country": "Prefer these countries, unless they cost much more",
        "prefer gpu_name": "Prefer these GPUs, unless they cost much more",
        "prefer where": "Prefer offers where this holds (like gpus>=2)",
    },
    "Ask": {"ask where": "Ask me before renting where this holds (like usd_per_hour>0.50)"},
    "Cap": {
        "cap usd_per_hour": "Stay within this many dollars an hour",
        "cap usd_per_day": "Stay within this many dollars in any 24 hours",
        "cap usd_total": "Spend at most this many dollars in all, until the end",
        "cap instances": "Stay within this many instances",
    },
    "Floor": {
        "floor jobs_per_hour": "Keep this many jobs an hour ready",
        "floor instances": "Keep this many instances ready",
        "expect jobs": "Be ready for this many jobs, which arrive at the start",
    },
    "For a while": {
        "deadline": "Finish the jobs by the end (needs no value)",
        "keep vast_id": "Keep this instance (its id), even if it is idle or sick",
        "no_launches": "Rent nothing more (needs no value)",
    },
}


class RuleForm(Form):
    """One choice and one value, where the model has a column for each subject."""

    terms = forms.ChoiceField(label="Rule", choices=[(kind, list(terms.items())) for kind, terms in TERMS.items()])
    value = forms.CharField(
        required=False,
        max_length=2000,
        widget=forms.TextInput({"list": "suggestions"}),
        help_text="Separate several countries, GPUs or ids with commas.",
    )
    replace = forms.BooleanField(
        required=False,
        label="Also replace running workers",
        help_text="For rules on where to rent. Each worker is released once its successor works.",
    )
    starts_at = TypedMoment(
        required=False,
        label="From",
        help_text="Like fri 9am or 2026-01-31 14:00, in your time zone. Empty means now. Workers are ready by then.",
    )
    ends_at = TypedMoment(
        required=False, label="Until", help_text="Likewise, or like 2h. Empty means until somebody ends it."
    )
    days = forms.CharField(required=False, max_length=100, label="Only on these days", help_text="Like mon-fri.")
    hours = forms.CharField(
        required=False,
        max_length=40,
        label="Only in these hours",
        help_text="Like 22:00-06:00. A night belongs to the day on which it begins.",
    )
    zone = forms.CharField(required=False, max_length=60, label="Time zone of those days and hours")
    reason = forms.CharField(required=False, max_length=1000, label="Reason (optional)")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.fields["zone"].initial = Policy.current().time_zone
        self.suggestions = [*countries.REGIONS, *sorted(countries.names().values()), *FleetState.current().gpu_names]

    @property
    def preview_url(self) -> str:
        return reverse("admin:fleet_rule_preview")

    def clean(self) -> None:
        """Checks the rule as far as it could be read, so that all its faults show at once."""
        if "terms" not in self.cleaned_data:
            return
        subject = self.cleaned_data["terms"].partition(" ")[2]
        if "value" in self.cleaned_data and bool(subject) != bool(self.cleaned_data["value"]):
            self.add_error("value", REQUIRED if subject else "This rule takes no value.")
        unread = [subject if name == "value" else name for name in self.errors]
        terms = self._terms()
        self._show(rule_problems.of(terms.pop("kind"), terms, unread=unread))

    def operation(self) -> operations.Operation:
        return operations.read("add_rule", self._terms())

    def refuse(self, error: FleetError) -> None:
        self._show(error.problems if isinstance(error, InvalidValues) else {NON_FIELD_ERRORS: str(error)})

    def _terms(self) -> dict[str, Any]:
        given = dict(self.cleaned_data)
        kind, _, subject = given.pop("terms").partition(" ")
        value = given.pop("value", "")
        given["existing"] = Rule.Existing.REPLACE if given.pop("replace") else ""
        if subject:
            given[subject] = value
        return {"kind": kind, **given}

    def _show(self, problems: Mapping[str, str]) -> None:
        """Each beside its field."""
        for name, text in problems.items():
            if rule_input.LISTS.get(name, name) in ALL_SUBJECTS:
                field = "value"
            else:
                field = {"existing": "replace"}.get(name, name)
            self.add_error(field if field in self.fields else None, text)


@require_POST
def preview(request: HttpRequest) -> HttpResponse:
    """What the rule in the form would do. It saves nothing."""
    form = RuleForm(request.POST)
    shown: dict[str, Any] = {}
    try:
        if form.is_valid():
            operation = form.operation()
            shown = {"title": operation.title(), "effect": operation.describe()}
    except FleetError as error:
        form.refuse(error)
    problems = [error for errors in form.errors.as_data().values() for error in errors]
    shown["problems"] = [text for error in problems for text in error.messages if text != REQUIRED]
    return TemplateResponse(request, "admin/fleet/rule_preview.html", shown)


@admin.register(Rule)
class RuleAdmin(RoleAdmin):
    intro = "Rules are standing instructions. They hold with or without a model, and none can loosen Policy."
    when_empty = "Add a rule here, or tell the agent something like “never rent in Norway”, and confirm its draft."
    editor = roles.OPERATE
    page_template = "admin/fleet/rule.html"
    by_pool = True
    list_display = ["what", "state", time_column("starts_at", "from"), time_column("ends_at", "until"), "author"]
    list_filter = ["status", "kind"]

    def routes(self) -> list[URLPattern]:
        return [self.route("preview/", preview, "preview", roles.OPERATE)]

    def page_context(self, request: HttpRequest, row: Rule) -> dict[str, Any]:
        kinds = (Approval.Kind.RULE, Approval.Kind.RULE_ENDING)
        return {"waiting": Approval.objects.waiting().filter(kind__in=kinds, subject_id=row.id)}

    def add_page(self, request: HttpRequest) -> HttpResponse:
        form = RuleForm(pages.posted(request))
        try:
            if form.is_valid():
                pages.report(request, operations.perform(form.operation(), pages.actor_of(request)))
                return redirect("admin:fleet_rule_changelist")
        except FleetError as error:
            form.refuse(error)
        consequence = "It applies from its start. If the fleet is over a cap, the worst-value workers go first."
        return pages.confirmation(request, title="Add a rule", consequence=consequence, form=form, button="Add rule")

    @admin.display(description="rule")
    def what(self, rule: Rule) -> str:
        return f"{rule.id}. {rule}"

    @admin.display(description="status", ordering="status")
    def state(self, rule: Rule) -> str:
        later = rule.status == Rule.Status.ACTIVE and (state := rules.state(rule)) != rules.IN_FORCE and state
        return two_lines(badge(rule.status), "the model asks to end it" if rule.ending_reason else later or "")
