import pytest

from fleet.controls import policy
from fleet.text.redaction import redact


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://curio:s3cr3t@db/curio",
        "redis://:s3cr3t@db",
        "https://user:p@s3cr3t@host/path",
        "GET /?api_key=s3cr3t&x=1",
        'HARMONYDB_PASSWORD="s3cr3t"',
        '{"jupyter_token": "s3cr3t"}',
        "Authorization: Bearer s3cr3t",
    ],
)
def test_a_secret_is_known_by_its_place(text):
    assert "s3cr3t" not in redact(text)


def test_configured_secrets_are_known_anywhere(settings, db):
    settings.OPENAI_API_KEY, settings.DEMAND_URL = "model-key-123", "postgresql://u:pass%2Fword1@db/x"
    policy.change({"environment": "A=worker-secret\nB=true", "registry_login": "-u me -p registry-pw x.io"}, "ann")

    assert redact("model-key-123 pass/word1 worker-secret registry-pw true") == "[redacted] " * 4 + "true"


def test_plain_text_is_left_alone():
    text = "The token budget: 30000 tokens. See https://example.org:8443/a@b, or reset the password tomorrow."

    assert redact(text) == text


def test_what_a_database_cannot_store_is_replaced():
    assert redact("a\x00b\ud800") == "a\ufffdb\ufffd"
