"""Shortcuts for making a run, and for looking at what it left behind."""

from django_q.models import OrmQ

from agent.run.service import run_agent
from conversation.models import Message


def later(yard, minutes=5):
    yard.clock.advance(minutes=minutes)
    return run_agent()


def texts(kind):
    return list(Message.objects.filter(kind=kind, thread__is_main=True).order_by("id").values_list("text", flat=True))


def queued():
    """The tasks that wait for django-q2, as (function, *arguments)."""
    return [(row.task["func"], *row.task["args"]) for row in OrmQ.objects.order_by("id")]
