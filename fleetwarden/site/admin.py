from typing import Any

from django.contrib import admin
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, URLResolver

from fleet import roles
from fleetwarden.site import navigation, posts


class LoginForm(AuthenticationForm):
    def confirm_login_allowed(self, user: User) -> None:
        super().confirm_login_allowed(user)
        if not user.has_perm(roles.VIEW):
            raise ValidationError("This account has no role yet. Ask an admin for one.")


class Site(admin.AdminSite):
    site_title = site_header = "Fleetwarden"
    login_form = LoginForm
    empty_value_display = "\N{EN DASH}"

    def __init__(self, name: str = "admin") -> None:
        super().__init__(name)
        self.disable_action("delete_selected")

    def get_urls(self) -> list[URLPattern | URLResolver]:
        # Not at the top: the site is made before the admins that the dashboard builds on can register with it.
        from fleetwarden.dashboard import urls

        return [*urls.urlpatterns, *super().get_urls()]

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        return posts.guarded(super().admin_view(view, cacheable))

    def has_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm(roles.VIEW)

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        allowed = self.has_permission(request)
        context = {"site_title": self.site_title, "has_permission": allowed, "is_nav_sidebar_enabled": False}
        return context | (navigation.context(request) if allowed else {})

    def app_index(self, request: HttpRequest, app_label: str, extra_context: object = None) -> HttpResponse:  # type: ignore[override]
        return redirect("admin:index")
