"""Importing a module registers its admin."""

from fleet.admin import actions, alerts, instances, machines, offers, policy, rules

__all__ = ["actions", "alerts", "instances", "machines", "offers", "policy", "rules"]
