"""The admin site and its navigation."""

from fleetwarden.site.admin import LoginForm, Site

__all__ = ["LoginForm", "Site"]
