"""Examining one instance."""

from agent.diagnosis.verdicts import (
    LEASE,
    LEASE_DURATION,
    SECONDS,
    STEPS,
    answer,
    begin,
    examine,
    request,
    rule_findings,
)

__all__ = ["LEASE", "LEASE_DURATION", "SECONDS", "STEPS", "answer", "begin", "examine", "request", "rule_findings"]
