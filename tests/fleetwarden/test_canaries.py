"""Secrets are planted wherever the product holds one, and echoed by everything that it listens to."""

import base64
import json
import logging
from io import StringIO

import pytest
from django.apps import apps
from django.core.management import CommandError, call_command
from django.db import OperationalError, connection

from agent import tasks
from agent.triggers import feedback
from fleet.controls import operations, policy
from fleet.core.values.steps import StepKind
from fleet.errors import FleetError
from fleet.ledger.actors import person
from fleet.models import Instance, Policy
from fleet.sandbox.wire import rows
from fleet.text import redaction
from fleetwarden.logs import RedactingFormatter
from tests import site_map
from tests.fixtures.loopback import reply
from tests.fixtures.model import KEY as MODEL_KEY
from tests.fixtures.model import fail
from tests.story import Story, live_settings

# Bare, so that only knowing a secret can mask it, and not the words around it.
HELD = {
    "vast": "c4n4ry1vastkey",
    "database": "c4n4ry2database",
    "queue": "c4n4ry3queue",
    "environment": "c4n4ry4worker",
    "registry": "c4n4ry5registry",
    "model": MODEL_KEY,
}
ECHO = " ".join(HELD.values())
# Nobody echoes these: they are only in Policy's start script, in an alert address and in vast.ai's replies.
UNSPOKEN = ("c4n4ry6script", "c4n4ry7hook", rows.JUPYTER_TOKEN, rows.INSTANCE_API_KEY, rows.ACCOUNT_API_KEY)
WORKER = {
    "environment": f"DB_PASS={HELD['environment']}",
    "registry_login": f"-u ann -p {HELD['registry']} registry.example",
    "start_script": f"login {UNSPOKEN[0]}",
}


@pytest.fixture
def log():
    """What the product's own handler would write."""
    handler = logging.StreamHandler(StringIO())
    handler.setFormatter(RedactingFormatter())
    logging.root.addHandler(handler)
    yield handler.stream
    logging.root.removeHandler(handler)


@pytest.fixture
def planted(db, settings, monkeypatch, world, clock, model, sandbox_server, loopback):
    for name, value in live_settings(sandbox_server, HELD["vast"]).items():
        setattr(settings, name, value)
    settings.DEMAND_URL = settings.DEMAND_URL.replace("://", f"://ann:{HELD['queue']}@")
    settings.ALERT_URLS = [f"{loopback.url.replace('http', 'json')}/{UNSPOKEN[1]}"]
    monkeypatch.setitem(settings.DATABASES["default"], "PASSWORD", HELD["database"])  # the connection is already open
    monkeypatch.setattr(redaction, "_learned", frozenset())
    return Story(world, clock, model, ECHO, **WORKER)


def fail_everywhere(story, settings, server):
    """vast.ai, the queue, the model and the database answer with errors that quote every secret."""
    settings.VAST_URL, settings.DEMAND_URL = (
        server.url,
        f"{server.url.replace('://', '://ann:' + HELD['queue'] + '@')}/q",
    )
    server.answers(reply({"success": False, "error": ECHO, "msg": ECHO}, 400))
    feedback.send("What is wrong?", "operator")
    story.run(fail(401, ECHO))
    operations.act_on(Instance.objects.live().managed().first(), StepKind.DESTROY, person("operator"))
    story.wait(20)
    story.run(fail(400, ECHO))
    with connection.execute_wrapper(lose_the_database):
        tasks.watch_scheduled()


def lose_the_database(*_):
    raise OperationalError(ECHO)


def stored():
    policy = Policy._meta.label
    return {
        each._meta.label: repr(list(each.objects.values())) for each in apps.get_models() if each._meta.label != policy
    }


def printed(*command):
    output = StringIO()
    try:
        call_command(*command, stdout=output, stderr=output)
    except (FleetError, CommandError) as error:
        output.write(str(error))
    return output.getvalue()


def test_no_secret_reaches_a_prompt_a_row_a_log_an_alert_or_a_viewer(planted, settings, loopback, log, client_as):
    story = planted.tell()
    assert story.model.keys == {MODEL_KEY}
    assert any(HELD["environment"] in each.environment.values() for each in story.world.instances.values())
    fail_everywhere(story, settings, loopback)
    viewer = client_as("viewer")
    viewer.defaults["HTTP_AUTHORIZATION"] = f"Bearer {story.token}"
    heard = {
        "prompts": json.dumps(story.model.requests),
        "alerts": " ".join(asked.body.decode() for asked in loopback.asked if UNSPOKEN[1] in asked.path),
        "log": log.getvalue(),
        "report": (settings.DATA_DIR / "fleet-performance.md").read_text(),
        **{name: printed(name) for name in ("status", "policy", "rule", "token", "run_agent", "doctor")},
        **stored(),
        **{url: site_map.content_of(viewer.get(url)) for url in site_map.addresses().values()},
    }
    basic = base64.b64encode(f"ann:{HELD['queue']}".encode()).decode()
    secrets = (*HELD.values(), *UNSPOKEN, basic, story.token, settings.SECRET_KEY)
    assert [(place, secret) for place, text in heard.items() for secret in secrets if secret in text] == []
    # The echo did get to all of these, so the search could have failed.
    reached = ("prompts", "alerts", "log", "status", "conversation.Message", "fleet.LogLine", "fleet.Action", "/admin/")
    assert [place for place in reached if redaction.MASK not in heard[place]] == []


def test_a_server_masks_the_secrets_that_another_process_put_into_policy(yard, api, as_operator, monkeypatch):
    secret, instance = HELD["environment"], yard.worker()
    yard.world.instances[instance.instance_id].planted_log = [secret]
    policy.change(WORKER, "ann")
    for ask in (
        lambda: api.post("/conversation/messages", {"text": secret}, 201)["text"],
        lambda: api.post("/rules", {"kind": "cap", "instances": 9, "reason": secret}, 201)["reason"],
        lambda: (
            as_operator.post(
                "/admin/do/add_note/", {"text": secret, "back": "/admin/agent/knowledgeentry/"}, follow=True
            ).text
        ),
        lambda: as_operator.get(f"/admin/fleet/instance/{instance.id}/vast-logs/").text,
    ):
        monkeypatch.setattr(redaction, "_learned", frozenset())
        assert redaction.MASK in (answer := ask()) and secret not in answer
