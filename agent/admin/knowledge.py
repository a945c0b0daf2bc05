from collections.abc import Callable
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import pluralize
from django.urls import URLPattern
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from agent.memory import knowledge
from agent.models import MAX_NOTE_CHARS, KnowledgeEntry
from agent.web import controls
from fleet import roles
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.columns import time_column
from fleet.errors import FleetError
from fleet.templatetags.display import badge
from fleet.text import redaction

CHANGES_SHOWN = 50
# Each with its past tense.
CHANGES: dict[str, tuple[Callable[[int, str], KnowledgeEntry], str]] = {
    "pin": (lambda pk, by: knowledge.pin(pk, by=by), "pinned"),
    "unpin": (lambda pk, by: knowledge.pin(pk, False), "unpinned"),
    "retire": (lambda pk, by: knowledge.retire(pk), "retired"),
    "restore": (lambda pk, by: knowledge.restore(pk), "restored"),
}


class NoteForm(forms.Form):
    text = forms.CharField(
        widget=forms.Textarea(attrs={"rows": 4, "autofocus": True}),
        help_text=f"One fact, in at most {MAX_NOTE_CHARS} characters.",
    )
    pinned = forms.BooleanField(required=False, help_text="Pinned notes enter the model's prompt first.")


class RetiredFilter(admin.SimpleListFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("current", "current"), ("retired", "retired")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(retired_at__isnull=self.value() == "current") if self.value() else queryset


def _bulk(name: str) -> Callable[..., None]:
    change, done = CHANGES[name]

    @admin.action(description=name.capitalize(), permissions=["operate"])
    def action(_: object, request: HttpRequest, chosen: QuerySet[KnowledgeEntry]) -> None:
        changed = [change(note.pk, pages.name_of(request)) for note in chosen]
        messages.success(request, f"{done.capitalize()} {len(changed)} note{pluralize(len(changed))}.")

    action.__name__ = name
    return action


@admin.register(KnowledgeEntry)
class KnowledgeAdmin(RoleAdmin):
    intro = "Short notes that outlive summaries and resets. They inform the model; only a rule binds the fleet."
    when_empty = "Add a fact that the model should always know, or ask it in the conversation to remember one."
    editor = roles.OPERATE
    page_template = "admin/agent/note.html"
    list_filter = [RetiredFilter, "pinned"]
    search_fields = ["text"]
    search_help_text = "Words in the note"
    actions = [_bulk(name) for name in CHANGES]

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        in_prompt = knowledge.prompt_lines()

        def state(note: KnowledgeEntry) -> str:
            return _badges(note, in_prompt)

        return ["__str__", "note", state, "by", time_column("updated_at", "changed")]

    def routes(self) -> list[URLPattern]:
        return [
            self.route("<int:pk>/edit/", edit, "edit", roles.OPERATE),
            self.route("<int:pk>/decide/", decide, "decide", roles.OPERATE),
            *(self.route(f"<int:pk>/{name}/", _button(name), name, roles.OPERATE) for name in CHANGES),
        ]

    def add_page(self, request: HttpRequest) -> HttpResponse:
        return _write(request, "Add a note", partial(knowledge.add, author=pages.name_of(request)))

    def page_context(self, request: HttpRequest, row: KnowledgeEntry) -> dict[str, Any]:
        return {
            "note": row,
            "changes": row.changes.all()[:CHANGES_SHOWN],
            "badges": _badges(row, knowledge.prompt_lines()),
        }

    @admin.display(description="text")
    def note(self, note: KnowledgeEntry) -> str:
        return format_html('<div class="prose">{}</div>', note.text)

    @admin.display(description="written by", ordering="author")
    def by(self, note: KnowledgeEntry) -> str:
        return note.author or "the model"


def edit(request: HttpRequest, pk: int) -> HttpResponseBase:
    note = get_object_or_404(KnowledgeEntry, pk=pk)

    def save(text: str, pinned: bool) -> KnowledgeEntry:
        knowledge.edit(pk, text, pages.name_of(request))
        return knowledge.pin(pk, pinned, pages.name_of(request))

    return _write(request, f"Edit note {pk}", save, {"text": note.text, "pinned": note.pinned})


@require_POST
def decide(request: HttpRequest, pk: int) -> HttpResponseBase:
    with pages.refusals_shown(request):
        change = controls.decide_note_change(request, pk)
        messages.success(request, f"{change}: {change.status}.")
    return pages.back(request)


def _write(
    request: HttpRequest, title: str, save: Callable[..., KnowledgeEntry], initial: dict[str, Any] | None = None
) -> HttpResponse:
    form = NoteForm(pages.posted(request), initial=initial)
    try:
        if form.is_valid():
            messages.success(request, f"{save(**form.cleaned_data)} is saved.")
            if notice := redaction.notice(form.cleaned_data["text"]):
                messages.warning(request, notice)
            return redirect("admin:agent_knowledgeentry_changelist")
    except FleetError as error:
        form.add_error("text", str(error))
    consequence = "The model reads notes from its next run on. For a limit that must hold, add a rule instead."
    return pages.confirmation(request, title=title, consequence=consequence, form=form, button="Save")


def _button(name: str) -> Callable[..., HttpResponseBase]:
    change, done = CHANGES[name]

    @require_POST
    def view(request: HttpRequest, pk: int) -> HttpResponseBase:
        with pages.refusals_shown(request):
            messages.success(request, f"{change(pk, pages.name_of(request))} is {done}.")
        return pages.back(request)

    return view


def _badges(note: KnowledgeEntry, in_prompt: list[str]) -> str:
    if note.retired_at:
        return badge("retired")
    shown = knowledge.shown_line(note, in_prompt)
    place = badge("shortened in the prompt" if shown else "not in the prompt", "warn")
    if shown == knowledge.line(note):
        place = badge("in the prompt", "good")
    return format_html("{} {}", place, badge("pinned", "busy") if note.pinned else "")
