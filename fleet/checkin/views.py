import json
from dataclasses import asdict

from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST
from pydantic import ValidationError

from fleet.checkin import reports
from fleet.text import untrusted

MAX_BODY_BYTES = 65_536


@csrf_exempt
@require_POST
def check_in(request: HttpRequest) -> JsonResponse:
    try:
        label = reports.authenticate(request.headers.get("Authorization", "").removeprefix("Bearer ").strip())
        body = request.read(MAX_BODY_BYTES + 1)
        if len(body) > MAX_BODY_BYTES:
            return _refusal(413, f"A check-in holds {MAX_BODY_BYTES:,} bytes at most.")
        fields = _json_object(body)
        if fields is None:
            return _refusal(400, 'The body must be a JSON object, such as {"phase": "working"}.')
        return JsonResponse(asdict(reports.record(label, reports.Report.model_validate(fields))))
    except ValidationError as error:
        return _refusal(400, untrusted.first_problem(error))
    except reports.UnknownWorker as error:
        return _refusal(401, str(error), {"WWW-Authenticate": "Bearer"})
    except reports.TooSoon as error:
        return _refusal(429, str(error), {"Retry-After": str(error.seconds)})


def _json_object(body: bytes) -> object:
    """Lenient about what shell scripts put into strings: raw control characters, and bytes that aren't UTF-8."""
    try:
        fields = json.loads(body.decode("utf-8-sig", errors="replace") or "{}", strict=False)
    except (ValueError, RecursionError):
        return None
    if isinstance(fields, dict):
        return fields
    return None


def _refusal(status: int, reason: str, headers: dict[str, str] | None = None) -> JsonResponse:
    return JsonResponse({"error": reason}, status=status, headers=headers)
