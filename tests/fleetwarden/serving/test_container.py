"""The Dockerfile and compose.yaml stay in step with the product. No container is started."""

import ipaddress
import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from django.urls import resolve

from fleetwarden.config import variables
from fleetwarden.management.commands import serve

ROOT = Path(__file__).parents[3]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
COMPOSE = yaml.safe_load((ROOT / "compose.yaml").read_text())
SERVER = COMPOSE["services"]["fleetwarden"]
CADDY = COMPOSE["services"]["caddy"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def instruction(name):
    return re.findall(rf"^{name} (.+)", DOCKERFILE, re.MULTILINE)[-1]


def options_of(command):
    assert command[0] == "serve"
    return serve.Command().create_parser("fleetwarden", "serve").parse_args(command[1:])


def test_a_build_gets_all_that_the_wheel_needs_and_nothing_private():
    lines = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    wheel = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", "requirements.txt", *wheel["packages"], *wheel["force-include"]}
    assert lines[0] == "*"
    assert {line[1:] for line in lines if line.startswith("!")} == needed


def test_the_image_runs_our_command_on_our_python_and_not_as_root():
    oldest = PROJECT["project"]["requires-python"].removeprefix(">=")
    assert json.loads(instruction("ENTRYPOINT")) == list(PROJECT["project"]["scripts"])
    assert set(re.findall(r"^FROM (\S+)", DOCKERFILE, re.MULTILINE)) == {f"python:{oldest}-slim"}
    assert int(instruction("USER")) > 0 and f"--uid {instruction('USER')} " in DOCKERFILE


def test_the_health_check_and_caddy_find_the_port_that_is_served():
    health = urlsplit(json.loads(instruction("HEALTHCHECK").partition("CMD")[2])[-1])
    ports = {options_of(command).port for command in (json.loads(instruction("CMD")), SERVER["command"])}
    assert ports == {health.port} == {int(instruction("EXPOSE"))}
    assert f"reverse_proxy fleetwarden:{health.port}\n" in (ROOT / "deploy/Caddyfile").read_text()
    assert resolve(health.path).url_name == "healthz"


def test_only_caddy_reaches_the_server_and_is_believed():
    proxy = ipaddress.ip_address(options_of(SERVER["command"]).proxy)
    [network] = COMPOSE["networks"]["default"]["ipam"]["config"]
    assert str(proxy) == CADDY["networks"]["default"]["ipv4_address"]
    assert proxy in ipaddress.ip_network(network["subnet"]) and proxy not in ipaddress.ip_network(network["ip_range"])
    assert "ports" not in SERVER and SERVER["environment"]["PUBLIC_URL"].startswith("https://")


def test_the_data_outlives_the_container_which_always_comes_back():
    assert all(map(variables.is_ours, SERVER["environment"]))
    assert SERVER["volumes"] == [f"data:{SERVER['environment']['DATA_DIR']}"] == [f"data:{instruction('VOLUME')}"]
    assert SERVER["restart"] == CADDY["restart"] == "unless-stopped"


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose on PATH")
def test_compose_asks_for_a_domain_and_passes_a_password_on_as_typed(tmp_path):
    def config(env):
        (tmp_path / ".env").write_text((ROOT / ".env.example").read_text() + env)
        command = [shutil.which("docker-compose"), "config", "--format", "json"]
        return subprocess.run(command, cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True, text=True)

    shutil.copy(ROOT / "compose.yaml", tmp_path)
    assert "Add a line like DOMAIN=" in config("").stderr

    done = config("DOMAIN=fleet.example.com\nDATA_DIR=/elsewhere\nDEMAND_URL=redis://:pa$word@queue/0\n")
    given = json.loads(done.stdout)["services"]["fleetwarden"]["environment"]
    assert given["DEMAND_URL"].replace("$$", "$") == "redis://:pa$word@queue/0"  # its output doubles each $
    assert (given["PUBLIC_URL"], given["DATA_DIR"]) == ("https://fleet.example.com", "/data")
