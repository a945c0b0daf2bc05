from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern
from django.views.decorators.http import require_POST

from fleet import clock, roles
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.columns import time_column, two_lines
from fleet.controls import rules
from fleet.errors import FleetError
from fleet.models import Rule
from fleet.templatetags.display import badge
from fleet.text import countries

TERMS = {
    "Avoid": {
        "avoid country": "Rent nothing in this country (like Norway, or NO)",
        "avoid gpu_name": "Rent nothing with this GPU (like RTX 3090)",
        "avoid machine_id": "Rent nothing on this machine (its id)",
        "avoid host_id": "Rent nothing from this host (its id)",
    },
    "Cap": {
        "cap usd_per_hour": "Stay within this many dollars an hour",
        "cap instances": "Stay within this many instances",
    },
    "Floor": {
        "floor jobs_per_hour": "Keep this many jobs an hour ready",
        "floor instances": "Keep this many instances ready",
    },
}


def _time_field(label: str, help_text: str) -> forms.DateTimeField:
    widget = forms.DateTimeInput(attrs={"type": "datetime-local"})
    return forms.DateTimeField(label=label, help_text=help_text, widget=widget, required=False, validators=[_near])


def _near(at: datetime) -> None:
    """A slip in the year would make a time that can't be converted between zones."""
    if abs(at.year - clock.now().year) > 100:
        raise ValidationError(f"The year {at.year} is too far away.")


class RuleForm(forms.Form):
    """One choice and one value, where the model has a column for each subject."""

    terms = forms.ChoiceField(label="Rule", choices=[(kind, list(terms.items())) for kind, terms in TERMS.items()])
    value = forms.CharField(max_length=60)
    starts_at = _time_field("From", "In your time zone. Empty means now. A floor is ready by this time.")
    ends_at = _time_field("Until", "Empty means until somebody ends it.")
    reason = forms.CharField(required=False, max_length=1000, label="Reason (optional)")

    def clean_value(self) -> Any:
        if not (terms := self.cleaned_data.get("terms")):
            return None
        column: Any = Rule._meta.get_field(terms.split()[1])
        value = self.cleaned_data["value"].removeprefix("$")
        return column.clean(countries.coded(value) if column.name == "country" else value, None)

    def rule(self) -> Rule:
        given = dict(self.cleaned_data)
        kind, subject = given.pop("terms").split()
        given[subject] = given.pop("value")
        return Rule(kind=kind, **given)


@admin.register(Rule)
class RuleAdmin(RoleAdmin):
    intro = "Standing instructions that planner and guard enforce, with or without a model. None can loosen Policy."
    when_empty = "Add a rule here, or tell the agent something like “never rent in Norway”, and confirm its draft."
    editor = roles.OPERATE
    page_template = "admin/fleet/rule.html"
    list_display = ["what", "state", time_column("starts_at", "from"), time_column("ends_at", "until"), "author"]
    list_filter = ["status", "kind"]

    def routes(self) -> list[URLPattern]:
        return [
            self.route("<int:pk>/confirm/", confirm, "confirm", roles.OPERATE),
            self.route("<int:pk>/reject/", reject, "reject", roles.OPERATE),
            self.route("<int:pk>/end/", end, "end", roles.OPERATE),
        ]

    def add_page(self, request: HttpRequest) -> HttpResponse:
        form = RuleForm(pages.posted(request))
        try:
            if form.is_valid():
                rule = rules.add(form.rule(), pages.actor_of(request))
                messages.success(request, f"Rule {rule.id} is in force: {rule}.")
                return redirect("admin:fleet_rule_changelist")
        except FleetError as error:
            form.add_error(None, ValidationError(str(error)))
        consequence = "It binds from its start. A cap below the present fleet releases the worst value first."
        return pages.confirmation(request, title="Add a rule", consequence=consequence, form=form, button="Add rule")

    @admin.display(description="rule")
    def what(self, rule: Rule) -> str:
        return f"{rule.id}. {rule}"

    @admin.display(description="status", ordering="status")
    def state(self, rule: Rule) -> str:
        return two_lines(badge(rule.status), "the model asks to end it" if rule.ending_reason else "")


@require_POST
def confirm(request: HttpRequest, pk: int) -> HttpResponseBase:
    with pages.refusals_shown(request):
        _report(request, rules.confirm(pk, pages.name_of(request), ending=request.POST.get("ending") == "1"))
    return pages.back(request)


@require_POST
def reject(request: HttpRequest, pk: int) -> HttpResponseBase:
    with pages.refusals_shown(request):
        _report(request, rules.reject(pk, pages.name_of(request), ending=request.POST.get("ending") == "1"))
    return pages.back(request)


def end(request: HttpRequest, pk: int) -> HttpResponseBase:
    rule = get_object_or_404(Rule, pk=pk)
    if request.method != "POST":
        consequence = "Planner and guard stop enforcing it at once. It stays in the list."
        return pages.confirmation(
            request, title=f"End rule {pk}", consequence=consequence, items=[rule], button="End the rule", danger=True
        )
    with pages.refusals_shown(request):
        _report(request, rules.end(pk, pages.actor_of(request)))
    return pages.back(request)


def _report(request: HttpRequest, rule: Rule) -> None:
    messages.success(request, f"Rule {rule.id} is {rule.status}: {rule}.")
