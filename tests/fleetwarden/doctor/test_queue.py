import pytest
import rq
from rq.serializers import JSONSerializer

from fleet.controls import policy
from fleetwarden.doctor import queue

HOME = "rq+redis://127.0.0.1/0"
PUBLIC = "rediss://:long-password@queue.example.com/0"
pytestmark = pytest.mark.django_db


def test_a_queue_that_was_never_seen_is_a_warning(settings, redis_url, redis_client):
    settings.DEMAND_URL = f"rq+{redis_url}?queue=speach"
    finding = queue.demand()
    assert finding.grade == "warn"
    assert "0 jobs pending" in finding.text
    assert "no trace of the RQ queue 'speach'" in finding.text
    redis_client.sadd("rq:queues", "rq:queue:speach")
    assert queue.demand().grade == "ok"


@pytest.mark.parametrize(
    ("ours", "theirs", "warnings"),
    [
        (HOME, PUBLIC, []),
        (f"rq+{PUBLIC}", PUBLIC.removesuffix("/0"), []),
        ("celery+redis://127.0.0.1", PUBLIC, ["CELERY_BROKER_URL doesn't check"]),
        ("celery+redis://127.0.0.1", f"{PUBLIC}?ssl_cert_reqs=required", []),
        (HOME, "", ["has a private address"]),
        ("rq+redis://queue.example.com", "", ["DEMAND_URL has no password", "DEMAND_URL doesn't use TLS"]),
        ("redis://127.0.0.1/0?list=jobs", PUBLIC, []),
        ("celery+amqps://guest:guest@mq.example.com", "", ["DEMAND_URL has no password"]),
        (f"{PUBLIC}?list=jobs&ssl_cert_reqs=none", "", ["doesn't check the broker's certificate"]),
        (f"rq+{PUBLIC}".replace("rediss", "redis"), PUBLIC, ["DEMAND_URL doesn't use TLS"]),
        (HOME, "redis://queue.example.com", ["RQ_REDIS_URL has no password", "RQ_REDIS_URL doesn't use TLS"]),
        (HOME, PUBLIC.replace("queue.example.com", "10.0.0.7"), ["can't reach"]),
        (HOME, PUBLIC.replace("/0", "/1"), ["different databases"]),
        (HOME, f"rq+{PUBLIC}", ["isn't a broker's URL"]),
    ],
)
def test_the_broker_is_judged_by_its_urls_alone(settings, ours, theirs, warnings):
    settings.DEMAND_URL = ours
    policy.change({"environment": f"RQ_REDIS_URL={theirs}\nCELERY_BROKER_URL={theirs}"}, "ann")

    finding = queue.broker()

    assert finding.grade == ("warn" if warnings else "ok")
    assert all(warning in finding.text for warning in warnings)
    assert finding.text.count(". ") == max(len(warnings) - 1, 0)
    assert "long-password" not in finding.text + finding.fix


def test_a_broker_behind_the_tunnel_needs_neither_tls_nor_a_public_address(settings):
    settings.DEMAND_URL = HOME
    policy.change({"environment": "RQ_REDIS_URL=redis://127.0.0.1:6380/0\nTUNNEL_FORWARDS=6380:redis:6379"}, "ann")
    assert queue.broker().text == "Workers are set to reach the broker through the tunnel."


def test_what_the_start_script_lacks_is_named(settings):
    settings.DEMAND_URL = "celery+redis://127.0.0.1/0"
    assert "--preset celery" in queue.start_script().fix
    policy.change({"preset": "celery", "environment": f"CELERY_BROKER_URL={PUBLIC}"}, "ann")
    assert queue.start_script().grade == "FAIL" and "needs CELERY_APP." in queue.start_script().text
    policy.change({"environment": f"CELERY_BROKER_URL={PUBLIC}\nCELERY_APP=tasks"}, "ann")
    assert "launch_type=args" in queue.start_script().fix
    policy.change(policy.PRESETS["celery"], "ann")
    assert queue.start_script().grade == "ok"
    policy.change({"start_script": ': "${MODEL:?}" "${CELERY_APP:?}"'}, "ann")
    assert queue.start_script().text == "The script needs MODEL, which no worker would get."


class Trap:
    def __reduce__(self):
        return pytest.fail, ("A job was unpickled.",)


@pytest.mark.parametrize(
    ("chosen", "waiting", "grade"),
    [
        ("json", [], "skip"),
        ("json", ["json"], "ok"),
        ("JSON", ["json"] * 20 + ["pickle"], "FAIL"),
        ("pickle", ["json"], "FAIL"),
        ("pickle", ["pickle"], "warn"),
        ("\nRQ_OPTIONS=--serializer json", ["pickle"], "FAIL"),
        ("pickle\nRQ_OPTIONS=-v -S rq.serializers.JSONSerializer", ["json"], "ok"),
        ("pickle\nRQ_OPTIONS=--serializer=speech.Packer", ["json"], "skip"),
    ],
)
def test_waiting_jobs_of_the_other_serializer_are_found(settings, redis_url, redis_client, chosen, waiting, grade):
    settings.DEMAND_URL = f"rq+{redis_url}?queue=speech"
    policy.change({"environment": f"RQ_SERIALIZER={chosen}"}, "ann")
    for kind in waiting:
        jobs = rq.Queue("speech", connection=redis_client, serializer={"json": JSONSerializer}.get(kind))
        jobs.enqueue("speech.work", Trap() if kind == "pickle" else "text")
    redis_client.rpush("rq:queue:speech", "expired")

    assert queue.serializer().grade == grade
