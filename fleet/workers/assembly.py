"""Puts a preset's start script together from the files in `scripts/`, small enough for vast.ai."""

import ast
import base64
import io
import tokenize
import zlib
from functools import cache
from pathlib import Path

MAX_SCRIPT_CHARS = 16_384
SCRIPTS = Path(__file__).with_name("scripts")


@cache
def script(preset: str) -> str:
    parts = [_shell("shared.sh")]
    if (SCRIPTS / f"{preset}_worker.py").exists():
        parts.append(_module(f"{preset}_worker.py", f"fleetwarden_{preset}"))
    return "\n".join(["#!/bin/sh", *parts, _shell(f"{preset}.sh"), "main\n"])


def _shell(file: str) -> str:
    """Without comments and indentation. So no string in these files may span lines."""
    lines = (line.strip() for line in (SCRIPTS / file).read_text("utf-8").splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def _module(file: str, name: str) -> str:
    """Shell that writes a Python module. The module unpacks itself, so the image needs no tool for that."""
    packed = base64.b64encode(zlib.compress(_bare((SCRIPTS / file).read_text("utf-8")).encode(), 9)).decode()
    code = f'import base64,zlib;exec(compile(zlib.decompress(base64.b64decode("{packed}")),"{file}","exec"))'
    return f"echo '{code}' >\"$FLEET_STATE/{name}.py\""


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
