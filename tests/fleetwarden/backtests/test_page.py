"""The backtest's page. Those that replay do so on a real server, since the replay is a process of its own."""

import re
from datetime import datetime, timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from playwright.sync_api import expect

from fleet.backtest.traces import read_csv
from fleet.backtest.traces.table import MOST_BYTES
from fleet.controls import pools
from fleetwarden.backtests import orders, running
from fleetwarden.models import Backtest
from tests.fixtures.forms import send
from tests.fixtures.installation import eventually, processes
from tests.fixtures.pages import press, text_of

URL = "/admin/backtest/"


def counts(minutes, rows=4, layout="%Y-%m-%d %H:%M"):
    times = (datetime(2026, 3, 2) + timedelta(minutes=minutes * row) for row in range(rows))  # noqa: DTZ001
    return "\n".join(["time,jobs", *(f"{at:{layout}},{40 + 7 * (at.hour % 2)}" for at in times)])


def upload(text):
    return SimpleUploadedFile("jobs.csv", text.encode())


@pytest.fixture
def unattended(monkeypatch, db, clock):
    """No process is started."""
    monkeypatch.setattr(running, "_attend", lambda backtest: None)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        (counts(60), "60"),
        (counts(1440, layout="%Y-%m-%d"), "1,440"),
        ("id,posted\n1,2026-03-02\n2,2026-03-02\n3,2026-03-04\n4,2026-03-05", "1,440"),
        (counts(15), ""),
        ("id,posted\n1,2026-03-02 10:00:07\n2,2026-03-02 14:00:07", ""),
    ],
)
def test_periods_longer_than_the_wait_are_pointed_out(tmp_path, text, minutes):
    (tmp_path / "jobs.csv").write_text(text)
    warning = read_csv(tmp_path / "jobs.csv").first(2).scaled(50).too_coarse_for(15)
    assert re.findall(r"last (\S+) minutes", warning) == [minutes] * bool(minutes)


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ({"source": "file"}, "Choose a file"),
        ({"source": "file", "file": upload("")}, "empty"),
        ({"file": upload(counts(5))}, "You chose a file, but other demand"),
        ({"days": "400"}, "less than or equal to 366"),
        ({"max_wait_minutes": "soon"}, "number"),
        ({"changes": "max_usd_per_dya=5"}, "max_usd_per_day"),
        ({"changes": "mode=observe"}, "Leave mode out"),
        ({"changes": "environment=A=secret"}, "secrets"),
        ({"max_wait_minutes": "5", "changes": "max_wait_minutes=6"}, "given twice"),
    ],
)
def test_bad_input_starts_nothing(unattended, as_operator, typed, problem):
    assert problem in text_of(send(as_operator, as_operator.get(URL), **typed))
    assert not Backtest.objects.exists()


def test_only_this_page_takes_a_large_file_and_only_up_to_the_limit(unattended, as_operator):
    form = as_operator.get(URL)
    assert "20 MB at most" in text_of(send(as_operator, form, source="file", file=upload("x" * (MOST_BYTES + 1))))
    assert as_operator.post(URL, CONTENT_LENGTH=2 * MOST_BYTES).status_code == 413
    assert as_operator.post("/admin/going-live/", {"file": upload("x" * 2**21)}).status_code == 413
    assert "Reading the demand" in text_of(send(as_operator, form, source="file", file=upload("x" * 2**21)))


def test_one_runs_at_a_time_and_a_silent_one_is_interrupted(unattended, as_operator, clock):
    first = send(as_operator, as_operator.get(URL))
    assert "only one runs at a time" in text_of(send(as_operator, as_operator.get(URL)))
    clock.sleep(30)
    polled = as_operator.get(first.request["PATH_INFO"], headers={"HX-Request": "true"})
    assert polled.status_code == 286 and "interrupted" in text_of(polled)
    assert "Reading the demand" in text_of(send(as_operator, as_operator.get(URL)))
    assert [each.state for each in Backtest.objects.all()] == ["running", "interrupted"]


def test_a_file_can_be_used_again_and_goes_with_its_last_backtest(unattended, as_operator, monkeypatch):
    def run(url=URL, **typed):
        send(as_operator, as_operator.get(url), **typed)
        latest = Backtest.objects.first()
        assert "operator stopped it" in press(as_operator, f"{URL}{latest.pk}/stop/")
        return latest

    monkeypatch.setattr(running, "KEPT", 1)
    pools.add("render", {}, "ann")
    first = run(source="file", file=upload(counts(5)))
    again = run(f"/pools/render{URL}?like={first.pk}", max_wait_minutes="1 h", gpu_share="40%")
    request = orders.request_of(again.order)
    setup = request.setup()
    assert (again.pool, setup.policy.max_wait_minutes, setup.gpu_share) == ("render", 60, 0.4)
    run(source="shape")
    assert not request.csv.exists() and Backtest.objects.count() == 1


def test_a_file_is_replayed_by_a_process_that_ends_with_it_or_with_the_server(installation, chromium, tmp_path):
    def children():
        return [pid for pid, parent, _ in processes() if parent == server.process.pid]

    def start_a_long_one():
        page.goto(URL)
        page.get_by_label("A made-up daily cycle").check()
        page.get_by_label("Days").fill("300")
        page.get_by_role("button", name="Start the backtest").click()
        return eventually(children)[0]

    # A queue of its own spares the sandbox's first day. Nothing reads it.
    server = installation.serve("--web-only", DEMAND_URL="http://127.0.0.1:1/").await_greeting()
    page = chromium.new_page(base_url=server.url)
    problems = []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.goto(URL)
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill(re.search(r"Password: (\w+)", server.output)[1])
    page.get_by_role("button", name="Log in").click()

    (tmp_path / "large.csv").write_bytes(b"x" * (MOST_BYTES + 1))
    page.locator("[type=file]").set_input_files(tmp_path / "large.csv")
    expect(page.get_by_text("20 MB at most")).to_be_visible()
    (tmp_path / "jobs.csv").write_text(counts(60, layout="%d/%m/%Y %H:%M"))
    page.locator("[type=file]").set_input_files(tmp_path / "jobs.csv")
    page.get_by_label("Longest wait").fill("45")
    page.get_by_role("button", name="Start the backtest").click()
    expect(page.get_by_text("could have the day or the month first")).to_be_visible(timeout=90_000)

    page.get_by_role("link", name="Change and run again").click()
    page.get_by_text("How to read the file").click()
    page.get_by_label("--dates").select_option("day-first")
    page.get_by_role("button", name="Start the backtest").click()
    expect(page.get_by_text("periods last 60 minutes, which is longer than the wait of 45")).to_be_visible(
        timeout=90_000
    )
    page.get_by_role("link", name="Read the report").click(timeout=90_000)
    expect(page.locator("#timeline .main-svg").first).to_be_visible()
    verdict = page.get_by_role("heading", level=1).inner_text()
    printed = installation.output("backtest", "jobs.csv", "--dates", "day-first", "--set", "max_wait_minutes=45")
    assert verdict in " ".join(printed.split())
    assert problems == [] and children() == []

    start_a_long_one()
    page.get_by_role("button", name="Stop").click()
    eventually(lambda: not children())
    replay = start_a_long_one()
    page.close()
    server.process.kill()
    eventually(lambda: replay not in [pid for pid, _, _ in processes()])
