"""The start scripts that releases 1 and 2 supplied become presets, and no worker becomes outdated by that."""

import gzip
import json
from importlib import import_module
from pathlib import Path

import pytest
from django.apps import apps

from fleet import store
from fleet.controls import operations
from fleet.errors import FleetError
from fleet.models import FleetState, Instance, Policy
from fleet.workers import assembly, launch

SCRIPTS = json.loads(gzip.decompress(Path(__file__).with_name("start-scripts.json.gz").read_bytes()))
MIGRATION = import_module("fleet.migrations.0019_released_scripts")


@pytest.fixture
def upgrade(yard):
    """Of a fleet with one working instance."""

    def upgrade(script, environment=""):
        yard.set(start_script=script, environment=environment)
        yard.worker()
        version = Policy.current().worker_version
        FleetState.change(health={"proven_version": version}, trend={"one_gpu_version": version})
        MIGRATION.recognise_scripts(apps, None)
        return Policy.current()

    return upgrade


@pytest.mark.parametrize(
    ("script", "preset"),
    [
        ("1/curio-prover.sh", "curio"),
        ("2/curio-prover.sh", "curio"),
        ("2/cuzk.sh", "cuzk"),
        ("2/worker.sh", "generic"),
        ("2/rq.sh", "rq"),
        ("2/celery.sh", "celery"),
        ("2/command.sh", "http"),
    ],
)
def test_a_released_script_becomes_its_preset_and_the_fleet_goes_on(upgrade, yard, script, preset):
    policy = upgrade(SCRIPTS[script])

    snapshot = store.load()
    assert (policy.preset, policy.start_script, launch.start_script(policy)) == (preset, "", assembly.script(preset))
    versions = {Instance.objects.get().version, snapshot.health.proven_version, snapshot.trend.one_gpu_version}
    assert versions == {policy.worker_version} and snapshot.rollout is None
    with pytest.raises(FleetError, match="already runs the current"):
        operations.start_rollout()
    assert yard.rent().status == "done"


@pytest.mark.parametrize("script", [SCRIPTS["2/rq.sh"].replace("--with-scheduler", ""), "prove", ""])
def test_any_other_script_is_left_alone(upgrade, script):
    policy = upgrade(script, "A=1")
    assert (policy.preset, policy.start_script, policy.environment) == ("", script.strip(), "A=1")
    assert Instance.objects.get().version == policy.worker_version


def test_the_shared_script_becomes_the_preset_of_the_queue_whatever_its_line_ends(settings):
    settings.DEMAND_URL = "sql+postgresql://127.0.0.1/jobs"
    assert MIGRATION.preset_of(SCRIPTS["2/command.sh"].replace("\n", "\r\n")) == "sql"


@pytest.mark.parametrize(
    ("script", "environment", "added"),
    [
        ("2/rq.sh", "PRELOAD=model # --serializer json", {"RQ_SERIALIZER": "pickle"}),
        ("2/rq.sh", "RQ_OPTIONS=--serializer json", {"RQ_SERIALIZER": "json"}),
        ("2/rq.sh", 'export RQ_OPTIONS="-v -S rq.serializers.JSONSerializer"', {"RQ_SERIALIZER": "json"}),
        ("2/worker.sh", "JOB_COMMAND=one", {"FLEET_SLOTS": "1"}),
    ],
)
def test_workers_keep_what_they_used(upgrade, script, environment, added):
    assert upgrade(SCRIPTS[script], environment).variables == Policy(environment=environment).variables | added


def test_the_settings_that_last_worked_can_still_be_put_back(yard):
    yard.set(start_script=SCRIPTS["2/rq.sh"], image="speech:1")
    yard.worker()
    FleetState.change(health={"proven_version": Policy.current().worker_version})
    yard.set(start_script=SCRIPTS["2/celery.sh"], image="speech:2")
    proven = FleetState.current().proven_worker
    del proven["preset"]
    FleetState.change(proven_worker=proven)

    MIGRATION.recognise_scripts(apps, None)
    operations.go_back("ann")

    policy = Policy.current()
    assert (policy.preset, policy.image, policy.worker_version) == ("rq", "speech:1", Instance.objects.get().version)
