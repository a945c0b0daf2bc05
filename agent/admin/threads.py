"""Threads and messages as tables. People read them on the conversation page."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, reverse
from django.utils.html import format_html
from django.utils.text import Truncator
from django.views.decorators.http import require_POST

from agent import diagnosis
from conversation import search
from conversation.models import Message, Thread
from fleet import roles
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.columns import time_column, two_lines
from fleet.links import link
from fleet.models import Instance
from fleet.templatetags.display import badge

MOST_FOUND = 500


class SortFilter(admin.SimpleListFilter):
    title = parameter_name = "kind"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("main", "conversations"), ("child", "diagnoses")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value():
            return queryset.filter(is_main=self.value() == "main")
        return queryset


@admin.register(Thread)
class ThreadAdmin(RoleAdmin):
    intro = "The current conversation, those that resets have archived, and the diagnoses of instances."
    when_empty = "The first run begins the conversation. Press Run now on the dashboard."
    list_display = [
        "__str__",
        "state",
        time_column("created_at", "began"),
        time_column("archived_at", "archived"),
        "archived_by",
        "more",
    ]
    list_filter = [SortFilter]
    search_fields = ["title"]
    search_help_text = "A diagnosed instance's id"
    ordering = ["-id"]
    sortable_by = []

    def routes(self) -> list[URLPattern]:
        return [pages.route("diagnose/<int:pk>/", diagnose, "agent_instance_diagnose", roles.OPERATE)]

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        if request.method == "GET" and (thread := self.get_object(request, object_id)):
            return redirect("conversation:thread", thread.pk)
        return super().change_view(request, object_id, form_url, extra_context)

    @admin.display(description="state")
    def state(self, thread: Thread) -> str:
        if not thread.is_main:
            return badge("diagnosis", "busy")
        return badge("active" if thread.is_active else "archived")

    @admin.display(description="")
    def more(self, thread: Thread) -> str:
        table = reverse("admin:conversation_message_changelist")
        return format_html('<a href="{}?thread={}">Messages as a table</a>', table, thread.pk)


@admin.register(Message)
class MessageAdmin(RoleAdmin):
    intro = f"Every message as it is stored. A search lists the newest {MOST_FOUND} that match."
    when_empty = "Nothing has been said yet. Write to the agent on the conversation page."
    page_template = "admin/agent/message.html"
    list_display = ["__str__", time_column("created_at", "when"), "who", "beginning", "where"]
    search_fields = ["text"]
    search_help_text = "Words in the message"
    ordering = ["-id"]
    sortable_by = []

    def get_list_filter(self, request: HttpRequest) -> list[Any]:
        """Kinds are indexed only within a thread."""
        if "thread" in request.GET:
            return ["kind"]
        return []

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Message], search_term: str
    ) -> tuple[QuerySet[Message], bool]:
        if not search_term:
            return queryset, False
        return queryset.filter(pk__in=[found.pk for found in search.search(search_term, limit=MOST_FOUND)]), False

    @admin.display(description="from")
    def who(self, message: Message) -> str:
        return two_lines(message.speaker, message.tool_name or message.author)

    @admin.display(description="text")
    def beginning(self, message: Message) -> str:
        return format_html('<div class="prose">{}</div>', Truncator(message.text[:300]).chars(200))

    @admin.display(description="in")
    def where(self, message: Message) -> str:
        if message.run_id:
            run = link(f"run\xa0{message.run_id}", "admin:agent_run_change", message.run_id)
        else:
            run = ""
        return two_lines(link(f"thread\xa0{message.thread_id}", "conversation:message", message.pk), run)


@require_POST
def diagnose(request: HttpRequest, pk: int) -> HttpResponseBase:
    """Leads to the new thread at once. The model's part arrives there."""
    with pages.refusals_shown(request):
        thread = diagnosis.request(get_object_or_404(Instance, pk=pk), pages.name_of(request))
        return redirect("conversation:thread", thread.pk)
    return pages.back(request)
