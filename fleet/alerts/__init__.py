"""Telling people: alerts are raised here and sent by `delivery`."""

from fleet.alerts.raising import (
    EVENT_LIFETIME,
    EVENTS,
    MAX_TEXT_CHARS,
    RANK,
    REOPEN_WITHIN,
    acknowledge,
    contained,
    raise_alert,
    resolve,
    sync,
    tell,
)

__all__ = [
    "EVENTS",
    "EVENT_LIFETIME",
    "MAX_TEXT_CHARS",
    "RANK",
    "REOPEN_WITHIN",
    "acknowledge",
    "contained",
    "raise_alert",
    "resolve",
    "sync",
    "tell",
]
