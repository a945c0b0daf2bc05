"""Importing a module registers its admin."""

from fleet.admin import actions, alerts, approvals, instances, market, policy, rules

__all__ = ["actions", "alerts", "approvals", "instances", "market", "policy", "rules"]
