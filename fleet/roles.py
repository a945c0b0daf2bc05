"""Three roles, each a group that holds the permissions of the one before it."""

from django.apps import apps
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import AnonymousUser, Group, Permission, PermissionsMixin
from django.db import connections

VIEW = "fleet.view_fleet"
OPERATE = "fleet.operate_fleet"
ADMINISTER = "fleet.administer_fleet"
MANAGE_USERS = ("auth.add_user", "auth.change_user", "auth.delete_user", "auth.view_user")

ROLES = {
    "viewer": (VIEW,),
    "operator": (VIEW, OPERATE),
    "admin": (VIEW, OPERATE, ADMINISTER, *MANAGE_USERS),
}
PERMISSION_OF = {"viewer": VIEW, "operator": OPERATE, "admin": ADMINISTER}
WITH_ARTICLE = {"viewer": "a viewer", "operator": "an operator", "admin": "an admin"}


def includes(role: str, other: str) -> bool:
    return PERMISSION_OF[other] in ROLES[role]


def highest(*names: str) -> str:
    return max(names, key=list(ROLES).index)


def of(user: PermissionsMixin | AnonymousUser) -> str:
    return highest("viewer", *(role for role, permission in PERMISSION_OF.items() if user.has_perm(permission)))


def create_groups(using: str = "default", **_: object) -> None:
    """Runs after each `migrate`, perhaps before Django has made the permissions itself."""
    if Permission._meta.db_table not in connections[using].introspection.table_names():
        return  # one other app was migrated alone
    for label in ("auth", "fleet"):
        create_permissions(apps.get_app_config(label), verbosity=0, using=using)
    known = Permission.objects.using(using).select_related("content_type")
    by_name = {f"{permission.content_type.app_label}.{permission.codename}": permission for permission in known}
    for role, names in ROLES.items():
        group = Group.objects.using(using).get_or_create(name=role)[0]
        group.permissions.add(*(by_name[name] for name in names if name in by_name))
