"""Who is locked out after too many wrong passwords, and lifting that. django-axes does the counting."""

from typing import Any

from axes.models import AccessAttempt
from django.conf import settings
from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Max, QuerySet, Sum
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.urls import URLPattern
from django.utils import timezone

from fleet import roles
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.ledger import changes
from fleet.ledger.actors import Actor
from fleet.links import link
from fleet.templatetags.display import when
from fleetwarden.access.users import subject_of

LIST = "admin:axes_accessattempt_changelist"


def in_force() -> QuerySet[Any]:
    """One row for each name and address. django-axes keeps one for each browser, and adds them up."""
    recent = AccessAttempt.objects.filter(attempt_time__gte=timezone.now() - settings.AXES_COOLOFF_TIME)  # its clock
    totals = recent.values("username", "ip_address").annotate(failures=Sum("failures_since_start"), newest=Max("id"))
    locked: QuerySet[Any] = recent.filter(
        id__in=totals.filter(failures__gte=settings.AXES_FAILURE_LIMIT).values("newest")
    )
    return locked


@transaction.atomic
def lift(lockout: AccessAttempt, actor: Actor) -> None:
    AccessAttempt.objects.filter(username=lockout.username, ip_address=lockout.ip_address).delete()
    record_lifted(lockout, actor)


def record_lifted(lockout: AccessAttempt, actor: Actor) -> None:
    user = User.objects.filter(username=lockout.username).first()
    text = f"Lifted the lockout of {_name(lockout)} at {lockout.ip_address}."
    changes.record(actor, "lift_lockout", subject_of(user) if user else "lockouts", text)


def _name(lockout: AccessAttempt) -> str:
    """People type their password into the box for the name, so only a real user's name is repeated."""
    if User.objects.filter(username=lockout.username).exists():
        return str(lockout.username)
    return "a name that no user has"


class LockoutAdmin(RoleAdmin):
    intro = "Five wrong passwords lock a name out from that address for 15 minutes. Further tries don't prolong it."
    when_empty = "Nobody is locked out."
    list_display = ["who", "address", "ends", "way_out"]
    list_display_links = None

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(roles.ADMINISTER)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return in_force()

    def get_urls(self) -> list[URLPattern]:
        """Without a row's own page, which would show all that was typed."""
        listing = [url for url in super().get_urls() if url.name == LIST.removeprefix("admin:")]
        return [self.route("<int:pk>/lift/", lift_page, "lift", roles.ADMINISTER), *listing]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        return super().changelist_view(request, {"title": "Lockouts"})

    @admin.display(description="user")
    def who(self, lockout: AccessAttempt) -> str:
        return _name(lockout)

    @admin.display(description="address")
    def address(self, lockout: AccessAttempt) -> str:
        return str(lockout.ip_address)

    @admin.display(description="ends")
    def ends(self, lockout: AccessAttempt) -> str:
        return when(lockout.attempt_time + settings.AXES_COOLOFF_TIME)

    @admin.display(description="")
    def way_out(self, lockout: AccessAttempt) -> str:
        return link("Lift", "admin:axes_accessattempt_lift", lockout.id)


def lift_page(request: HttpRequest, pk: int) -> HttpResponseBase:
    lockout = in_force().filter(pk=pk).first()
    if lockout is None:
        messages.info(request, "That lockout is over already.")
        return redirect(LIST)
    if request.method != "POST":
        title = f"Lift the lockout of {_name(lockout)}"
        consequence = f"Whoever is at {lockout.ip_address} can try five more passwords at once."
        return pages.confirmation(request, title=title, consequence=consequence, button="Lift")
    lift(lockout, pages.actor_of(request))
    messages.success(request, "The lockout is lifted.")
    return redirect(LIST)
