"""The full-text index takes in the names of tools, so that a search finds their calls.

SQLite drops a table's triggers when a migration rebuilds it, so one that alters Message must make them again.
"""

from importlib import import_module

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

EARLIER = import_module("conversation.migrations.0002_search")
REBUILD = {
    "sqlite": [
        *EARLIER.DROP["sqlite"],
        """CREATE VIRTUAL TABLE conversation_search USING fts5(
            tool_name, text, content=conversation_message, content_rowid=id, tokenize='porter unicode61', columnsize=0
        )""",
        """CREATE TRIGGER conversation_search_add AFTER INSERT ON conversation_message BEGIN
            INSERT INTO conversation_search(rowid, tool_name, text) VALUES (new.id, new.tool_name, new.text);
        END""",
        """CREATE TRIGGER conversation_search_remove AFTER DELETE ON conversation_message BEGIN
            INSERT INTO conversation_search(conversation_search, rowid, tool_name, text)
            VALUES ('delete', old.id, old.tool_name, old.text);
        END""",
        "INSERT INTO conversation_search(conversation_search) VALUES ('rebuild')",
    ],
    "postgresql": [
        "DROP INDEX conversation_search",
        """CREATE INDEX conversation_search ON conversation_message
        USING gin (conversation_words(tool_name || ' ' || text))""",
    ],
}


def rebuild(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    for statement in REBUILD[editor.connection.vendor]:
        editor.execute(statement)


def restore(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    EARLIER.drop(apps, editor)
    EARLIER.create(apps, editor)


class Migration(migrations.Migration):
    dependencies = [("conversation", "0003_unread_feedback")]
    operations = [migrations.RunPython(rebuild, restore)]
