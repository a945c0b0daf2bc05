"""vast.ai's own CLI against `manage.py sandbox`. It exits 0 on errors, so only its output counts."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from fleet.sandbox import store


@pytest.fixture
def served(settings, data_dir):
    environment = {**os.environ, "DJANGO_SETTINGS_MODULE": "fleetwarden.settings", "DATA_DIR": str(data_dir)}
    command = [sys.executable, "manage.py", "sandbox", "--port", "0"]
    with subprocess.Popen(command, cwd=settings.BASE_DIR, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(match[1] for line in server.stdout if (match := re.search(r"VAST_URL=(\S+)", line)))
        finally:
            server.send_signal(signal.SIGTERM)


@pytest.fixture
def vastai(served, tmp_path):
    assert served.startswith("http://127.0.0.1:")
    environment = {"VAST_URL": served, "VAST_API_KEY": "fake", "VASTAI_NO_UPDATE_CHECK": "1", "HOME": str(tmp_path)}

    def run(*arguments):
        command = [os.environ["VASTAI_CLI"], *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=True).stdout

    return run


@pytest.mark.skipif(not os.environ.get("VASTAI_CLI"), reason="needs VASTAI_CLI, the path of vast.ai's own CLI")
def test_the_official_cli_searches_creates_lists_and_destroys(vastai):
    query = "gpu_name=RTX_4090 num_gpus=1 cpu_ram>=240 reliability>0.95"
    offers = json.loads(vastai("search", "offers", query, "--order", "dph", "--raw"))
    assert {(offer["gpu_name"], offer["num_gpus"]) for offer in offers} == {("RTX 4090", 1)}
    assert min(offer["cpu_ram"] for offer in offers) >= 240_000
    assert offers == sorted(offers, key=lambda offer: offer["dph_total"])

    options = ("--image", "prover:1", "--disk", 40, "--label", "by-cli", "--env", "-e A=1", "--raw")
    instance_id = json.loads(vastai("create", "instance", offers[0]["id"], *options))["new_contract"]
    [row] = json.loads(vastai("show", "instances", "--raw"))
    assert (row["id"], row["label"], row["extra_env"]) == (instance_id, "by-cli", {"A": "1"})

    vastai("destroy", "instance", instance_id, "-y")
    with store.opened() as world:
        assert (world.instances, [instance.id for instance in world.destroyed]) == ({}, [instance_id])
