from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseBase

from fleet.models import Policy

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
        if str(length).isdecimal() and int(length) > limit:
            return _refusal(413, f"The request is larger than the limit of {limit:,} bytes.")
        if "%00" in request.get_full_path():
            return _refusal(400, "The address holds a NUL character.")
        return get_response(request)

    return middleware


def learn_worker_secrets(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        Policy.learn_secrets()
        return get_response(request)

    return middleware


def _refusal(status: int, text: str) -> HttpResponse:
    return HttpResponse(text, status=status, content_type="text/plain")
