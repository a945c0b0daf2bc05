import ast
import subprocess

import pytest

from fleet.models.policy_checks import MAX_SCRIPT_CHARS
from fleet.workers import assembly


@pytest.mark.parametrize("preset", assembly.RUNTIMES)
def test_each_script_is_sound_shell_within_vast_ais_limit(preset):
    script = assembly.script(preset)
    assert script.isascii() and len(script) <= MAX_SCRIPT_CHARS
    subprocess.run(["sh", "-n", "-c", script], check=True)


@pytest.mark.parametrize("file", sorted(assembly.SCRIPTS.glob("*.py")), ids=lambda file: file.name)
def test_a_module_loses_only_its_comments_and_docstrings_and_suits_an_old_python(file):
    def statements(source):
        nodes = ast.walk(ast.parse(source, feature_version=(3, 8)))
        return [(type(node), node.lineno) for node in nodes if isinstance(node, ast.stmt)]

    source = file.read_text()
    assert statements(assembly._bare(source)) == statements(source)
    assert ast.get_docstring(ast.parse(assembly._bare(source))) in (None, "")
