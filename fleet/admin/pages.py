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

from fleet import operations, roles
from fleet.core.values.steps import ActorKind, StepKind
from fleet.core.values.worker import Phase
from fleet.errors import FleetError
from fleet.ledger.actors import Actor
from fleet.links import link, operation_url
from fleet.models import Action
from fleet.models.change import Interface
from fleet.operations import Outcome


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
    questions: Iterable[str] = (),
    form: forms.BaseForm | None = None,
) -> TemplateResponse:
    """Says what will happen, and posts to the same address."""
    shown = {"title": title, "consequence": consequence, "button": button, "danger": danger, "items": items}
    return render(request, "admin/confirm.html", **shown, questions=questions, form=form, back=_origin(request))


def posted(request: HttpRequest) -> Any:
    """A form's data: None until it has been sent."""
    if request.method == "POST":
        return request.POST
    return None


def back(request: HttpRequest) -> HttpResponseRedirect:
    """To the page whose button was pressed."""
    return HttpResponseRedirect(_origin(request))


def back_with_error(request: HttpRequest, text: str) -> HttpResponseRedirect:
    messages.error(request, text)
    return back(request)


def name_of(request: HttpRequest) -> str:
    return request.user.get_username()


def actor_of(request: HttpRequest) -> Actor:
    return Actor(kind=ActorKind.PERSON, name=name_of(request), role=roles.of(request.user), via=Interface.SITE)


@contextmanager
def refusals_shown(request: HttpRequest) -> Iterator[None]:
    try:
        yield
    except FleetError as error:
        messages.error(request, str(error))


def report(request: HttpRequest, outcome: Outcome) -> None:
    text = outcome.text
    level = messages.SUCCESS
    if isinstance(outcome.row, Action):
        action = outcome.row
        if action.status != Action.Status.DONE:
            level = messages.WARNING
        if action.kind == StepKind.LAUNCH and action.instance and action.instance.phase != Phase.GONE:
            text = format_html(
                "{} {}", text, link("Open the instance.", "admin:fleet_instance_change", action.instance_id)
            )
    messages.add_message(request, level, text)
    if outcome.warning:
        messages.warning(request, outcome.warning)


def bulk_action(
    name: str, description: str, targets: Callable[[Any], Iterable[object]], **arguments: object
) -> Callable[..., HttpResponse]:
    """An entry of a list's "With the selected…", which leads to the operation's page."""

    @admin.action(description=description, permissions=["operate"])
    def action(_: object, request: HttpRequest, chosen: Any) -> HttpResponse:
        subjects = list(targets(chosen))
        if not subjects:
            return back_with_error(request, f"None of the selected rows has anything to {description.lower()}.")
        first = operations.DECLARED[name].argument_names()[0]
        return HttpResponseRedirect(operation_url(name, **{first: subjects}, **arguments))

    action.__name__ = description.lower()
    return action


def _origin(request: HttpRequest) -> str:
    url = request.POST.get("back") or request.headers.get("Referer", "")
    elsewhere = not url.endswith(request.get_full_path())
    if elsewhere and url_has_allowed_host_and_scheme(url, request.get_host()):
        return url
    return reverse("admin:index")
