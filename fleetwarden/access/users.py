"""Users hold one of the three roles, and nothing else can be granted here."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth import SESSION_KEY
from django.contrib.auth import admin as stock
from django.contrib.auth.forms import AdminPasswordChangeForm, UserChangeForm, UserCreationForm
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.db.models import Q, QuerySet
from django.db.models.signals import pre_delete, pre_save
from django.dispatch import receiver
from django.http import HttpRequest

from fleet.admin import pages
from fleet.admin.base import ListAdmin
from fleet.admin.columns import time_column
from fleet.ledger import changes
from fleet.ledger.actors import Actor
from fleet.roles import ROLES
from fleetwarden.access import tokens
from fleetwarden.models import ApiToken

DESCRIPTIONS = {
    "viewer": "Viewer: reads everything but secrets",
    "operator": "Operator: also gives feedback, approves, writes rules, acts on instances and pauses",
    "admin": "Admin: also changes Policy and users",
}


def role_of(user: User) -> str:
    held = {group.name for group in user.groups.all()}
    return "admin" if user.is_superuser else next((role for role in reversed(ROLES) if role in held), "")


def subject_of(user: User) -> str:
    return f"user {user.pk}"


def record_added(user: User, actor: Actor) -> None:
    changes.record(actor, "add_user", subject_of(user), f"Added the user {user}, with the {role_of(user)} role.")


def record_password(user: User, actor: Actor) -> None:
    verb = "Changed" if user.has_usable_password() else "Disabled"
    changes.record(actor, "set_password", subject_of(user), f"{verb} the password of {user}.")


def _record_changed(user: User, before: dict[str, str], actor: Actor) -> None:
    after = _access(user)
    parts = [f"{name}: {before[name] or 'none'} → {after[name]}" for name in after if after[name] != before[name]]
    if parts:
        changes.record(actor, "change_user", subject_of(user), f"Changed the user {user}. {'; '.join(parts)}.")


def _access(user: User) -> dict[str, str]:
    return {"name": user.username, "role": role_of(user), "active": "yes" if user.is_active else "no"}


def _is_last_admin(user: User) -> bool:
    admins = User.objects.filter(Q(is_superuser=True) | Q(groups__name="admin"), is_active=True)
    return {admin.pk for admin in admins if admin.has_usable_password()} == {user.pk}


@receiver(pre_delete, sender=User)
def end_tokens(instance: User, **_: object) -> None:
    """However the user is deleted. Without its maker, a token would pass for one from the command line."""
    for token in ApiToken.objects.filter(maker=instance):
        tokens.revoke(token, f"the deletion of {instance}")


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
    shown = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.before = _access(self.instance)
        self.initial["role"] = self.before["role"]
        self.initial["shown"] = " ".join(self.before.values())

    def clean(self) -> dict[str, Any] | None:
        """A page that was left open would bring back the access that somebody has taken away since."""
        if self.cleaned_data.get("shown") not in ("", self.initial["shown"]):
            now = f"{self.before['role'] or 'no role'}, {'active' if self.instance.is_active else 'not active'}"
            raise forms.ValidationError(
                f"Somebody changed {self.instance} after you opened this page (now: {now}), so nothing was saved. "
                "Open it again from the list of users."
            )
        # Whoever is saving this may have disabled their own password, and be logged in for the last time.
        stays_admin = self.cleaned_data.get("role") == "admin" and self.cleaned_data.get("is_active", True)
        if not stays_admin and _is_last_admin(self.instance):
            raise forms.ValidationError(f"No other admin can log in, so {self.instance} must stay an active admin.")
        return super().clean()


class PasswordForm(AdminPasswordChangeForm):  # type: ignore[type-arg]
    def clean(self) -> dict[str, Any] | None:
        cleaned = super().clean()
        if not self.cleaned_data["set_usable_password"] and _is_last_admin(self.user):
            self.add_error("usable_password", "No other admin can log in, so this password can't be disabled.")
        return cleaned


def _tell_of_revoked(request: HttpRequest, revoked: list[ApiToken]) -> None:
    if revoked:
        names = ", ".join(map(str, revoked))
        messages.warning(request, f"This user's tokens are revoked: {names}. Give the programs that use them new ones.")


class UserAdmin(ListAdmin, stock.UserAdmin):  # type: ignore[type-arg]
    intro = "Who can log in, and what each may do."
    form = ChangeForm
    add_form = AddForm
    change_password_form = PasswordForm
    add_fieldsets = [(None, {"fields": ["username", "password1", "password2", "role"]})]
    fieldsets = [(None, {"fields": ["username", "password", "role", "is_active", "shown"]})]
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
        if obj is not None and (obj == request.user or _is_last_admin(obj)):
            return False
        return self.has_change_permission(request, obj)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        user = form.instance
        user.groups.set([Group.objects.get(name=form.cleaned_data["role"])])
        actor = pages.actor_of(request)
        if change:
            _record_changed(user, form.before, actor)
            _tell_of_revoked(request, tokens.revoke_beyond_maker(user, actor))
        else:
            record_added(user, actor)

    def delete_model(self, request: HttpRequest, obj: User) -> None:
        actor = pages.actor_of(request)
        changes.record(actor, "delete_user", subject_of(obj), f"Deleted the user {obj}.")
        theirs = list(ApiToken.objects.filter(maker=obj, revoked_at=None))
        for token in theirs:
            tokens.revoke(token, actor)
        _tell_of_revoked(request, theirs)
        super().delete_model(request, obj)

    def log_change(self, request: HttpRequest, obj: User, message: Any) -> Any:
        """The only hook that Django's page for a password offers."""
        if request.resolver_match and request.resolver_match.url_name == "auth_user_password_change":
            record_password(obj, pages.actor_of(request))
        return super().log_change(request, obj, message)

    @admin.display(description="role")
    def role(self, user: User) -> str:
        return "admin (superuser)" if user.is_superuser else role_of(user) or "none"
