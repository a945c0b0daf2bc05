"""Health and metrics."""

from fleetwarden.monitoring.views import FleetCollector, healthz, metrics

__all__ = ["FleetCollector", "healthz", "metrics"]
