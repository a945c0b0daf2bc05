"""What stands around the messages: how full the window is, what waits for a click, and what the agent is doing."""

from dataclasses import dataclass
from datetime import datetime

from django.conf import settings

from agent.models import Run
from agent.triggers import digest, news
from agent.web import feed
from conversation import requests
from conversation.models import Kind, Thread
from fleet.core.values.policy import Mode
from fleet.models import Approval, Policy

WAITING_SHOWN = 3  # the Approvals page has the rest


@dataclass(frozen=True)
class Status:
    tokens: int | None  # in the model's latest request
    token_cap: int
    summarised_through: int
    lull: feed.Lull | None
    is_diagnosing: bool
    is_paused: bool
    latest_run: Run | None
    put_off_until: datetime | None  # when a message on which the model keeps failing is tried again
    waiting: list[Approval]
    more_waiting: int
    waits_for_a_model: bool

    @property
    def figures_meanwhile(self) -> str:
        return digest.yesterday()


def of(thread: Thread) -> Status:
    policy = Policy.current()
    request = requests.latest(thread)
    newest = thread.messages.order_by("-id").first()
    summaries = thread.messages.filter(kind=Kind.SUMMARY).order_by("-id")
    waiting = []
    latest_run = None
    put_off_until = None
    if thread.is_active:
        waiting = list(Approval.objects.waiting())
        latest_run = Run.objects.first()
        put_off_until = news.put_off_until(thread)
    return Status(
        tokens=request.tokens if request else None,
        token_cap=policy.context_tokens,
        summarised_through=summaries.values_list("replaces_through", flat=True).first() or 0,
        lull=feed.last_lull(thread, newest),
        is_diagnosing=not thread.is_main and not (newest and newest.kind in (Kind.REPLY, Kind.NOTE)),
        is_paused=policy.mode == Mode.PAUSED,
        latest_run=latest_run,
        put_off_until=put_off_until,
        waiting=waiting[:WAITING_SHOWN],
        more_waiting=len(waiting[WAITING_SHOWN:]),
        waits_for_a_model=thread.is_active and not settings.LLM_MODEL and news.has_open_feedback(),
    )
