"""Several pools under one account's limits."""

from fleet.core.pools.siblings import in_planning_order, joined, rentals_of, whole, with_drafted

__all__ = ["in_planning_order", "joined", "rentals_of", "whole", "with_drafted"]
