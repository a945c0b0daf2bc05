import json
import sqlite3
from contextlib import closing

import pytest
from django.core.management import get_commands

from fleetwarden import cli
from fleetwarden.management import command_list
from tests.fixtures.installation import only_on_sqlite
from tests.fleetwarden.config.test_settings import LIVE

pytestmark = only_on_sqlite


def test_the_sandbox_notice_leaves_json_clean(installation):
    done = installation.run("status", "--json")
    assert json.loads(done.stdout)["sandbox"] is True
    assert done.stderr.startswith("Sandbox:")


def test_a_bad_setting_is_one_line(new_installation):
    assert "LLM_EXTRA_BODY isn't JSON" in new_installation.refusal("status", LLM_EXTRA_BODY="{")


def test_a_refusal_is_one_line(installation):
    assert "Did you mean mode?" in installation.refusal("policy", "mood=auto")


def test_an_unmigrated_database_names_the_command_to_run(new_installation):
    assert "Run `./run migrate`" in new_installation.refusal("status")


def test_an_unreachable_database_is_one_line_without_its_password(new_installation, closed_port):
    line = new_installation.refusal("status", DATABASE_URL=f"postgres://me:hunter2@127.0.0.1:{closed_port}/fleet")
    assert "refused" in line
    assert "Check DATABASE_URL" in line
    assert "hunter2" not in line


def test_sandbox_data_is_refused_as_live_data(sqlite_installation):
    sqlite_installation.output("status")
    (sqlite_installation.data_dir / "sandbox.sqlite3").rename(sqlite_installation.data_dir / "live.sqlite3")
    assert "holds sandbox data" in sqlite_installation.refusal("status", **LIVE)


def test_a_database_from_a_newer_version_is_refused(sqlite_installation):
    with closing(sqlite3.connect(sqlite_installation.data_dir / "sandbox.sqlite3")) as database, database:
        database.execute(
            "INSERT INTO django_migrations (app, name, applied) VALUES ('fleet', '9999_new', '2030-01-01')"
        )
    assert "A newer Fleetwarden" in sqlite_installation.refusal("status")


def test_the_deployment_checks_pass_with_an_https_address(new_installation):
    said = new_installation.output("check", "--deploy", "--fail-level=DEBUG", PUBLIC_URL="https://fleet.example.com")
    assert "no issues (0 silenced)" in said


def test_a_new_process_masks_the_workers_secrets(installation):
    installation.output("policy", "environment=DB_PASSWORD=canary-0123456789")
    installation.output("feedback", "Is canary-0123456789 right?")
    with closing(sqlite3.connect(installation.data_dir / "sandbox.sqlite3")) as database:
        stored = str(database.execute("SELECT * FROM conversation_message").fetchall())
    assert "Is [redacted] right?" in stored
    assert "canary" not in stored


def test_under_cron_the_first_run_after_an_upgrade_backs_up_migrates_and_watches(sqlite_installation):
    path = sqlite_installation.data_dir / "sandbox.sqlite3"
    sqlite_installation.output("status")
    last = "app = 'fleetwarden' AND name = '0004_find_token_makers'"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM django_migrations WHERE app = 'fleetwarden' AND name >= '0004'")
        database.execute("DROP TABLE fleetwarden_checkresult")
        database.execute("DROP TABLE fleetwarden_backtest")

    sqlite_installation.output("run_agent")

    with closing(sqlite3.connect(path)) as database:
        assert database.execute(f"SELECT 1 FROM django_migrations WHERE {last}").fetchone()
        assert database.execute("SELECT watched_at FROM fleet_fleetstate").fetchone()[0]
    [backup] = (sqlite_installation.data_dir / "backups").iterdir()
    with closing(sqlite3.connect(backup)) as database:
        assert not database.execute(f"SELECT 1 FROM django_migrations WHERE {last}").fetchone()


def test_help_has_a_short_line_for_each_of_our_commands_and_none_that_is_gone(capsys):
    cli.Utility(["fleetwarden", "help"]).execute()
    lines = capsys.readouterr().out.splitlines()

    listed = {line.split()[0] for line in lines if line.startswith("  ")} - command_list.OF_A_CLONE.keys()
    ours = {name for name, app in get_commands().items() if app.partition(".")[0] in cli.OUR_APPS}
    assert ours <= listed <= get_commands().keys()
    assert "makemigrations" not in listed and max(map(len, lines)) <= 82


@pytest.mark.parametrize("arguments", [["--all"], ["--commands"], ["makemigrations"]])
def test_djangos_commands_stay_within_reach(capsys, arguments):
    cli.Utility(["fleetwarden", "help", *arguments]).execute()
    assert "makemigrations" in capsys.readouterr().out
