"""Importing a module registers its admin."""

from fleet.admin import actions, alerts, approvals, changes, instances, machines, offers, policy, rules

__all__ = ["actions", "alerts", "approvals", "changes", "instances", "machines", "offers", "policy", "rules"]
