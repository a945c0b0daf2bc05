"""What the admin's own views share: the role check, rendering, confirming, reporting and going back."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth.decorators import permission_required
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.utils.http import url_has_allowed_host_and_scheme

from fleet.admin.forms import Form
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Phase
from fleet.errors import FleetError
from fleet.ledger.actions import MAX_REASON_CHARS
from fleet.ledger.actors import Actor, person
from fleet.links import link
from fleet.models import Action

LEVELS: dict[str, int] = {
    Action.Status.DONE: messages.SUCCESS,
    Action.Status.REJECTED: messages.SUCCESS,
    Action.Status.REFUSED: messages.ERROR,
    Action.Status.FAILED: messages.ERROR,
    Action.Status.EXPIRED: messages.ERROR,
}


class ReasonForm(Form):
    reason = forms.CharField(required=False, max_length=MAX_REASON_CHARS, label="Reason (optional)")


def route(pattern: str, view: Callable[..., HttpResponseBase], name: str, role: str) -> URLPattern:
    """Sends nobody to the login page, and refuses a user without the role."""
    guarded: Callable[..., HttpResponse] = permission_required(role, raise_exception=True)(view)  # type: ignore[assignment]
    return path(pattern, admin.site.admin_view(guarded), name=name)


def render(request: HttpRequest, template: str, **context: Any) -> TemplateResponse:
    """A whole page, with the menu."""
    return TemplateResponse(request, template, admin.site.each_context(request) | context)


def confirmation(
    request: HttpRequest,
    *,
    title: str,
    consequence: str,
    button: str,
    danger: bool = False,
    items: Iterable[object] = (),
    form: forms.BaseForm | None = None,
) -> TemplateResponse:
    """Says what will happen, and posts to the same address."""
    shown = {"title": title, "consequence": consequence, "button": button, "danger": danger, "items": items}
    return render(request, "admin/confirm.html", **shown, form=form, back=_origin(request))


def posted(request: HttpRequest) -> Any:
    """A form's data: None until it has been sent."""
    return request.POST if request.method == "POST" else None


def back(request: HttpRequest) -> HttpResponseRedirect:
    """To the page whose button was pressed."""
    return HttpResponseRedirect(_origin(request))


def name_of(request: HttpRequest) -> str:
    return request.user.get_username()


def actor_of(request: HttpRequest) -> Actor:
    return person(name_of(request))


@contextmanager
def refusals_shown(request: HttpRequest) -> Iterator[None]:
    try:
        yield
    except FleetError as error:
        messages.error(request, str(error))


def report(request: HttpRequest, action: Action) -> None:
    text = action.summary
    if action.kind == StepKind.LAUNCH and action.instance and action.instance.phase != Phase.GONE:
        text = format_html("{} {}", text, link("Open the instance.", "admin:fleet_instance_change", action.instance_id))
    elif action.status == Action.Status.EXPIRED:
        text = f"{text} Nothing was done."
    messages.add_message(request, LEVELS.get(action.status, messages.WARNING), text)


def _origin(request: HttpRequest) -> str:
    url = request.POST.get("back") or request.headers.get("Referer", "")
    elsewhere = not url.endswith(request.get_full_path())
    return url if elsewhere and url_has_allowed_host_and_scheme(url, request.get_host()) else reverse("admin:index")
