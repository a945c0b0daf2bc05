"""What holds for every form of the admin: it is carried out once, and never fails or changes in silence."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.crypto import salted_hmac

from fleet import roles

View = Callable[..., HttpResponse]

LAST_FORM = "last_form"
TOKEN = "csrfmiddlewaretoken"


def guarded(view: View) -> View:
    @wraps(view)
    def guard(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.method == "POST" and not request.user.has_perm(roles.VIEW):
            messages.error(request, "Your login had ended, so nothing was done. Log in, and then try again.")
        elif _is_a_filled_form(request):
            return _once(request, lambda: view(request, *args, **kwargs))
        return view(request, *args, **kwargs)

    return guard


def _is_a_filled_form(request: HttpRequest) -> bool:
    """A bare button is safe to repeat, and Pause must not depend on a write to the session."""
    return request.method == "POST" and TOKEN in request.POST and bool(request.POST.keys() - {TOKEN, "back"})


def _once(request: HttpRequest, carry_out: Callable[[], HttpResponse]) -> HttpResponse:
    """The CSRF token is masked anew on each page, so only a form that is sent again repeats in full."""
    digest = salted_hmac(LAST_FORM, f"{request.get_full_path()} {request.POST.urlencode()}").hexdigest()
    last_digest, last_url = request.session.get(LAST_FORM, ("", ""))
    if digest == last_digest:
        messages.warning(request, "That form had already arrived, so it wasn't carried out a second time.")
        return HttpResponseRedirect(last_url)
    response = carry_out()
    if isinstance(response, HttpResponseRedirect):
        request.session[LAST_FORM] = (digest, response.url)
    return response
