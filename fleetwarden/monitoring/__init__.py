"""Health and metrics."""

from fleetwarden.monitoring.views import healthz, metrics

__all__ = ["healthz", "metrics"]
