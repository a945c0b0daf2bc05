"""What every request passes through: the protections, and the viewer's time zone and way back after a login."""

import re
from collections.abc import Callable
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import get_script_prefix, reverse, set_script_prefix
from django.utils import timezone
from django_htmx.http import HttpResponseClientRedirect

from fleet import pools, roles
from fleet.backtest.traces.table import MOST_BYTES
from fleet.models import Policy, Pool

Handler = Callable[[HttpRequest], HttpResponseBase]

CONTENT_SECURITY_POLICY = "; ".join(
    (
        "default-src 'self'",
        "script-src 'self'",
        "style-src 'self' 'unsafe-inline'",  # charts and meters size their elements inline
        "img-src 'self' data:",
        "object-src 'none'",
        "base-uri 'none'",
        "form-action 'self'",
        "frame-ancestors 'none'",
    )
)


POOL_PAGES = re.compile(rf"/pools/({pools.NAME})(/admin/.*|/conversation/.*)")
UPLOAD_PAGE = "/admin/backtest/"
ZONE_COOKIE = "zone"  # site.js sets it


def content_security_policy(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        response.headers["Content-Security-Policy"] = CONTENT_SECURITY_POLICY
        return response

    return middleware


def refuse_unfit_requests(get_response: Handler) -> Handler:
    """Django's own size limit spares uploads and doesn't say what it is, and PostgreSQL can't look up a NUL."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        length = request.META.get("CONTENT_LENGTH") or ""
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        if request.path_info.endswith(UPLOAD_PAGE):
            limit += MOST_BYTES
        if str(length).isdecimal() and int(length) > limit:
            return _refusal(413, f"The request is larger than the limit of {limit:,} bytes.")
        if "%00" in request.get_full_path():
            return _refusal(400, "The address holds a NUL character.")
        return get_response(request)

    return middleware


def in_pool(get_response: Handler) -> Handler:
    """Each page also stands under /pools/NAME/. Its links and forms stay in that pool, whatever another tab shows."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        asked = POOL_PAGES.fullmatch(request.path_info)
        if not asked:
            return get_response(request)
        root = get_script_prefix()
        request.path_info = asked[2]
        set_script_prefix(f"{root}pools/{asked[1]}/")
        try:
            # Only those who may see the fleet learn which pools there are.
            if not request.user.has_perm(roles.VIEW):
                return get_response(request)
            if asked[1] not in Pool.names():
                return _refusal(404, f"There is no pool {asked[1]} in use. The dashboard is at {root}admin/.")
            with pools.use(asked[1]):
                return get_response(request)
        finally:
            set_script_prefix(root)

    return middleware


def learn_worker_secrets(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        Policy.learn_secrets()
        return get_response(request)

    return middleware


def _refusal(status: int, text: str) -> HttpResponse:
    return HttpResponse(text, status=status, content_type="text/plain")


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
