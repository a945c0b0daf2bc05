"""Middleware for the person at the browser."""

from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponseBase
from django.urls import reverse
from django.utils import timezone
from django_htmx.http import HttpResponseClientRedirect

from fleetwarden.middleware.protections import Handler

ZONE_COOKIE = "zone"  # site.js sets it


def time_zone(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        with timezone.override(_zone(request)):
            return get_response(request)

    return middleware


def return_after_login(get_response: Handler) -> Handler:
    """An expired login leads to the login page, and from there back to the page, not to a fragment or a button."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        from_htmx = "HX-Request" in request.headers
        to_login = response.status_code == 302 and response["Location"].startswith(reverse("admin:login") + "?")
        if not to_login or not (from_htmx or request.method == "POST"):
            return response
        login = redirect_to_login(_page_of(request))
        if from_htmx:
            return HttpResponseClientRedirect(login.url)
        return login

    return middleware


def _zone(request: HttpRequest) -> ZoneInfo | None:
    try:
        return ZoneInfo(unquote(request.COOKIES.get(ZONE_COOKIE, "UTC")))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def _page_of(request: HttpRequest) -> str:
    try:
        page = urlsplit(request.headers.get("HX-Current-URL") or request.headers.get("Referer", ""))
    except ValueError:
        return reverse("admin:index")
    return page._replace(scheme="", netloc="").geturl() or reverse("admin:index")
