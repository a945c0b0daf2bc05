"""Uses an installed Fleetwarden from empty folders, as a new user would. Run it with that installation's Python."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urljoin

import requests

COMMAND = Path(sys.executable).with_name("fleetwarden")


def main(home: Path) -> None:
    os.environ.pop("DATA_DIR", None)
    os.environ["HOME"] = str(home)
    with subprocess.Popen([COMMAND, "serve", "--port", "0"], cwd=home, stdout=subprocess.PIPE, text=True) as server:
        try:
            browse(*read_greeting(server))
        finally:
            server.terminate()
            server.communicate(timeout=60)
    assert server.returncode == 0, f"serve exited with {server.returncode}"
    elsewhere = home / "elsewhere"
    elsewhere.mkdir()
    subprocess.run([COMMAND, "run_agent", "--force"], cwd=elsewhere, check=True)
    subprocess.run([COMMAND, "doctor"], cwd=elsewhere, check=True)
    assert json.loads(subprocess.check_output([COMMAND, "status", "--json"], cwd=elsewhere))["watched_at"]
    check_nothing_is_left_out()


def read_greeting(server: subprocess.Popen) -> tuple[str, str]:
    greeting = ""
    for line in server.stdout:
        greeting += line
        if url := re.search(r"http://\S+", line):
            return url[0], re.search(r"Password: (\S+)", greeting)[1]
    sys.exit(f"serve ended early:\n{greeting}")


def browse(url: str, password: str) -> None:
    browser = requests.Session()
    login = browser.get(url, timeout=60)
    form = {"username": "admin", "password": password, "csrfmiddlewaretoken": browser.cookies["csrftoken"]}
    dashboard = browser.post(login.url, form, timeout=60)
    assert dashboard.ok and "login" not in dashboard.url, f"{dashboard.status_code} at {dashboard.url}"
    files = re.findall(r'"(/static/[^"]+)"', dashboard.text)
    assert files
    for file in files:
        browser.get(urljoin(url, file), timeout=60).raise_for_status()


def check_nothing_is_left_out() -> None:
    import fleetwarden

    installed, checkout = Path(fleetwarden.__file__).parents[1], Path(__file__).resolve().parents[1]
    folders = ["fleetwarden", "agent", "fleet", "conversation", "templates", "docs"]
    for name in subprocess.check_output(["git", "ls-files", *folders], cwd=checkout, text=True).splitlines():
        assert (installed / re.sub("^(templates|docs)", r"fleetwarden/\1", name)).exists(), f"The wheel lacks {name}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
