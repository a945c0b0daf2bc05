import os
import runpy
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.exceptions import ImproperlyConfigured

from fleetwarden.config import data_dir, env_file, variables
from tests.fixtures.installation import ROOT

LIVE = {"VAST_API_KEY": "k" * 32, "DEMAND_URL": "http://127.0.0.1:9/demand"}


@pytest.fixture
def read_settings(monkeypatch, tmp_path):
    def read(file=b"", **environment):
        (tmp_path / ".env").write_bytes(file)
        monkeypatch.setattr(os, "environ", {"ENV_FILE": str(tmp_path / ".env"), "DATA_DIR": str(tmp_path / "d")})
        os.environ.update(environment)
        if b"DATA_DIR" in file:
            del os.environ["DATA_DIR"]
        return runpy.run_path(str(ROOT / "fleetwarden/settings.py"))

    return read


@pytest.mark.parametrize(
    "file",
    [
        b"LLM_MODEL=a model\n",
        b"  export LLM_MODEL = a model  # why\n",
        b'LLM_MODEL="a model" # the "best"\r\n',
        b"# note\r\n\r\nLLM_MODEL= 'a model'\r\n",
        b"LLM_MODEL=old\nLLM_MODEL=a model",
        "LLM_MODEL=\u201ca model\u201d".encode(),
        "LLM_MODEL=a model\r\n".encode("utf-8-sig"),
        "LLM_MODEL=a model\r\n".encode("utf-16"),
    ],
)
def test_the_file_is_read_as_editors_save_it(read_settings, file):
    assert read_settings(file)["LLM_MODEL"] == "a model"


@pytest.mark.parametrize("typed", ['{"a": "#b"}', """'{"a": "#b"}'""", r'"{\"a\": \"#b\"}"'])
def test_json_is_taken_bare_or_quoted(read_settings, typed):
    assert read_settings(f"LLM_EXTRA_BODY={typed}".encode())["LLM_EXTRA_BODY"] == {"a": "#b"}


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (b"A=1\nsk-hunter2", "line 2: write one NAME=value"),
        (b"A=hunter2\x00", "line 1"),
        (b'OPENAI_API_KEY="hunter2\nB="2"', "line 1: the quote around OPENAI_API_KEY"),
        (b"A=hunter2\xe9", "isn't UTF-8"),
    ],
)
def test_a_bad_line_is_named_and_not_quoted(read_settings, file, cause):
    with pytest.raises(ImproperlyConfigured, match=cause) as error:
        read_settings(file)
    assert "hunter2" not in str(error.value)


def test_the_environment_wins_over_the_file_even_when_empty(read_settings):
    file = b"VAST_API_KEY=from-file\nLLM_MODEL=from-file"
    settings = read_settings(file, VAST_API_KEY="", LLM_MODEL="mine")
    assert (settings["SANDBOX"], settings["LLM_MODEL"]) == (True, "mine")


def test_a_relative_data_dir_in_the_file_is_beside_the_file(read_settings, tmp_path):
    assert read_settings(b"DATA_DIR=state")["DATA_DIR"] == tmp_path / "state"


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("OPENAI_API_KEY", ' "sk-1"\r', "sk-1"),
        ("VAST_URL", "HTTP://127.0.0.1:9/api/v0/", "http://127.0.0.1:9"),
        ("OPENAI_BASE_URL", "http://127.0.0.1:9/v1/chat/completions", "http://127.0.0.1:9/v1"),
        ("PUBLIC_URL", "https://Fleet.example.com/admin/", "https://fleet.example.com"),
        ("DEMAND_URL", "http://127.0.0.1:9/demand/", "http://127.0.0.1:9/demand/"),
        ("DEMAND_URL", "postgres://u:p@a,b:5433/y/?load_balance=true", "postgresql://u:p@a,b:5433/y?load_balance=true"),
        ("DEMAND_URL", "postgres://u:p@s/s#%40@a/y", "postgresql://u:p%40s%2Fs%23%40@a/y"),
        ("ALERT_URLS", "a://h?to=x,y, b://h,c://h d://h,", ["a://h?to=x,y", "b://h", "c://h", "d://h"]),
    ],
)
def test_values_are_taken_as_they_were_meant(read_settings, name, typed, meant):
    assert read_settings(**{name: typed})[name] == meant


@pytest.mark.parametrize(
    ("name", "typed", "cause"),
    [
        ("VAST_API_KEY", "hunter2", "DEMAND_URL isn't"),
        ("VAST_API_KEY", "Bearer hunter2", "holds a space"),
        ("OPENAI_API_KEY", "hunter2\u200b", "character that no key has"),
        ("LLM_MODEL", "hunter2\udce9", "isn't UTF-8"),
        ("VAST_URL", "localhost:9", "must start with http"),
        ("HEARTBEAT_URL", "http://h:port/hunter2", "a port from 1"),
        ("HEARTBEAT_URL", "http://[::1/hunter2", "needs a host name"),
        ("PUBLIC_URL", "https://example.com/fleet", "only a scheme, a host and a port"),
        ("DEMAND_URL", "kafka://:hunter2@h", "must start with postgresql://"),
        ("DEMAND_URL", "postgres://u:hunter2/y", "a port from 1"),
        ("DATABASE_URL", "mysql://u:hunter2@h/d", "must look like postgresql://"),
        ("DATABASE_URL", "postgres://u:hunter2@h/", "names no database"),
        ("DATABASE_URL", "postgres://u:hunter2@h/d?ssl_mode=on", 'option "ssl_mode"'),
        ("DATABASE_URL", "postgres://u:hunter2@h/d%", "write % as %25"),
        ("ALERT_URLS", "a://h hunter2@example.com", "entry 2"),
        ("LLM_EXTRA_BODY", "{'a': 'hunter2'}", "at character 2"),
        ("LLM_EXTRA_BODY", "[1]", "JSON object"),
        ("DATA_DIR", os.devnull, "must be a folder"),
        ("ENV_FILE", "/no/such/file", "doesn't exist"),
    ],
)
def test_a_bad_value_names_its_variable_and_cause_but_no_secret(read_settings, name, typed, cause):
    with pytest.raises(ImproperlyConfigured, match=f"^{name}.*{cause}") as error:
        read_settings(**{name: typed})
    assert "hunter2" not in str(error.value)


def test_a_database_url_keeps_an_odd_password_and_its_options(read_settings):
    url = "postgres://me:a+b@c/d%e9@db:5433/fleet/?load_balance=true&sslmode=require"
    database = read_settings(DATABASE_URL=url)["DATABASES"]["default"]
    parts = [database[part] for part in ("USER", "PASSWORD", "HOST", "PORT", "NAME")]
    assert parts == ["me", "a+b@c/d%e9", "db", "5433", "fleet"]
    assert database["OPTIONS"]["sslmode"] == "require"


def test_sandbox_and_live_have_a_file_each_and_only_the_owner_reads_anything(read_settings, tmp_path):
    read_settings()
    (tmp_path / "d/live.sqlite3").touch(mode=0o644)
    read_settings(**LIVE)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "d", *tmp_path.glob("d/*"))}
    assert modes == {"d": 0o700, "sandbox.sqlite3": 0o600, "live.sqlite3": 0o600, "secret_key": 0o600}


def test_the_example_file_changes_nothing_and_mentions_every_variable():
    example = ROOT / ".env.example"
    assert not any(env_file.read(example).values())
    for name in variables.NAMES:
        assert f"{name}=" in example.read_text()
        assert f"`{name}`" in (ROOT / "docs/settings.md").read_text()


def test_servers_that_start_together_agree_on_one_secret_key(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        keys = set(pool.map(data_dir.secret_key, [tmp_path] * 8))
    assert keys == {data_dir.secret_key(tmp_path)}
    assert len(keys.pop()) >= 50
