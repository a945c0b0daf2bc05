import json
from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponseBase, JsonResponse
from django.shortcuts import get_object_or_404
from django.template.loader import render_to_string
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.text import Truncator

from agent.llm import usage
from agent.models import Run
from agent.web import feed
from conversation import requests
from conversation.models import Request, Thread
from conversation.wire import REASONING_FIELDS, ChatMessage
from fleet import roles
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.columns import number, two_lines
from fleet.models import Action
from fleet.templatetags.display import DASH, duration, figure, when


class QuietFilter(admin.SimpleListFilter):
    title = "quiet runs"
    parameter_name = "quiet"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("hidden", "hidden")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value():
            return queryset.filter(*(~Q(ending=ending) for ending in Run.SILENT))
        return queryset


@admin.register(Run)
class RunAdmin(RoleAdmin):
    intro = "A run is one turn of the agent. Each shows the plan, whether a model was asked, and how the run ended."
    when_empty = "The agent hasn't run yet. Press Run now on the dashboard."
    page_template = "admin/agent/run.html"
    list_display = ["title", "result", "why", "tokens", "took"]
    list_filter = [QuietFilter, "ending", "trigger"]
    sortable_by = []

    def routes(self) -> list[URLPattern]:
        return [
            self.route("<int:pk>/requests/", show_request, "requests", roles.VIEW),
            self.route("<int:pk>/requests/<int:position>/", show_request, "requests", roles.VIEW),
            self.route("<int:pk>/requests/<int:position>.json", download_request, "request_json", roles.VIEW),
        ]

    def page_context(self, request: HttpRequest, row: Run) -> dict[str, Any]:
        return {
            "took": self.took(row),
            "model_usd": usage.usd(row.prompt_tokens, row.completion_tokens),
            "actions": Action.objects.filter(run_id=row.pk).select_related("instance").order_by("id"),
            "entries": feed.of_run(row),
            "diagnoses": Thread.objects.filter(run_id=row.pk),
            "has_requests": Request.objects.filter(run_id=row.pk).exists(),
        }

    @admin.display(description="run")
    def title(self, run: Run) -> str:
        return two_lines(run, when(run.started_at))

    @admin.display(description="ending")
    def result(self, run: Run) -> str:
        return two_lines(render_to_string("admin/agent/ending.html", {"run": run}), f"by {run.get_trigger_display()}")

    @admin.display(description="plan")
    def why(self, run: Run) -> str:
        return format_html('<div class="prose">{}</div>', two_lines(run.plan_reason, Truncator(run.error).chars(200)))

    @admin.display(description="tokens")
    def tokens(self, run: Run) -> str:
        return number(figure(run.prompt_tokens + run.completion_tokens or None))

    @admin.display(description="took")
    def took(self, run: Run) -> str:
        return number(duration(run.ended_at - run.started_at) if run.ended_at else DASH)


def show_request(request: HttpRequest, pk: int, position: int | None = None) -> HttpResponseBase:
    """The last request by default, which holds the whole run."""
    run = get_object_or_404(Run, pk=pk)
    count = Request.objects.filter(run_id=pk).count()
    if position is None:
        position = count
    context: dict[str, Any] = {"run": run, "position": position, "positions": range(1, count + 1)}
    if count:
        sent = _request(pk, position)
        body = requests.rebuilt(sent)
        tools = [(tool["function"]["name"], json.dumps(tool["function"], indent=2)) for tool in body.get("tools", ())]
        chat = [(message["role"], "\n\n".join(_parts(message))) for message in body["messages"]]
        context |= {"sent": sent, "tools": tools, "chat": chat}
    return pages.render(request, "admin/agent/request.html", title="What the model saw", **context)


def download_request(request: HttpRequest, pk: int, position: int) -> HttpResponseBase:
    headers = {"Content-Disposition": f'attachment; filename="run-{pk}-request-{position}.json"'}
    return JsonResponse(requests.rebuilt(_request(pk, position)), json_dumps_params={"indent": 2}, headers=headers)


def _request(run_id: int, position: int) -> Request:
    ids = list(Request.objects.filter(run_id=run_id).order_by("id").values_list("id", flat=True))
    if not 1 <= position <= len(ids):
        raise Http404
    return Request.objects.select_related("preamble", "thread").get(pk=ids[position - 1])


def _parts(message: ChatMessage) -> Iterator[str]:
    yield from (f"({field}) {message[field]}" for field in REASONING_FIELDS if message.get(field))
    if message["content"]:
        yield message["content"]
    for call in message.get("tool_calls", ()):
        yield f"{call['function']['name']}({call['function']['arguments']})"
