import io
import json
from dataclasses import replace

import pytest
from django.core.management import CommandError, call_command

from fleet.backtest import engine, report, result
from fleet.backtest.result import Result
from fleet.backtest.study import Setup, Study, run
from fleet.backtest.traces.trace import from_shape
from fleet.core.values.policy import PolicyValues
from fleet.errors import FleetError
from fleet.models import Policy

SETUP = Setup(trace=from_shape("steady", 120, 0.25), policy=PolicyValues())


def backtest(*arguments):
    out = io.StringIO()
    call_command("backtest", *map(str, arguments), stdout=out)
    return out.getvalue()


def study_of(ours, *rivals):
    """Each contender is (dollars for 100 jobs, share on time)."""
    names = (engine.NAME, result.LOWER_BOUND, "A", "B")
    figures = zip(names, (ours, (1, 1), *rivals), strict=False)
    return Study(
        SETUP, {1: tuple(Result(name=name, jobs=100, usd=usd, on_time=share) for name, (usd, share) in figures)}
    )


def test_a_csv_file_gives_a_table_json_and_a_page(db, data_dir, tmp_path):
    path = tmp_path / "mine.csv"
    path.write_text("time;jobs\n" + "".join(f"2026-03-13 {hour}:00;{hour}\n" for hour in range(8)))
    printed = backtest(path, "--jobs-per-hour", 150, "--days", 0.25, "--seeds", "4,5", "--set", "max_instances=2")

    [data], [page] = data_dir.glob("reports/*.json"), data_dir.glob("reports/*.html")
    document = json.loads(data.read_text())
    ours = [run["results"][0] for run in document["runs"]]
    assert document["demand"]["jobs"] == 900
    assert [run["seed"] for run in document["runs"]] == [4, 5]
    assert document["results"][0]["usd"] == pytest.approx((ours[0]["usd"] + ours[1]["usd"]) / 2)
    assert max(point["workers"] for result in ours for point in result["series"]) == 2
    assert Policy.current().max_instances == PolicyValues().max_instances
    cost = f"{document['results'][0]['usd_per_job'] * 1000:.2f}"
    assert cost in printed and cost in page.read_text()
    assert str(page) in printed and "simulated" in printed


def test_peers_are_named_as_rewritings_and_no_report_is_overwritten(db, clock, tmp_path):
    assert "KEDA" not in backtest("--days", 0.02, "--out", tmp_path)
    printed = " ".join(backtest("--days", 0.02, "--peers", "--set", "max_wait_minutes=60", "--out", tmp_path).split())
    assert "KEDA, tuned" in printed and "our rewritings" in printed
    assert len(list(tmp_path.glob("backtest-*"))) == 4


def test_own_gpus_that_suffice_cost_nothing():
    assert run(replace(SETUP, own_gpus=6), lambda share: None).ours.usd == 0


def test_no_fleet_is_billed_after_its_last_job():
    patient = replace(SETUP, policy=PolicyValues(max_wait_minutes=1440))
    ours, fixed, _ = run(patient, lambda share: None).results
    assert ours.jobs == fixed.jobs == patient.trace.jobs
    assert fixed.waste.idle < 0.1 * fixed.usd


def test_progress_runs_to_the_end_over_all_seeds():
    shares = []
    run(replace(SETUP, seeds=(1, 2)), shares.append)
    assert shares == sorted(shares) and 0.5 in shares and shares[-1] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "max_instance=3"], "Did you mean max_instances"),
        (["--set", "max_wait_minutes=-1"], "max_wait_minutes"),
        (["--set", "min_instances=99"], "more than max_instances"),
        (["--set", "mode=observe"], "always acts as in mode auto"),
        (["--set", "gpu_names=H100 SXM"], "No offer in the simulated market"),
        (["--jobs-per-hour", "1.200"], "could mean 1200 or 1.2"),
        (["--days", "nan"], "not a number from 0.01 to 366"),
        (["--seeds", "1,x"], "'x' is not a whole number"),
        (["--jobs-per-hour", "100000"], "5,000,000 at most"),
        (["--shape", "batches", "--days", "0.1"], "No job arrives"),
        (["--samples", "--curio"], "not allowed with"),
        (["--dates", "day-first"], "none was named"),
        (["--out", "/dev/null/reports"], "Can't write reports"),
    ],
)
def test_bad_arguments_are_refused_before_the_replay(db, arguments, message):
    with pytest.raises((FleetError, CommandError), match=message):
        backtest(*arguments)


@pytest.mark.parametrize(
    ("contenders", "said"),
    [
        ([(8, 0.99), (10, 0.95), (5, 0.9)], "20% less than the cheapest alternative that was on time (A)"),
        ([(11, 0.99), (20, 1), (10, 1)], "10% more than the cheapest alternative that was on time (B)"),
        ([(10, 1), (10, 1)], "about the same as"),
        ([(8, 0.9499), (10, 1)], "94.9% of the jobs within 120 minutes, short of 95%"),
        ([(8, 1), (10, 0.5)], "No alternative reached 95%"),
        ([(8, 1), (10, 1), (0, 0.96)], "spent $8.00. Your own GPUs alone were on time"),
        ([(0, 1), (0, 1)], "rented nothing. Your own GPUs alone were on time"),
    ],
)
def test_the_verdict_reports_a_loss_as_plainly_as_a_win(contenders, said):
    assert said in report.verdict(study_of(*contenders))


def test_limits_that_allow_no_worker_still_give_a_report(db):
    assert "finished no job" in backtest("--days", 0.1, "--set", "max_instances=0")


def test_the_page_draws_its_charts_with_no_network(chromium, tmp_path):
    hostile = "<img src=x onerror=alert(1)></script>.csv"
    study = run(replace(SETUP, trace=replace(SETUP.trace, source=hostile)), lambda share: None)
    (path := tmp_path / "report.html").write_text(report.as_html(study), encoding="utf-8")
    page, problems = chromium.new_page(offline=True, viewport={"width": 390, "height": 800}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
    page.set_default_timeout(120_000)  # plotly is megabytes of script, and CI may be busy
    page.goto(path.as_uri())
    page.wait_for_selector("#timeline .legend")

    assert page.locator("#timeline .scatterlayer .trace").count() == 7
    assert page.locator("#cost .ytick").count() == len(study.results)
    assert hostile in page.inner_text("header")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert problems == []


def test_bids_are_weighed_whether_they_are_on_or_off_and_their_eviction_rate_is_named(db, tmp_path):
    def study(*arguments):
        printed = backtest("--shape", "steady", "--days", 0.5, "--out", tmp_path / str(len(arguments)), *arguments)
        [data] = (tmp_path / str(len(arguments))).glob("*.json")
        return " ".join(printed.split()), json.loads(data.read_text())

    off_text, off = study("--evictions-per-hour", 0.2)
    on_text, on = study("--evictions-per-hour", 0.2, "--set", "use_bids=true")
    assert "With use_bids on, Fleetwarden would have paid" in off_text and "With bids, Fleetwarden paid" in on_text
    assert "assume 0.2 evictions an hour" in off_text
    assert off["bids"]["with_bids"]["usd"] == on["results"][0]["usd"]
    assert on["bids"]["on_demand"]["usd"] == off["results"][0]["usd"]
    assert off["results"][0]["bids"] == 0 < on["results"][0]["evictions"]
    assert on["results"][2]["usd"] < off["results"][2]["usd"]  # the lower bound bids too
