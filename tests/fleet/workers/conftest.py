import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from fleet import checkin
from fleet.models import Instance, LogLine
from fleet.workers import assembly
from tests.fixtures.installation import eventually
from tests.fixtures.queue_servers import PATH, program

SLEEP = shutil.which("sleep")
STAY = f"exec {SLEEP} 600"
# All that an image with Python needs besides it.
BASIC_TOOLS = "sh cat cut date grep mkfifo mktemp mv printenv rm sed seq tail tee wc"


class Host:
    """A container in a scratch folder, where no `sleep` takes more than a moment."""

    def __init__(self, folder, spawn):
        self.folder = folder
        self._spawn = spawn
        (folder / "bin").mkdir()
        self.variables = {"FLEET_WORKER_NAME": "fw-abc-1", "GPU_COUNT": "1", "PATH": f"{folder / 'bin'}:{PATH}"}
        self.stand_in(sleep=f"exec {SLEEP} 0.03")

    def stand_in(self, **programs):
        for name, script in programs.items():
            (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.folder / "bin" / name).chmod(0o755)

    def has_only(self, *programs):
        for name in (*BASIC_TOOLS.split(), *programs):
            (self.folder / "bin" / name).symlink_to(program(name))
        self.variables["PATH"] = str(self.folder / "bin")

    def run(self, preset, shell="sh", **variables):
        return self._spawn(shell, "-c", assembly.script(preset), **self.variables | variables)

    def lines(self, name, at_least=0):
        def read():
            return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

        eventually(lambda: len(read()) >= at_least)
        return read()


class Server:
    """What a live Fleetwarden has heard from its one instance."""

    def said(self, **expected):
        said = Instance.objects.get().check_in or {}
        return all(said.get(field) == value for field, value in expected.items())

    def log(self):
        return list(LogLine.objects.order_by("id").values_list("text", flat=True))

    def await_check_ins(self, count=3):
        seen = set()
        eventually(lambda: seen.add((Instance.objects.get().check_in or {}).get("at")) or len(seen) > count)

    def set_phase(self, phase):
        Instance.objects.update(phase=phase)


@pytest.fixture
def host(tmp_path, spawn):
    program("curl")
    return Host(tmp_path, spawn)


@pytest.fixture
def server(host, live_server, warming_instance, settings, monkeypatch):
    settings.PUBLIC_URL = live_server.url
    monkeypatch.setattr("fleet.checkin.reports.GAP", timedelta())
    host.variables |= checkin.environment(warming_instance().label)
    return Server()


def has_ended(pid):
    return not Path(f"/proc/{pid}").exists()
