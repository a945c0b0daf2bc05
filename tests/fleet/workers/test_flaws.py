import re
import time

import pytest

from fleet.models import Instance, Policy
from fleet.workers import flaws

RQ = "RQ_REDIS_URL=rediss://:secret-word@queue.example.com/0\nRQ_SERIALIZER=json"
CLEAR = RQ.replace("rediss", "redis")


def found(preset="", environment="", **fields):
    return " ".join(flaws.of(Policy(preset=preset, environment=environment, **fields)))


@pytest.mark.parametrize(
    ("preset", "environment", "fields", "flaw"),
    [
        ("rq", RQ, {}, ""),
        ("rq", "", {}, "needs RQ_REDIS_URL."),
        ("rq", "RQ_REDIS_URL=\nRQ_SERIALIZER=json", {}, "needs RQ_REDIS_URL."),
        ("rq", "", {"image_variables": "RQ_REDIS_URL RQ_SERIALIZER"}, ""),
        ("rq", "", {"start_script": "rq worker"}, ""),
        ("rq", "RQ_REDIS_URL=rediss://queue", {}, "needs RQ_SERIALIZER"),
        ("rq", "RQ_REDIS_URL=rediss://queue\nRQ_OPTIONS=--serializer json", {}, ""),
        ("rq", RQ.replace("json", "yaml"), {}, "must be json or pickle"),
        ("rq", f"{RQ}\nTUNNEL_TARGET=tunnel@home", {}, "needs TUNNEL_KEY, TUNNEL_HOST_KEY, TUNNEL_FORWARDS."),
        ("celery", "CELERY_APP=a\nCELERY_BROKER_URL=amqps://mq", {}, "a DEMAND_URL that starts with celery+"),
        ("sql", "WORKER_COMMAND=work", {}, "Set PUBLIC_URL"),
        ("generic", "", {}, ""),
        ("generic", "JOB_COMMAND=one", {}, "Set PUBLIC_URL"),
        ("curio", "", {}, "needs CURIO_LAYERS, TUNNEL_TARGET"),
        ("cuzk", "TUNNEL_TARGET=a\nTUNNEL_KEY=b\nTUNNEL_HOST_KEY=c", {}, ""),
    ],
)
def test_what_a_preset_lacks_is_named(settings, preset, environment, fields, flaw):
    settings.DEMAND_URL = "rq+redis://127.0.0.1/0"
    text = found(preset, environment, **fields)
    assert flaw in text and bool(text) == bool(flaw)


@pytest.mark.parametrize(
    ("value", "exposed"),
    [
        ("redis://:secret-word@queue.example.com:6379/0", True),
        ("REDIS://user:secret-word@8.8.8.8", True),
        ("amqp://user:p@ss/w?rd#1@mq.example.com//", True),
        ("pyamqp://user:secret-word@[2001:4860::1]:5672//", True),
        ("redis://queue.example.com/0?password=secret-word", True),
        ("amqps://a:secret-word@one.example.com;amqp://a:secret-word@two.example.com", True),
        ("amqp://a:secret-word@one.example.com;amqp://a:secret-word@10.0.0.1", True),
        ("python work.py --queue 'redis://:secret-word@queue.example.com' --mail a@localhost", True),
        ("db+postgresql+psycopg://a:secret-word@db.example.com/jobs?sslmode=disable", True),
        ("http://worker:secret-word@queue.example.com:8080/jobs", True),
        ("https://worker:secret-word@queue.example.com/jobs", False),
        ("http://queue.example.com:8080/?notify=ops@example.com", False),
        ("postgresql://a:secret-word@db.example.com/jobs", False),
        ("rediss://:secret-word@queue.example.com", False),
        ("redis://queue.example.com", False),
        ("redis://:secret-word@127.0.0.1:6379/0", False),
        ("redis://:secret-word@localhost/0", False),
        ("redis://:secret-word@[::1]:6379", False),
        ("redis://:secret-word@100.64.0.7", False),
        ("redis://:secret-word@queue.tail12.ts.net", False),
    ],
)
def test_a_password_in_the_clear_is_found_in_any_variable_and_never_quoted(value, exposed):
    text = found(environment=f'BROKER="{value}"')
    assert text.startswith("BROKER in Policy's environment would send a password") is exposed
    assert "secret-word" not in text


@pytest.mark.parametrize("unit", ["redis://", "redis://a:", "redis://a:b@[:"])
def test_the_largest_environment_is_checked_quickly(unit):
    began = time.process_time()
    found(environment="A=" + unit * (31_000 // len(unit)))
    assert time.process_time() - began < 1


@pytest.mark.parametrize("page", ["going-live", "demand", "workers"])
def test_the_manuals_examples_have_no_flaw(settings, page):
    settings.PUBLIC_URL = "https://fleet.example.com"
    text = (settings.BASE_DIR / "docs" / f"{page}.md").read_text()
    examples = re.findall(r"policy --preset (\w+)[^'`]*environment='([^']*)'", text)
    assert examples
    for preset, environment in examples:
        settings.DEMAND_URL = f"{preset}+redis://127.0.0.1" if preset in ("rq", "celery") else "https://queue"
        assert not found(preset=preset, environment=environment)


def test_new_settings_with_a_flaw_rent_nothing_until_it_is_mended(yard):
    yard.set(preset="rq")
    yard.world.add_jobs(300, waited_minutes=30)
    yard.wait(5)

    assert not yard.run_planner() and "needs RQ_REDIS_URL" in yard.rent().outcome
    assert not Instance.objects.exists()
    assert yard.alerts()["worker_settings"].severity == "critical"

    yard.set(environment=RQ)
    yard.wait(1)
    assert yard.run_planner() and "worker_settings" not in yard.alerts()


def test_settings_that_have_worked_go_on_with_an_alert_until_they_change(yard, monkeypatch):
    yard.set(preset="rq", environment=CLEAR)
    with monkeypatch.context() as earlier:
        earlier.setattr(flaws, "of", lambda policy: ())
        yard.worker()
    yard.wait(1)

    alert = yard.alerts()["worker_settings"]
    assert (alert.severity, "renting goes on" in alert.text) == ("warning", True)
    assert yard.rent().status == "done"

    yard.set(image="speech:2")
    assert "unencrypted" in yard.rent().outcome
