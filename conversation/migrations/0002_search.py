"""The full-text index behind conversation.search.

SQLite drops a table's triggers when a migration rebuilds it, so one that alters Message must make them again.
"""

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

CREATE = {
    "sqlite": [
        """CREATE VIRTUAL TABLE conversation_search USING fts5(
            text, content=conversation_message, content_rowid=id, tokenize='porter unicode61', columnsize=0
        )""",
        """CREATE TRIGGER conversation_search_add AFTER INSERT ON conversation_message BEGIN
            INSERT INTO conversation_search(rowid, text) VALUES (new.id, new.text);
        END""",
        """CREATE TRIGGER conversation_search_remove AFTER DELETE ON conversation_message BEGIN
            INSERT INTO conversation_search(conversation_search, rowid, text) VALUES ('delete', old.id, old.text);
        END""",
        "INSERT INTO conversation_search(conversation_search) VALUES ('rebuild')",
    ],
    "postgresql": [
        # Punctuation goes first, or "fw-3a9" and "$3/h" would each be indexed as one word. The index takes 1 MB a row.
        """CREATE FUNCTION conversation_words(body text) RETURNS tsvector LANGUAGE sql IMMUTABLE COST 1000
        RETURN to_tsvector('english', regexp_replace(left(body, 100000), '[[:punct:]]+', ' ', 'g'))""",
        "CREATE INDEX conversation_search ON conversation_message USING gin (conversation_words(text))",
    ],
}
DROP = {
    "sqlite": [
        "DROP TRIGGER conversation_search_add",
        "DROP TRIGGER conversation_search_remove",
        "DROP TABLE conversation_search",
    ],
    "postgresql": ["DROP INDEX conversation_search", "DROP FUNCTION conversation_words"],
}


def create(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    for statement in CREATE[editor.connection.vendor]:
        editor.execute(statement)


def drop(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    for statement in DROP[editor.connection.vendor]:
        editor.execute(statement)


class Migration(migrations.Migration):
    dependencies = [("conversation", "0001_initial")]
    operations = [migrations.RunPython(create, drop)]
