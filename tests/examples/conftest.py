import os
import signal
import subprocess
from contextlib import ExitStack, suppress

import pytest


@pytest.fixture
def examples(pytestconfig):
    return pytestconfig.rootpath / "examples"


@pytest.fixture
def start(tmp_path):
    """Starts a process in a scratch folder, and ends it and its children after the test."""

    def end(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    with ExitStack() as stack:

        def start(*command, **variables):
            environment = {"PATH": os.environ["PATH"], "TMPDIR": str(tmp_path), **variables}
            process = subprocess.Popen(
                command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
            )
            stack.enter_context(process)
            stack.callback(end, process)
            return process

        yield start
