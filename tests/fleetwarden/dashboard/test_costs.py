from datetime import timedelta
from urllib.parse import urlencode

import pytest

from agent import diagnosis, tasks
from agent.models import Run
from agent.run.service import run_agent
from conversation.models import Request
from fleet.models import CostEntry, Earning, Instance
from fleet.models.history import QueueDay
from fleet.reports import status_text
from fleet.reports.status import status
from tests.fixtures.model import call
from tests.fixtures.pages import rows_of, scrape, text_of

URL = "/admin/costs/"


def test_page_and_downloads_agree_with_the_sandboxes_own_books(yard, as_viewer):
    machines = {str(yard.worker().machine_id) for _ in range(2)}
    yard.world.add_jobs(100)
    yard.wait(20)
    for days_ago in (0, 0, 2, 30):
        at = yard.clock.now() - timedelta(days=days_ago)
        Run.objects.create(started_at=at, model_calls=1, prompt_tokens=1000, completion_tokens=50)

    page = text_of(as_viewer.get(URL))
    assert "3,000 sent, 150 received" in page
    assert f"for {yard.world.books.jobs_done} jobs" in page
    days, by_machine = (rows_of(as_viewer.get(URL, {"csv": table})) for table in ("days", "machines"))
    assert [(day["day_utc"], day["prompt_tokens"]) for day in days] == [("2026-02-28", "1000"), ("2026-03-02", "2000")]
    assert {row["machine"] for row in by_machine} == machines
    assert sum(float(row["total"]) for row in by_machine) == pytest.approx(float(days[-1]["total"]), abs=1e-5)
    assert float(days[-1]["working"]) == pytest.approx(yard.world.books.by_category()["working"], rel=0.3)
    assert f"Total ${float(days[-1]['total']):.2f}" in page


def test_every_diagnosis_is_counted_once_whoever_asked_for_it(yard, model, as_viewer):
    instance = yard.worker()
    model.script = [call("diagnose_instance", instance_id=instance.instance_id), "Healthy.", "Fine.", "Healthy."]
    run = run_agent(force=True)
    thread = diagnosis.request(instance, "ann")
    for _ in range(2):
        tasks.diagnose(thread.id)

    [day] = rows_of(as_viewer.get(URL, {"csv": "days"}))
    assert int(day["prompt_tokens"]) == sum(request.prompt_tokens for request in Request.objects.all())
    assert int(day["prompt_tokens"]) > run.prompt_tokens and int(day["completion_tokens"]) > run.completion_tokens


@pytest.mark.parametrize(
    ("first", "last", "told"),
    [
        ("2026-03-02", "2026-03-01", "ends before it starts"),
        ("yesterday", "", "From: Enter a valid date"),
        ("0001-01-01", "9999-12-31", "Nothing was spent"),
    ],
)
def test_any_period_gets_an_answer(clock, as_viewer, first, last, told):
    assert told in text_of(as_viewer.get(URL, {"first": first, "last": last}))


@pytest.fixture
def yesterday(yard):
    """Two machines that did 1,000 jobs for $12, while 30 of the queue's 1,200 started late."""
    day = yard.clock.now().date() - timedelta(days=1)
    for gpu_name, usd, jobs in (("RTX 4090", 9, 900), ("=A100", 3, 100)):
        instance = yard.rent().instance
        Instance.objects.filter(pk=instance.pk).update(gpu_name=gpu_name)
        CostEntry.objects.create(instance=instance, day=day, machine_id=instance.machine_id, working=usd, jobs=jobs)
    QueueDay.objects.create(day=day, started=1200, late=30, read_minutes=1440, read_at=yard.clock.now())
    return {"first": day.isoformat(), "last": day.isoformat()}


def test_yesterday_is_broken_down_by_gpu_and_machine(yesterday, as_viewer, api):
    assert 'href="?first=2026-03-01&amp;last=2026-03-01">Yesterday' in as_viewer.get(URL).text
    page, machine_id = text_of(as_viewer.get(URL, yesterday)), Instance.objects.get(gpu_name="RTX 4090").machine_id
    assert "vast.ai ± RTX 4090 $9.00 900 $0.0100" in page and f"{machine_id} RTX 4090 $9.00" in page
    gpus, machines = (rows_of(as_viewer.get(URL, yesterday | {"csv": table})) for table in ("gpus", "machines"))
    assert [(row["gpu"], float(row["usd_per_job"])) for row in gpus] == [("RTX 4090", 0.01), ("'=A100", 0.03)]
    assert (machines[0]["machine"], machines[0]["gpu"]) == (str(machine_id), "RTX 4090")
    costs = api.get(f"/costs?{urlencode(yesterday)}")
    assert [(gpu["gpu_name"], gpu["usd"]) for gpu in costs["gpus"]] == [("RTX 4090", 9), ("=A100", 3)]
    assert costs["machines"][0]["machine_id"] == machine_id
    assert "ends before" in api.get("/costs?first=2026-03-02&last=2026-03-01", 422)["error"]
    assert api.get("/costs?last=0001-01-01")["days"] == []


def test_jobs_on_time_are_shown_by_day_everywhere(yesterday, as_viewer, api):
    for url in ("/admin/", URL):
        page = text_of(as_viewer.get(url))
        assert "Sun 1 Mar 2026 $12.00 1,000 $0.0120 97.5% 30" in page and "Profit" not in page
    [row] = rows_of(as_viewer.get(URL, yesterday | {"csv": "days"}))
    assert (row["jobs_on_time"], row["jobs_late"], row["profit_usd"]) == ("1170", "30", "")
    assert api.get("/costs")["days"][0] == api.get("/status")["yesterday"]
    assert api.get("/costs")["days"][0]["on_time_share"] == scrape(api)["day_on_time_ratio:yesterday"] == 0.975
    assert "1170 started in time and 30 did not" in status_text.day_line("Yesterday", status().yesterday)
    assert "day_profit_usd:yesterday" not in scrape(api)


def test_profit_is_shown_everywhere_once_a_job_has_a_price(yard, yesterday, as_viewer, api):
    yard.set(usd_earned_per_job="0,02")
    for url in ("/admin/", URL):
        assert "97.5% 30 $20.00 $8.00 $0.0080" in text_of(as_viewer.get(url))
    [row] = rows_of(as_viewer.get(URL, yesterday | {"csv": "days"}))
    assert [float(row[name]) for name in ("revenue_usd", "profit_usd", "margin_usd_per_job")] == [20, 8, 0.008]
    assert api.get("/costs")["days"][0]["profit_usd"] == scrape(api)["day_profit_usd:yesterday"] == 8


def test_fil_is_shown_until_it_has_a_price(yard, yesterday, as_viewer, api):
    Earning.objects.create(day=yesterday["first"], fil=5, paid_proofs=1000)
    for url in ("/admin/", URL):
        page = text_of(as_viewer.get(url))
        assert "97.5% 30 5.000" in page and "the price of FIL to see the profit" in page
    assert scrape(api)["day_revenue_fil:yesterday"] == 5
    yard.set(usd_per_fil=2)
    assert "5.000 $10.00 \N{MINUS SIGN}$2.00" in text_of(as_viewer.get("/admin/"))
