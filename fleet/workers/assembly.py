"""Puts a preset's start script together from the files in `scripts/`, small enough for vast.ai."""

import ast
import base64
import io
import tokenize
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

SCRIPTS = Path(__file__).with_name("scripts")
SHARED = ("shared.sh", "tunnel.sh", "check_in.sh")
TUNNEL_LOGIN = ("TUNNEL_TARGET", "TUNNEL_KEY", "TUNNEL_HOST_KEY")


@dataclass(frozen=True)
class Runtime:
    shell: str
    needs: tuple[str, ...]  # the variables without which it can't start
    modules: tuple[str, ...] = ()  # Python files, like slot.py or rq_worker.py: fleetwarden_slot, fleetwarden_rq


_COMMAND = Runtime("command.sh", ("WORKER_COMMAND", "FLEET_CHECKIN_URL"))
_KEEPING = ("request.py", "slot.py", "leases.py")
RUNTIMES = {
    "rq": Runtime("rq.sh", ("RQ_REDIS_URL", "FLEET_QUEUES"), (*_KEEPING, "rq_worker.py")),
    "celery": Runtime(
        "celery.sh",
        ("CELERY_APP", "CELERY_BROKER_URL", "FLEET_QUEUES"),
        (*_KEEPING, "redis_holds.py", "amqp_holds.py", "celery_worker.py"),
    ),
    "redis": _COMMAND,
    "sql": _COMMAND,
    "prometheus": _COMMAND,
    "http": _COMMAND,
    "generic": Runtime("job.sh", ("JOB_COMMAND", "FLEET_CHECKIN_URL")),
    "curio": Runtime("curio.sh", ("CONTAINER_ID", "CURIO_LAYERS", *TUNNEL_LOGIN, "TUNNEL_FORWARDS")),
    "cuzk": Runtime("cuzk.sh", ("CONTAINER_ID", *TUNNEL_LOGIN)),
}


@cache
def script(preset: str) -> str:
    runtime = RUNTIMES[preset]
    parts = map(_shell, (*SHARED, runtime.shell))
    body = "\n".join([f"needs='{' '.join(runtime.needs)}'", *parts, "main"])
    if runtime.modules:
        body = f"program={preset}\narchive='{_archive(body, runtime.modules)}'\n{_shell('unpack.sh')}"
    return f"#!/bin/sh\nstate=$(mktemp -d)\n{body}\n"


def _shell(file: str) -> str:
    """Without comments and indentation."""
    lines = (line.strip() for line in (SCRIPTS / file).read_text("utf-8").splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def _archive(shell: str, modules: tuple[str, ...]) -> str:
    """What unpack.sh reads. Its alphabet has no quotation mark."""
    parts = ["start.sh", shell]
    for file in modules:
        name = file.removesuffix(".py").removesuffix("_worker")
        source = _bare((SCRIPTS / file).read_text("utf-8"))
        parts += [f"fleetwarden_{name}.py", source.replace("from fleet.workers.scripts.", "from fleetwarden_")]
    return base64.b85encode(zlib.compress("\0".join(parts).encode(), 9)).decode()


def _bare(source: str) -> str:
    """Without comments and docstrings. Each line keeps its number, so that a traceback points into our file."""
    lines = source.splitlines()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column].rstrip()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            docstring = node.body[0]
            rows = range(docstring.lineno - 1, docstring.end_lineno or docstring.lineno)
            lines[rows.start : rows.stop] = [" " * docstring.col_offset + '""'] + [""] * (len(rows) - 1)
    return "\n".join(lines) + "\n"
