"""Users hold one of the three roles, and nothing else can be granted here."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth import SESSION_KEY
from django.contrib.auth import admin as stock
from django.contrib.auth.forms import UserChangeForm, UserCreationForm
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.db.models import QuerySet
from django.db.models.signals import pre_save
from django.dispatch import receiver
from django.http import HttpRequest

from fleet.admin.base import ListAdmin
from fleet.admin.columns import time_column
from fleet.roles import ROLES

DESCRIPTIONS = {
    "viewer": "Viewer: reads everything but secrets",
    "operator": "Operator: also gives feedback, approves, writes rules, acts on instances and pauses",
    "admin": "Admin: also changes Policy and users",
}


def role_of(user: User) -> str:
    held = {group.name for group in user.groups.all()}
    return "admin" if user.is_superuser else next((role for role in reversed(ROLES) if role in held), "")


@receiver(pre_save, sender=User)
def end_logins(instance: User, **_: object) -> None:
    """Django only ignores an inactive user's sessions, so a lost laptop's would come back with the account."""
    if User.objects.filter(pk=instance.pk).exclude(is_active=instance.is_active).exists():
        theirs = [row.pk for row in Session.objects.all() if row.get_decoded().get(SESSION_KEY) == str(instance.pk)]
        Session.objects.filter(pk__in=theirs).delete()


def _role_field() -> forms.ChoiceField:
    return forms.ChoiceField(choices=list(DESCRIPTIONS.items()), widget=forms.RadioSelect, initial="viewer")


class AddForm(UserCreationForm):  # type: ignore[type-arg]
    role = _role_field()


class ChangeForm(UserChangeForm):  # type: ignore[type-arg]
    role = _role_field()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["role"] = role_of(self.instance)


class UserAdmin(ListAdmin, stock.UserAdmin):  # type: ignore[type-arg]
    intro = "Who can log in, and what each may do."
    form, add_form = ChangeForm, AddForm
    add_fieldsets = [(None, {"fields": ["username", "password1", "password2", "role"]})]
    fieldsets = [(None, {"fields": ["username", "password", "role", "is_active"]})]
    list_display = ["username", "role", "is_active", time_column("last_login", "last login")]
    list_filter = []
    search_fields = ["username"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        return super().get_queryset(request).prefetch_related("groups")

    def get_form(self, request: HttpRequest, obj: User | None = None, change: bool = False, **kwargs: Any) -> Any:
        form = super().get_form(request, obj, change=change, **kwargs)
        if obj and (obj == request.user or obj.is_superuser):
            # Nobody locks themselves out, so an admin always remains. The role field is shared between forms.
            form.base_fields["role"] = _role_field()
            form.base_fields["role"].disabled = True
        return form

    def get_readonly_fields(self, request: HttpRequest, obj: User | None = None) -> list[str]:
        return ["is_active"] if obj == request.user else []

    def has_view_permission(self, request: HttpRequest, obj: User | None = None) -> bool:
        return self.has_change_permission(request, obj)

    def has_change_permission(self, request: HttpRequest, obj: User | None = None) -> bool:
        # Setting a superuser's password would be a way to become one.
        outranked = obj is not None and obj.is_superuser and not request.user.is_superuser
        return not outranked and super().has_change_permission(request, obj)

    def has_delete_permission(self, request: HttpRequest, obj: User | None = None) -> bool:
        return obj != request.user and self.has_change_permission(request, obj)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        form.instance.groups.set([Group.objects.get(name=form.cleaned_data["role"])])

    @admin.display(description="role")
    def role(self, user: User) -> str:
        return "admin (superuser)" if user.is_superuser else role_of(user) or "none"
