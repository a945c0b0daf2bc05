"""A token now ends with its maker's access. So do those of people who have left already."""

from typing import Any

from django.db import migrations
from django.db.models import Q
from django.utils import timezone

ROLES = ["viewer", "operator", "admin"]
DELETION = 3


def find_makers(apps: Any, schema_editor: Any) -> None:
    users = apps.get_model("auth", "User").objects
    deletions = apps.get_model("admin", "LogEntry").objects.filter(action_flag=DELETION, content_type__model="user")
    for token in apps.get_model("fleetwarden", "ApiToken").objects.filter(revoked_at=None):
        token.maker = users.filter(username=token.created_by).first()
        high_enough = Q(is_superuser=True) | Q(groups__name__in=ROLES[ROLES.index(token.role) :])
        may_not = token.maker and not users.filter(high_enough, id=token.maker.id, is_active=True).exists()
        if may_not or deletions.filter(object_repr=token.created_by, action_time__gte=token.created_at).exists():
            token.revoked_at = timezone.now()
            token.revoked_by = "upgrade"
        token.save()


class Migration(migrations.Migration):
    dependencies = [
        ("fleetwarden", "0003_token_maker"),
        ("admin", "0003_logentry_add_action_flag_choices"),
        ("contenttypes", "0002_remove_content_type_name"),
        ("auth", "0012_alter_user_first_name_max_length"),
    ]

    operations = [
        migrations.RunPython(find_makers, migrations.RunPython.noop),
    ]
