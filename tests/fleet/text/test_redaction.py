import pytest
from django_q.signals import pre_execute

from fleet.checkin.reports import UnknownWorker
from fleet.controls import policy
from fleet.models import Policy
from fleet.text import redaction
from fleet.text.redaction import notice, redact
from fleetwarden.api.errors import NO_TOKEN


@pytest.fixture(autouse=True)
def nothing_learned(monkeypatch):
    monkeypatch.setattr(redaction, "_learned", frozenset())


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
        "sent bearer s3cr3t",
    ],
)
def test_a_secret_is_known_by_its_place(text):
    assert "s3cr3t" not in redact(text)


def test_configured_secrets_are_known_anywhere(settings, db):
    settings.OPENAI_API_KEY, settings.DEMAND_URL = "model-key-123", "postgresql://u:pass%2Fword1@db/x"
    policy.change({"environment": "A=worker-secret\nB=true", "registry_login": "-u me -p registry-pw x.io"}, "ann")

    assert redact("model-key-123 pass/word1 worker-secret registry-pw true") == "[redacted] " * 4 + "true"


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("PGPASSWORD=correct horse", "correct horse"),
        ("HF_TOKEN=plainletters", "plainletters"),
        ("AWS_SECRET_ACCESS_KEY=abcdefgh", "abcdefgh"),
        ("X=hf_QmZkTwPbLs", "hf_QmZkTwPbLs"),
        ("X=9f86d081884c", "9f86d081884c"),
        ("BROKER=redis://:open%20sesame@broker/0", "open sesame"),
    ],
)
def test_a_workers_secret_is_known_by_its_name_or_its_looks(db, line, secret):
    policy.change({"environment": line}, "ann")

    assert redact(f"It said {secret}.") == "It said [redacted]."
    assert "[redacted]" in notice("Fine.", secret)


@pytest.mark.parametrize(
    "line",
    [
        "GPU_MODEL=RTX 4090",
        "ROLE=operator",
        "AUTHOR=operator",
        "AUTH_MODE=disabled",
        "TOKENIZER=sentencepiece",
        "MAX_TOKENS=10000000",
        "MODEL=openai/whisper-large-v3",
        "GPU=H100SXM5",
        "QUEUE=http://queue.internal:8000/jobs",
        "GREETING=the key to speed",
    ],
)
def test_a_workers_ordinary_setting_is_no_secret(db, line):
    policy.change({"environment": line}, "ann")
    text = f"Never use {line.partition('=')[2]} again."

    assert (redact(text), notice(text)) == (text, "")


@pytest.mark.parametrize(
    "text",
    [
        "The token budget: 30000 tokens. See https://example.org:8443/a@b, or reset the password tomorrow.",
        "Bearer instruments and bearer responsibilities.",
        "It must look like postgresql://user:password@host:5432/database.",
        NO_TOKEN,
        str(UnknownWorker()),
        'curl -H "Authorization: Bearer $API_TOKEN"',
    ],
)
def test_plain_text_is_left_alone(text):
    assert redact(text) == text


def test_a_task_learns_what_another_process_put_into_policy_but_reading_policy_teaches_nothing(db):
    Policy.objects.filter(id=Policy.current().id).update(environment="DB_PASS=from-elsewhere")
    assert Policy.current().variables and redact("from-elsewhere") == "from-elsewhere"

    pre_execute.send(sender="django_q", func=print, task={})

    assert redact("from-elsewhere") == "[redacted]"


def test_what_a_database_cannot_store_is_replaced():
    assert redact("a\x00b\ud800") == "a\ufffdb\ufffd"


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("API_KEYS=550e8400-e29b-41d4-a716-446655440000", True),
        ("TENANT=550e8400-e29b-41d4-a716-446655440000", True),
        ("WORKER_SECRETS=correct-horse-battery", True),
        ("PASSCODE=tiger-lily-77", True),
        ("CACHE_BYPASS=operator", False),
        ("AUTH=disabled", False),
        ("ROUTING_KEY=transcode", False),
        ("QUEUE=auth-emails", False),
        ("COUNTRY=Turkey,Norway", False),
    ],
)
def test_a_variable_is_secret_by_its_name_or_its_look(line, secret):
    assert bool(list(redaction.secrets_among(dict([line.split("=")])))) == secret
