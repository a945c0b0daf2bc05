from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.html import format_html

from agent.memory import knowledge, prompt
from agent.models import KnowledgeEntry
from fleet import roles
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.columns import time_column
from fleet.links import operation_url
from fleet.models import Approval
from fleet.templatetags.display import badge

CHANGES_SHOWN = 50
BULK_EDITS = {
    "Pin": {"pinned": True},
    "Unpin": {"pinned": False},
    "Retire": {"retired": True},
    "Restore": {"retired": False},
}


class RetiredFilter(admin.SimpleListFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("current", "current"), ("retired", "retired")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value():
            return queryset.filter(retired_at__isnull=self.value() == "current")
        return queryset


def _ids(chosen: QuerySet[KnowledgeEntry]) -> list[int]:
    return [note.id for note in chosen]


@admin.register(KnowledgeEntry)
class KnowledgeAdmin(RoleAdmin):
    intro = "Short notes that outlive summaries and resets. They inform the model; only a rule binds the fleet."
    when_empty = "Add a fact that the model should always know, or ask it in the conversation to remember one."
    editor = roles.OPERATE
    page_template = "admin/agent/note.html"
    list_filter = [RetiredFilter, "pinned"]
    search_fields = ["text"]
    search_help_text = "Words in the note"
    actions = [pages.bulk_action("edit_note", verb, _ids, **edit) for verb, edit in BULK_EDITS.items()]

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        in_prompt = prompt.memory()["Notes"]

        def state(note: KnowledgeEntry) -> str:
            return _badges(note, in_prompt)

        return ["__str__", "note", state, "by", time_column("updated_at", "changed")]

    def add_page(self, request: HttpRequest) -> HttpResponse:
        return redirect(operation_url("add_note"))

    def page_context(self, request: HttpRequest, row: KnowledgeEntry) -> dict[str, Any]:
        return {
            "note": row,
            "changes": row.changes.all()[:CHANGES_SHOWN],
            "waiting": Approval.objects.waiting().filter(
                kind=Approval.Kind.NOTE_CHANGE, subject_id__in=row.changes.values("id")
            ),
            "badges": _badges(row, prompt.memory()["Notes"]),
        }

    @admin.display(description="text")
    def note(self, note: KnowledgeEntry) -> str:
        return format_html('<div class="prose">{}</div>', note.text)

    @admin.display(description="written by", ordering="author")
    def by(self, note: KnowledgeEntry) -> str:
        return note.author or "the model"


def _badges(note: KnowledgeEntry, in_prompt: list[str]) -> str:
    if note.retired_at:
        return badge("retired")
    shown = knowledge.shown_line(note, in_prompt)
    place = badge("shortened in the prompt" if shown else "not in the prompt", "warn")
    if shown == knowledge.line(note):
        place = badge("in the prompt", "good")
    return format_html("{} {}", place, badge("pinned", "busy") if note.pinned else "")
