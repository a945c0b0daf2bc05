import pkgutil
from importlib import import_module

import pytest
from django.apps import apps
from hypothesis import example, given
from hypothesis import strategies as st

from fleet import migrations
from fleet.models import FleetState, Instance, Policy
from fleet.text import assignments
from fleetwarden.config import env_file

[MIGRATION] = (
    import_module(f"fleet.migrations.{module.name}")
    for module in pkgutil.iter_modules(migrations.__path__)
    if module.name.endswith("quote_environment")
)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a b # why", "a b"),
        ("a#b", "a#b"),
        ("'a # b'", "a # b"),
        ("$HOME ${X}", "$HOME ${X}"),
        (r'"C:\new\\x"', r"C:\new\\x"),
        (r"'it's'", "it's"),
        (r'"say \"hi\" # now"', 'say "hi" # now'),
        ("\u201cé€ñ!#$%^&*\u201d", "é€ñ!#$%^&*"),
        ("", ""),
    ],
)
def test_policy_and_the_env_file_read_a_line_alike(tmp_path, typed, meant):
    (tmp_path / ".env").write_text(f"# don't\nA={typed}\nB=1", encoding="utf-8")

    assert env_file.read(tmp_path / ".env") == {"A": meant, "B": "1"}
    assert Policy(environment=f"A={typed}").variables == {"A": meant}


@given(st.text(" \t\r#\"'\\a=$\u201c\u201d", max_size=8))
@example("a\u201d # b")
def test_a_stored_value_means_after_the_migration_what_it_meant_before(stored):
    value = stored.strip()
    meant = value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value

    assert assignments.read(MIGRATION.quoted(f"A={stored}")) == {"A": meant}


def test_the_migration_leaves_the_running_workers_up_to_date(yard):
    Policy.objects.update(environment="PLAIN=1\nCOLOUR=red #1")
    yard.worker()
    before = Policy.current().worker_version
    FleetState.change(rollout={"version": before}, health={"proven_version": before})

    MIGRATION.quote_environment(apps, None)

    policy, state = Policy.current(), FleetState.current()
    assert policy.environment == 'PLAIN=1\nCOLOUR="red #1"'
    versions = {Instance.objects.get().version, state.rollout["version"], state.health["proven_version"]}
    assert versions == {policy.worker_version}
