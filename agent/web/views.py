"""The conversation's pages and fragments, its search and export, and its composer."""

from typing import Any

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.html import escape
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_POST
from django_htmx.http import trigger_client_event

from agent.models import Exhibit
from agent.operations import CancelWakeUp
from agent.triggers import feedback
from agent.web import feed, markup, status
from conversation import export, search, threads
from conversation.models import Message, Thread
from fleet import clock
from fleet.admin import pages, spreadsheet
from fleet.errors import FleetError
from fleet.operations import perform, read
from fleet.text import redaction

THREADS_IN_MENU = 8
RESULTS = 30
MAX_WATCHED = 100
FORMATS = {"md": (export.markdown, "text/markdown"), "jsonl": (export.json_lines, "application/x-ndjson")}


def thread(request: HttpRequest, pk: int | None = None) -> HttpResponseBase:
    if pk is None:
        shown = threads.active_thread(clock.now())
    else:
        shown = get_object_or_404(Thread, pk=pk)
    return _page(request, shown, feed.before(shown))


def message(request: HttpRequest, pk: int) -> HttpResponseBase:
    linked = get_object_or_404(Message.objects.select_related("thread"), pk=pk)
    # A result is shown inside its call.
    return _page(request, linked.thread, feed.around(linked), linked=linked.call_id or linked.pk)


def older(request: HttpRequest, pk: int, before: int) -> HttpResponseBase:
    shown = get_object_or_404(Thread, pk=pk)
    return render(request, "conversation/stretch.html", _context(shown, feed.before(shown, before)))


def updates(request: HttpRequest, pk: int) -> HttpResponseBase:
    """The messages that follow `after`, if it is given, and the present state of those named by `watch`."""
    shown = get_object_or_404(Thread, pk=pk)
    after = _numbers(request, "after")
    if after:
        stretch = feed.after(shown, after[0])
    else:
        stretch = feed.Stretch([], has_newer=True)
    watched = feed.entries(shown, _numbers(request, "watch")[-MAX_WATCHED:])
    context = _context(shown, stretch) | {"watched": watched, "status": status.of(shown)}
    return pages.render(request, "conversation/updates.html", **context)


def find(request: HttpRequest) -> HttpResponseBase:
    query = request.GET.get("q", "").strip()[: search.MAX_QUERY_CHARACTERS]
    found = search.search(query, before=next(iter(_numbers(request, "before")), None), limit=RESULTS + 1)
    return pages.render(
        request,
        "conversation/search.html",
        title="Search",
        query=query,
        results=[(each, markup.highlighted(f"{each.tool_name} {each.text}", query)) for each in found[:RESULTS]],
        continue_before=found[RESULTS - 1].pk if len(found) > RESULTS else None,
    )


def download(request: HttpRequest, pk: int, extension: str) -> HttpResponseBase:
    if extension not in FORMATS:
        raise Http404
    write, content_type = FORMATS[extension]
    return StreamingHttpResponse(
        write(get_object_or_404(Thread, pk=pk)),
        content_type=f"{content_type}; charset=utf-8",
        headers={"Content-Disposition": content_disposition_header(True, f"conversation-{pk}.{extension}")},
    )


def download_table(request: HttpRequest, pk: int) -> HttpResponseBase:
    content = get_object_or_404(Exhibit, pk=pk, kind="table").content
    return spreadsheet.download(f"table-{pk}", content["columns"], content["rows"])


def _page(request: HttpRequest, shown: Thread, stretch: feed.Stretch, linked: int | None = None) -> HttpResponseBase:
    return pages.render(
        request,
        "conversation/thread.html",
        **_context(shown, stretch),
        title="Conversation" if shown.is_active else str(shown),
        status=status.of(shown),
        linked=linked,
        main_threads=Thread.objects.filter(is_main=True).order_by("-id")[:THREADS_IN_MENU],
        max_feedback=threads.MAX_FEEDBACK_CHARACTERS,
    )


def _context(shown: Thread, stretch: feed.Stretch) -> dict[str, Any]:
    entries = feed.entries(shown, stretch.ids)
    return {
        "thread": shown,
        "stretch": stretch,
        "entries": entries,
        "model": settings.LLM_MODEL,
        "unfolded": not shown.is_main,  # a diagnosis opens with the rules' findings, which are what its reader came for
    }


def _numbers(request: HttpRequest, name: str) -> list[int]:
    return [int(text) for text in request.GET.getlist(name) if text.isdecimal() and len(text) < 19]


@require_POST
def send_feedback(request: HttpRequest) -> HttpResponseBase:
    text = request.POST.get("text", "")
    try:
        message = feedback.send(text, pages.name_of(request), key=request.POST.get("key", ""))
    except FleetError as error:
        return HttpResponse(escape(error))
    return _accepted(thread=message.thread_id, notice=redaction.notice(text))


@require_POST
def cancel_wake_up(request: HttpRequest, pk: int) -> HttpResponseBase:
    try:
        perform(read(CancelWakeUp.name, {"wake_up_id": pk}), pages.actor_of(request))
    except FleetError as error:
        return HttpResponse(escape(error))
    return _accepted()


def _accepted(**details: object) -> HttpResponseBase:
    return trigger_client_event(HttpResponse(status=204), "accepted", details)
