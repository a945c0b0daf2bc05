from django.http import HttpRequest, HttpResponseBase

from fleet.models import Policy
from fleetwarden.middleware import Handler


def learn_worker_secrets(get_response: Handler) -> Handler:
    """Middleware. What is posted may quote a secret that another process has put into Policy since we last read it."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        if request.method in ("POST", "PATCH"):
            Policy.current()
        return get_response(request)

    return middleware
