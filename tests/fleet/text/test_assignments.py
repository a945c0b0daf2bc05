import re
from importlib import import_module
from io import StringIO

import pytest
from django.apps import apps
from dotenv import dotenv_values
from hypothesis import example, given
from hypothesis import strategies as st

from fleet.errors import FleetError
from fleet.models import FleetState, Instance, Policy
from fleet.text import assignments
from fleetwarden.config import env_file
from tests.fleet.text.properties import answers_in_time, jumbles, seeded

TO_RELEASE_2 = import_module("fleet.migrations.0004_quote_environment")
TO_DOTENV = import_module("fleet.migrations.0025_environment_for_dotenv")
QUOTED_IN_RELEASE_2 = re.compile(
    r"""(["'\u201c\u2018])((?:\\"|.)*?)(?:\1|[\u201d\u2019](?!.*\1$))(?:\s*#[^"']*|\s+#.*)?"""
)
STRAY_COMMA = 'CONFIG="{' + ", ".join(rf"\"key{n}\": \"v\"" for n in range(40)) + '}",'
AWKWARD = " \t#\"'\\an=$\u201c\u201d\u2018\u2019"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a b # why", "a b"),
        ("a#b", "a#b"),
        ("'a # b'", "a # b"),
        ("$HOME ${X}", "$HOME ${X}"),
        (r"'C:\new'", r"C:\new"),
        (r'"two\nlines"', "two\nlines"),
        ('"two\nlines"', "two\nlines"),
        (r'"say \"hi\" # now"', 'say "hi" # now'),
        ("\u201cé€ñ!#$%^&*\u201d", "é€ñ!#$%^&*"),
        ("", ""),
    ],
)
def test_policy_and_the_env_file_read_a_line_alike(tmp_path, typed, meant):
    (tmp_path / ".env").write_text(f"# don't\nA={typed}\nB=1", encoding="utf-8")

    assert env_file.read(tmp_path / ".env") == {"A": meant, "B": "1"}
    assert Policy(environment=f"A={typed}").variables == {"A": meant}


@seeded
@given(st.text(" \t\r#\"'\\a=$\u201c\u201d", max_size=8))
@example("a\u201d # b")
def test_a_value_of_release_1_means_after_the_migrations_what_it_meant_before(stored):
    value = stored.strip()
    meant = value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value

    assert assignments.read(TO_DOTENV.rewritten(TO_RELEASE_2.quoted(f"A={stored}"))) == {"A": meant}


@seeded
@given(st.sampled_from("\"'\u201c\u2018"), st.text(AWKWARD, max_size=7), st.sampled_from(['"', "'", "\u201d", '" # x']))
def test_a_quoted_value_of_release_2_means_what_it_meant(opening, inside, closing):
    value = opening + inside + closing
    quoted = QUOTED_IN_RELEASE_2.fullmatch(value)

    read = assignments.read(f"{TO_DOTENV.rewritten(f'A={value}')}\nB='1'")

    assert read["B"] == "1"
    if quoted:
        assert read["A"] == (quoted[2].replace('\\"', '"') if opening == '"' else quoted[2])


@pytest.mark.parametrize(
    ("migrate", "stored", "meant"),
    [(TO_RELEASE_2.quote_environment, "red #1", "red #1"), (TO_DOTENV.rewrite_environment, r'"C:\new"', r"C:\new")],
)
def test_a_migration_leaves_the_running_workers_up_to_date(yard, migrate, stored, meant):
    Policy.objects.update(environment=f"PLAIN=1\nA={stored}")
    yard.worker()
    before = Policy.current().worker_version
    FleetState.change(rollout={"version": before}, health={"proven_version": before})

    migrate(apps, None)

    policy = Policy.current()
    state = FleetState.current()
    assert policy.variables == {"PLAIN": "1", "A": meant}
    versions = {Instance.objects.get().version, state.rollout["version"], state.health["proven_version"]}
    assert versions == {policy.worker_version} != {before}


@pytest.mark.parametrize("line", [STRAY_COMMA, "A='it's'", "A=\u201ca #b\u201d", 'A="open', "just words", "A", "1A=2"])
def test_a_line_that_cannot_be_read_is_named(line):
    with pytest.raises(assignments.BadLine) as refusal:
        assignments.read(f"# top\r\nB=1\n\n  \n{line}\nC=2")

    assert refusal.value.number == 5


@seeded
@given(st.text(" \t\n#\"'\\an=$", max_size=8))
def test_what_is_read_is_what_python_dotenv_reads(value):
    text = f"A={value}\nB=1"
    try:
        read = assignments.read(text)
    except assignments.BadLine:
        return
    assert read == dotenv_values(stream=StringIO(text), interpolate=False)


@seeded
@given(jumbles("A=", '"', "'", '\\"', "\\", " ", "#", "\n", ",", "x", "export "))
@example(STRAY_COMMA)
def test_any_text_is_read_and_migrated_in_time(text):
    assert answers_in_time(assignments.read, text)
    assert answers_in_time(TO_DOTENV.upgraded, {"environment": text})


def test_an_argument_given_twice_is_refused():
    assert assignments.arguments(["Max-Instances=2", "a=b=c"]) == {"max_instances": "2", "a": "b=c"}
    with pytest.raises(FleetError, match="days is given twice"):
        assignments.arguments(["days=mon", "days=fri"])
