"""Examining one instance."""

from agent.diagnosis.verdicts import (
    SECONDS,
    answer,
    begin,
    examine,
    request,
    rule_findings,
)

__all__ = ["SECONDS", "answer", "begin", "examine", "request", "rule_findings"]
