"""What every request passes through."""

from fleetwarden.middleware.protections import (
    CONTENT_SECURITY_POLICY,
    Handler,
    content_security_policy,
    learn_worker_secrets,
    refuse_unfit_requests,
)

__all__ = [
    "CONTENT_SECURITY_POLICY",
    "Handler",
    "content_security_policy",
    "learn_worker_secrets",
    "refuse_unfit_requests",
]
