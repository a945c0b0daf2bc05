"""Telling people: alerts are raised here and sent by `delivery`."""

from fleet.alerts.raising import (
    MAX_TEXT_CHARS,
    acknowledge,
    contained,
    placed,
    raise_alert,
    resolve,
    snooze,
    sync,
    tell,
)

__all__ = [
    "MAX_TEXT_CHARS",
    "acknowledge",
    "contained",
    "placed",
    "raise_alert",
    "resolve",
    "snooze",
    "sync",
    "tell",
]
