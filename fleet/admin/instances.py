from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import SEARCH_VAR
from django.db.models import F, Q, QuerySet
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import get_object_or_404, render
from django.template.defaultfilters import pluralize
from django.urls import URLPattern
from django.utils.html import format_html

from fleet import clock, pools, roles, store
from fleet.account import connections
from fleet.admin import base, pages
from fleet.admin.base import ID, RoleAdmin
from fleet.admin.columns import figure_column, number, ratio, two_lines, usd_column
from fleet.core.values import timeouts
from fleet.core.values.worker import Phase
from fleet.core.watch import findings
from fleet.errors import FleetError
from fleet.links import url_of
from fleet.models import FleetState, Instance
from fleet.models.columns import rental_kind
from fleet.models.instance import InstanceQuerySet
from fleet.operations.instances import STEPS
from fleet.reports import freshness
from fleet.store import costs, history
from fleet.templatetags.display import ago, badge, duration, usd
from fleet.text.redaction import redact

LOG_LINES_SHOWN = 200
ACTIONS_SHOWN = 20


class PhaseFilter(admin.SimpleListFilter):
    """The list starts with the live instances, but a search looks at past ones too."""

    title = parameter_name = "phase"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, name) for name in ("live", "all", *(phase.value for phase in Phase))]

    def value(self) -> str:
        return super().value() or ("all" if self.request.GET.get(SEARCH_VAR) else "live")

    def choices(self, changelist: Any) -> Iterator[Any]:
        return iter(list(super().choices(changelist))[1:])  # without the stock "All", which stands for no value

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value() == "live":
            return queryset.live()
        if self.value() == "all":
            return queryset
        return queryset.filter(phase=self.value())


class RentalFilter(admin.SimpleListFilter):
    title = parameter_name = "rental"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(rental_kind(is_bid), rental_kind(is_bid)) for is_bid in (False, True)]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value():
            return queryset.filter(on_demand_per_hour__isnull=self.value() != "bid")
        return queryset


def _labels(chosen: InstanceQuerySet) -> list[object]:
    return [row.instance_id or row.label for row in chosen.live()]


def _machines(chosen: InstanceQuerySet) -> list[object]:
    return list(chosen.exclude(machine_id=0).values_list("machine_id", flat=True))


@admin.register(Instance)
class InstanceAdmin(RoleAdmin):
    intro = "This is everything on the vast.ai account. Instances rented elsewhere are left alone until you adopt them."
    page_template = "admin/fleet/instance.html"
    by_pool = True
    list_display = [
        "title",
        "state",
        "hardware",
        "per_hour",
        figure_column("jobs_per_hour", "jobs/h", order=ratio("busy_jobs", "busy_hours")),
        figure_column("jobs", "jobs"),
        usd_column("usd_per_job", "per job", 4, order=ratio("spent_usd", "jobs")),
        usd_column("spent_usd", "spent"),
        "worker",
    ]
    list_filter = [PhaseFilter, RentalFilter, "owner", "fault", "purpose"]
    search_fields = ["instance_id__exact", "machine_id__exact", "name", "label", "vast_label", "gpu_name", "location"]
    search_help_text = "Id, machine, worker, GPU or place"
    actions = [
        *(
            pages.bulk_action(name, name.capitalize(), _labels)
            for name in ("release", "resume", "restart", "stop", "start", "adopt")
        ),
        pages.bulk_action("ban", "Ban", _machines),
    ]

    @property
    def when_empty(self) -> str:  # type: ignore[override]
        listing = freshness.of(FleetState.current()).listing
        if listing.read_at is None:
            return "The instances are unknown until vast.ai has listed them."
        if listing.stale:
            state = "No instance was running at the last listing"
        else:
            state = "No instance is running"
        return format_html(
            '{}. Try one worker from the dashboard, or <a href="?phase=all">see the past ones</a>.', state
        )

    def get_queryset(self, request: HttpRequest) -> QuerySet[Instance]:
        return freshness.marked(super().get_queryset(request))

    def routes(self) -> list[URLPattern]:
        return [
            self.route("<int:pk>/vast-logs/", vast_logs, "vast_logs", roles.OPERATE),
        ]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Instance], search_term: str
    ) -> tuple[QuerySet[Instance], bool]:
        if _is_an_instances_id(number := search_term.strip()):
            return queryset.filter(Q(instance_id=int(number)) | Q(machine_id=int(number))), False
        return super().get_search_results(request, queryset, search_term)

    def searched_first(self, term: str) -> Q | None:
        if _is_an_instances_id(term):
            return None
        on_machine = [Instance.objects.filter(machine_id=int(term))] if ID.fullmatch(term) else []
        return base.latest(Instance, Instance.objects.live(), *on_machine)

    def page_context(self, request: HttpRequest, row: Instance) -> dict[str, Any]:
        managed = row.owner != Instance.Owner.FOREIGN
        return {
            "steps": [
                {"name": step.name, "button": step.button, "danger": step.danger}
                for step in STEPS
                if managed and step.is_offered_for(row)
            ],
            "per_hour": costs.hourly_usd(row),
            "stopped": costs.is_stopped(row),
            "diagnose_url": url_of("admin:agent_instance_diagnose", row.pk) if managed else "",
            "stays": history.stays(row),
            "actions": row.actions.all()[:ACTIONS_SHOWN],
            "pushed_log": _pushed_log(row),
            **(_judgement(row) if managed and row.phase != Phase.GONE else {}),
        }

    @admin.display(description="instance", ordering="instance_id")
    def title(self, instance: Instance) -> str:
        return str(instance.instance_id or instance.label)

    @admin.display(description="state", ordering="phase")
    def state(self, instance: Any) -> str:
        badges = format_html("{} {}", badge(instance.phase), badge(instance.fault, "bad") if instance.fault else "")
        gone = instance.phase == Phase.GONE
        since = instance.phase_since
        if instance.stale:
            badges = format_html("{} {}", badges, badge("stale", "bad"))
        return two_lines(badges, ago(since) if gone else f"for {duration(clock.now() - since)}")

    @admin.display(description="hardware", ordering="gpu_name")
    def hardware(self, instance: Instance) -> str:
        gpus = f"{instance.num_gpus} \N{MULTIPLICATION SIGN} {instance.gpu_name}"
        if instance.workers_per_gpu > 1:
            gpus += f", {instance.workers_per_gpu} workers per GPU"
        return two_lines(gpus, instance.location)

    @admin.display(description="$/h", ordering=F("gpu_per_hour") + F("disk_per_hour"))
    def per_hour(self, instance: Instance) -> str:
        price = number(usd(costs.hourly_usd(instance), 3))
        evictions = instance.evictions
        if evictions:
            evicted = f", {evictions}\xa0eviction{pluralize(evictions)}"
        else:
            evicted = ""
        if instance.is_bid:
            return format_html('{}<small class="number">bid{}</small>', price, evicted)
        return price

    @admin.display(description="worker", ordering="name")
    def worker(self, instance: Instance) -> str:
        if instance.owner == Instance.Owner.OURS:
            owner = ""
        else:
            owner = instance.get_owner_display()
        return two_lines(instance.name or instance.vast_label, owner)


def vast_logs(request: HttpRequest, pk: int) -> HttpResponseBase:
    instance = get_object_or_404(Instance.objects.live().exclude(instance_id=None), pk=pk)
    assert instance.instance_id is not None
    try:
        shown = {"log": connections.vast().logs(instance.instance_id, LOG_LINES_SHOWN)}
    except FleetError as error:
        shown = {"error": str(error)}
    return render(request, "admin/fleet/vast_logs.html", shown)


def _is_an_instances_id(term: str) -> bool:
    """Any other number is also looked for in the text: 4090 is a GPU."""
    return bool(ID.fullmatch(term)) and Instance.objects.filter(instance_id=int(term)).exists()


def _pushed_log(instance: Instance) -> str:
    newest = instance.log_lines.order_by("-id").values_list("text", flat=True)[:LOG_LINES_SHOWN]
    return redact("\n".join(reversed(newest)))


def _judgement(instance: Instance) -> dict[str, Any]:
    with pools.use(instance.pool):
        snapshot = store.load()
    worker = instance.worker
    return {
        "findings": findings.findings(snapshot, worker, clock.now()),
        "deadline": timeouts.deadline(worker, snapshot.policy),
        "timer_at": worker.tally.timer_at,
        "no_timer": findings.timer(snapshot, worker, clock.now()),
        "traffic_per_hour": worker.tally.traffic_per_hour,
        "outdated": worker.version != snapshot.policy.worker_version,
    }
