from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models import Exists, OuterRef, Q, Subquery


def find_replies(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    """Text is no answer if it only led up to a tool call, or if the model was told that it couldn't be used."""
    messages = apps.get_model("conversation", "Message").objects
    following = messages.filter(run_id=OuterRef("run_id"), id__gt=OuterRef("id"))
    went_on = following.filter(Q(kind="tool_call") | Q(kind="note", text__startswith="Your reply was empty"))
    replies = messages.filter(~Exists(went_on), run_id=OuterRef("id"), kind="reply").exclude(text="")
    runs = apps.get_model("agent", "Run").objects.exclude(model="")
    runs.update(reply_id=Subquery(replies.order_by("-id").values("id")[:1]))


class Migration(migrations.Migration):
    dependencies = [("agent", "0002_requested_diagnosis"), ("conversation", "0003_unread_feedback")]
    operations = [
        migrations.AddField("run", "reply_id", models.BigIntegerField(blank=True, db_index=True, null=True)),
        migrations.RunPython(find_replies, migrations.RunPython.noop),
    ]
