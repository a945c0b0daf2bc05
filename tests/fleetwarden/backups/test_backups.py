import json
import re
import shutil
import sqlite3
import stat
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.fixtures.installation import ROOT, only_on_postgres, only_on_sqlite
from tests.fleetwarden.config.test_settings import LIVE

INSTANCES = "SELECT instance_id, label, owner FROM fleet_instance WHERE phase <> 'gone' ORDER BY id"


@contextmanager
def connected(installation):
    if url := installation.variables.get("DATABASE_URL"):
        database = psycopg.connect(url)
    else:
        database = sqlite3.connect(installation.data_dir / "sandbox.sqlite3")
    with closing(database):
        yield database


def limits(installation):
    with connected(installation) as database:
        return database.execute("SELECT mode, max_instances FROM fleet_policy").fetchone()


@pytest.fixture
def backup(installation):
    """Taken in auto mode with max_instances 7, while another connection is halfway through changing that."""
    installation.output("policy", "max_instances=7")
    with connected(installation) as database:
        database.execute("UPDATE fleet_policy SET max_instances = 99")
        path = Path(installation.output("backup"))
        database.commit()
    return path


def test_a_restore_brings_back_the_data_paused_and_keeps_what_it_replaced(installation, backup):
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert limits(installation) == ("auto", 99)

    said = installation.output("restore", backup, answer="yes\n")
    assert "the fleet is paused" in said and "max_instances=7" in said
    assert limits(installation) == ("paused", 7)

    [replaced] = set(backup.parent.iterdir()) - {backup}
    installation.output("restore", replaced, "--noinput")
    assert limits(installation) == ("paused", 99)


def test_a_backup_put_in_place_by_hand_starts_paused_once(installation, backup, request):
    if backup.suffix == ".sql":
        url = installation.variables["DATABASE_URL"] = request.getfixturevalue("empty_database")
        subprocess.run(["psql", "--quiet", "--set=ON_ERROR_STOP=1", f"--file={backup}", url], check=True)
    else:
        shutil.copy(backup, installation.data_dir / "sandbox.sqlite3")
    assert json.loads(installation.output("status", "--json"))["mode"] == "paused"
    installation.output("policy", "mode=approve")
    assert json.loads(installation.output("status", "--json"))["mode"] == "approve"


def test_a_restore_that_is_unwanted_or_unsafe_changes_nothing(installation, backup):
    cut = backup.with_name("cut")
    cut.write_bytes(backup.read_bytes()[: backup.stat().st_size // 2])
    assert str(cut) in installation.refusal("restore", cut, "--noinput")
    assert "holds sandbox data" in installation.refusal("restore", backup, "--noinput", **LIVE)
    assert "Nothing was restored" in installation.refusal("restore", backup)
    assert "never replaces a file" in installation.refusal("backup", cut)
    assert limits(installation) == ("auto", 99)


@only_on_sqlite
def test_a_damaged_sqlite_file_is_named_and_can_be_restored_over(sqlite_installation):
    installation, file = sqlite_installation, sqlite_installation.data_dir / "sandbox.sqlite3"
    backup = installation.output("backup")
    file.write_bytes(b"damaged" * 1000)
    assert "file is not a database" in installation.refusal("status")
    installation.output("restore", backup, "--noinput")
    assert limits(installation)[0] == "paused"
    assert [path.read_bytes()[:7] for path in file.parent.glob("*.damaged-*")] == [b"damaged"]


@only_on_postgres
def test_data_moved_from_sqlite_as_the_manual_says_still_owns_its_instances(sqlite_installation, empty_database):
    installation = sqlite_installation
    installation.output("run_agent")
    with connected(installation) as database:
        rented = database.execute(INSTANCES).fetchall()
    [dump] = re.findall(r"^fleetwarden (dumpdata .*)", (ROOT / "docs/operations.md").read_text(), re.MULTILINE)
    installation.output(*dump.split())

    installation.variables["DATABASE_URL"] = empty_database
    installation.output("migrate")
    installation.output("loaddata", "moved.json")
    installation.output("run_agent")
    with connected(installation) as database:
        assert rented and database.execute(INSTANCES).fetchall()[: len(rented)] == rented
