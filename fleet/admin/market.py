"""The pages of offers, machines and hardware classes."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from fleet import clock, roles, store
from fleet.account import offers
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.columns import figure_column, ratio, two_lines, usd_column
from fleet.core import slots
from fleet.core.planner import ranking
from fleet.core.rules.offer_columns import speed_source
from fleet.core.values.market import QUOTE_LIFETIME
from fleet.links import link
from fleet.models import FleetState, HardwareClass, Instance, Machine, Offer, Pool
from fleet.store import machines
from fleet.templatetags.display import badge, when

INSTANCES_SHOWN = 20


RECORD = [
    figure_column("jobs_per_gpu_hour", "jobs/h per GPU", order=ratio("busy_jobs", "busy_gpu_hours")),
    usd_column("usd_per_job", "per job", 4, order=ratio("spent_usd", "jobs")),
    figure_column("mean_boot_minutes", "boot (min)", order=ratio("boot_minutes", "boots")),
    figure_column("launches", "launches"),
    figure_column("failures", "failures"),
    figure_column("evictions", "evictions"),
    figure_column("jobs", "jobs"),
    usd_column("spent_usd", "spent"),
]


class BanFilter(admin.SimpleListFilter):
    title, parameter_name = "show", "only"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("banned", "banned"), ("failed", "with failures")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Machine]) -> QuerySet[Machine]:
        if self.value() == "banned":
            return queryset & machines.banned()
        return queryset.filter(failures__gt=0) if self.value() else queryset


@admin.register(Machine)
class MachineAdmin(RoleAdmin):
    intro = "These figures were measured on each machine. The planner ranks offers by them, and rents no banned one."
    when_empty = "A machine gets a record once a worker has run on it. Try one worker from the dashboard."
    page_template = "admin/fleet/machine.html"
    list_display = ["id_number", "hardware", *RECORD, "standing"]
    list_display_links = None
    list_filter = [BanFilter]
    search_fields = ["id__exact", "hardware_class", "location"]
    search_help_text = "Id, hardware or place"
    ordering = ["-jobs"]
    of_one_pool = True

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Machine | None:
        return _known(int(object_id)) if object_id.isdecimal() and len(object_id) < 19 else None

    def page_context(self, request: HttpRequest, row: Machine) -> dict[str, Any]:
        return {"banned": _is_banned(row), "instances": Instance.objects.filter(machine_id=row.id)[:INSTANCES_SHOWN]}

    @admin.display(description="machine", ordering="id")
    def id_number(self, machine: Machine) -> str:
        return link(machine.id, "admin:fleet_machine_change", machine.id)

    @admin.display(description="hardware", ordering="hardware_class")
    def hardware(self, machine: Machine) -> str:
        return two_lines(machine.hardware_class, machine.location)

    @admin.display(description="ban")
    def standing(self, machine: Machine) -> str:
        if not _is_banned(machine):
            return ""
        until = format_html("until {}", when(machine.banned_until)) if machine.banned_until else "for good"
        return two_lines(badge("banned"), until)


@admin.register(HardwareClass)
class HardwareClassAdmin(RoleAdmin):
    intro = "Machines with the same GPU and RAM form a class. An untried machine is expected to do as its class has."
    when_empty = "Until a worker has been measured, the planner goes by the expected rate in Policy."
    list_display = ["name", *RECORD]
    of_one_pool = True
    list_display_links = None

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        record = store.load().trend.slots
        if not record.measurements:
            return self.list_display

        @admin.display(description="best workers per GPU")
        def best_number(row: HardwareClass) -> str:
            curve = record.curves.get(row.gpu_name)
            if curve is None:
                return "not compared yet"
            if curve.best == 1:
                return two_lines("1 worker", "more seem to add nothing")
            gain = curve.gains[curve.best - 1]
            return two_lines(f"{curve.best} workers, if they fit", f"estimated at {gain:.1f} times the speed of one")

        return ["name", best_number, *RECORD]


def _known(machine_id: int) -> Machine | None:
    """A machine has no row until its first launch has an outcome, but its instance already links to it."""
    if machine := Machine.objects.filter(id=machine_id).first():
        return machine
    if instance := Instance.objects.filter(machine_id=machine_id).first():
        return Machine(id=machine_id, **Machine.description(instance.host))
    return None


def _is_banned(machine: Machine) -> bool:
    return machine.ban is not None and machine.ban.holds(clock.now())


@admin.register(Offer)
class OfferAdmin(RoleAdmin):
    def routes(self) -> list[URLPattern]:
        return [
            self.route("refresh/", refresh, "refresh", roles.OPERATE),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        quoted_at = FleetState.current().quoted_at
        stale = quoted_at is not None and clock.now() - quoted_at > QUOTE_LIFETIME
        snapshot = store.load()
        ranked = [
            (each, speed_source(snapshot, each.quote), slots.for_launch(snapshot, each.quote.host))
            for each in ranking.ranked(snapshot, clock.now())
        ]
        return pages.render(
            request,
            "admin/fleet/offers.html",
            title=Pool.naming("Offers"),
            ranked=ranked,
            quoted_at=quoted_at,
            stale=stale,
        )


@require_POST
def refresh(request: HttpRequest) -> HttpResponseBase:
    with pages.refusals_shown(request):
        offers.refresh(force=True)
        messages.success(request, "The offers are fresh.")
    return pages.back(request)
