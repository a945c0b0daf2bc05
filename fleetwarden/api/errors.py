"""Every refusal is a JSON object whose `error` is a sentence that names the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError

from fleet.controls.validation import InvalidValues
from fleet.errors import FleetError, Forbidden, NotFound, Refused, Unconfirmed
from fleet.text.redaction import redact
from fleetwarden.middleware import Handler

Row = TypeVar("Row", bound=Model)

ROOT = "api/v1/"
MAX_ERROR_CHARS = 1000
NO_TOKEN = "Send a token that hasn't been revoked, as `Authorization: Bearer TOKEN`."
STATUSES: dict[type, int] = {NotFound: 404, Forbidden: 403, InvalidValues: 422}
PLAIN_REASONS = {404: f"There is no such address. /{ROOT}docs lists them.", 500: "The server failed. Its log says why."}


def refusal(status: int, text: str) -> JsonResponse:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JsonResponse({"error": redact(text)[:MAX_ERROR_CHARS]}, status=status, headers=headers)


def found(rows: QuerySet[Row], row_id: int) -> Row:
    row = rows.filter(pk=row_id).first()
    if row:
        return row
    raise HttpError(404, f"There is no {rows.model._meta.verbose_name} {row_id}.")


@contextmanager
def checking_input() -> Iterator[None]:
    """In here a FleetError is the request's fault. Elsewhere it means that the state of things forbids the request."""
    try:
        yield
    except (NotFound, Forbidden, Unconfirmed, Refused):
        raise
    except FleetError as error:
        raise HttpError(422, str(error)) from error


def install(api: NinjaAPI) -> None:
    @api.exception_handler(FleetError)
    def conflict(request: HttpRequest, error: FleetError) -> HttpResponse:
        if isinstance(error, Unconfirmed):
            return refusal(409, f"{error} To say yes, repeat the request with ?confirm=true.")
        return refusal(STATUSES.get(type(error), 409), str(error))

    @api.exception_handler(HttpError)
    def refused(request: HttpRequest, error: HttpError) -> HttpResponse:
        reasons = {400: "The body isn't JSON.", 401: NO_TOKEN}
        return refusal(error.status_code, reasons.get(error.status_code, error.message))

    @api.exception_handler(ValidationError)
    def invalid(request: HttpRequest, error: ValidationError) -> HttpResponse:
        return refusal(422, " ".join(map(_sentence, error.errors[:10])))


def as_json(get_response: Handler) -> Handler:
    """Middleware for the refusals that come before or around the API's own views, such as 404, 405 and 413."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        failed = request.path_info.startswith(f"/{ROOT}") and response.status_code >= 400
        if failed and isinstance(response, HttpResponse) and "json" not in (kind := response["Content-Type"]):
            reason = PLAIN_REASONS.get(response.status_code, f"{response.reason_phrase}.")
            response.content = refusal(response.status_code, response.text if kind == "text/plain" else reason).content
            response["Content-Type"], response["Content-Length"] = "application/json", len(response.content)
        return response

    return middleware


def _sentence(problem: dict[str, Any]) -> str:
    # The location begins with the request's part and, for a body, the name of the view's argument.
    part, *names = problem["loc"]
    names = names[1:] if part == "body" else names[-1:]
    if not names:
        return "The body must be a JSON object."
    return f"{'.'.join(map(str, names))}: {problem['msg'].removeprefix('Value error, ')}."
