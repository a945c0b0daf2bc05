"""Shortcuts for looking at what a run left behind."""

from django_q.models import OrmQ

from conversation.models import Message


def texts(kind):
    return list(Message.objects.filter(kind=kind, thread__is_main=True).order_by("id").values_list("text", flat=True))


def queued():
    """The tasks that wait for django-q2, as (function, *arguments)."""
    return [(row.task["func"], *row.task["args"]) for row in OrmQ.objects.order_by("id")]
