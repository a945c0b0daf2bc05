from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern

from fleet import roles
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.columns import time_column, two_lines
from fleet.admin.forms import Form
from fleet.errors import FleetError
from fleet.links import absolute, link
from fleet.templatetags.display import badge, when
from fleetwarden.access import tokens
from fleetwarden.models import ApiToken


class TokenForm(Form, forms.ModelForm):  # type: ignore[type-arg]
    class Meta:
        model = ApiToken
        fields = ["name", "role", "for_assistant"]


class TokenAdmin(RoleAdmin):
    intro = (
        "Programs use the JSON API and /metrics with a token, under the same roles as people. "
        "A token is revoked when the person who made it loses that role."
    )
    when_empty = "No program has a token yet. Give each its own, with the lowest role that it needs."
    editor = roles.ADMINISTER
    list_display = [
        "name",
        "role",
        "works_at",
        time_column("created_at", "made"),
        "created_by",
        time_column("last_used_at", "last used"),
        "state",
    ]
    list_display_links = None

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(roles.ADMINISTER)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def routes(self) -> list[URLPattern]:
        return [self.route("<int:pk>/revoke/", revoke, "revoke", roles.ADMINISTER)]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return [field.name for field in ApiToken._meta.fields if field.name not in ("id", "digest", "maker")]

    def add_page(self, request: HttpRequest) -> HttpResponse:
        form = TokenForm(pages.posted(request), initial={"role": "viewer"})
        try:
            if form.is_valid():
                # Shown in this very answer: a redirect would have to keep the secret in a cookie or the session.
                secret = tokens.create(**form.cleaned_data, by=pages.actor_of(request))
                return _new_token(request, secret, for_assistant=form.cleaned_data["for_assistant"])
        except FleetError as error:
            form.add_error("name", str(error))
        consequence = (
            "A viewer reads. An operator also gives feedback, approves and acts. An admin also changes Policy."
        )
        return pages.confirmation(request, title="Add an API token", consequence=consequence, form=form, button="Add")

    @admin.display(description="works at")
    def works_at(self, token: ApiToken) -> str:
        return "/mcp only" if token.for_assistant else "API and /metrics"

    @admin.display(description="state")
    def state(self, token: ApiToken) -> str:
        if token.revoked_at:
            return two_lines(badge("revoked"), when(token.revoked_at))
        return two_lines(badge("valid", "good"), link("Revoke", "admin:fleetwarden_apitoken_revoke", token.id))


def _new_token(request: HttpRequest, secret: str, *, for_assistant: bool) -> HttpResponse:
    site = request.build_absolute_uri("/")
    shown = {"title": "The new API token", "reference": absolute("api:openapi-view", site)}
    if for_assistant:
        shown = {"title": "The assistant's new token", "mcp": absolute("mcp", site)}
    return pages.render(request, "admin/new_token.html", secret=secret, **shown)


def revoke(request: HttpRequest, pk: int) -> HttpResponseBase:
    token = get_object_or_404(ApiToken, pk=pk)
    if request.method != "POST":
        consequence = "Whatever uses this token is refused from now on. This can't be undone."
        title = f"Revoke {token}"
        return pages.confirmation(request, title=title, consequence=consequence, button="Revoke", danger=True)
    tokens.revoke(token, pages.actor_of(request))
    messages.success(request, f"The token {token} is revoked.")
    return redirect("admin:fleetwarden_apitoken_changelist")
