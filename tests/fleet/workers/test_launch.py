from io import StringIO

import pytest
from django.core.management import call_command

from fleet.controls import policy
from fleet.ledger import executors
from fleet.models import Policy
from fleet.workers import assembly, launch

RQ = "RQ_REDIS_URL=rediss://queue.example.com\nRQ_SERIALIZER=json"


def test_every_preset_has_a_script():
    assert policy.PRESETS.keys() == assembly.RUNTIMES.keys()


def test_a_fix_to_our_script_reaches_the_next_launch_and_outdates_no_worker(yard, monkeypatch):
    yard.set(**policy.PRESETS["rq"], environment=RQ)
    first = yard.worker()
    assert executors._launch_spec(first).start_script == assembly.script("rq")

    monkeypatch.setattr(assembly, "script", lambda preset: "mended")
    second = yard.rent().instance
    assert executors._launch_spec(second).start_script == "mended"
    assert first.version == second.version == Policy.current().worker_version


def test_a_launch_says_where_vast_ai_is_and_whether_to_retry(yard, settings):
    instance = yard.rent().instance
    settings.PUBLIC_URL = "http://127.0.0.1:1"
    assert "FLEET_VAST_URL" not in executors._launch_spec(instance).environment

    yard.set(retry_lost_jobs=False)
    settings.SANDBOX = False
    settings.VAST_URL = "http://127.0.0.1:2"
    variables = executors._launch_spec(instance).environment
    assert (variables["FLEET_VAST_URL"], variables["FLEET_RETRY_LOST_JOBS"]) == ("http://127.0.0.1:2", "0")


@pytest.mark.parametrize(
    ("arguments", "script", "warning"),
    [
        (["--preset", "rq"], assembly.script("rq"), "Nothing is rented with these settings"),
        (["--preset", "rq", f"environment={RQ}"], assembly.script("rq"), ""),
        (["--preset", "rq", "start_script=mine"], "mine", "runs in place of the preset's"),
        (["--preset", "curio"], "earlier", "runs in place of the preset's"),
        (["--preset", "generic", "start_script="], "", ""),
        (["--preset", "generic", "start_script=", "environment=JOB_COMMAND=one"], assembly.script("generic"), ""),
        (["--preset", "curio", "preset=", "start_script="], "", ""),
    ],
    ids=lambda value: str(value)[:50],
)
def test_the_command_chooses_the_script_and_says_what_stands_in_its_way(db, arguments, script, warning):
    policy.change({"start_script": "earlier"}, "ann")
    said = StringIO()
    call_command("policy", *arguments, stdout=StringIO(), stderr=said)

    assert launch.start_script(Policy.current()) == script
    further = said.getvalue().strip()
    assert warning in further and bool(warning) == bool(further)
