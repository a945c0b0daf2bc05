from datetime import timedelta

import pytest

from agent import diagnosis, tasks
from agent.models import Run
from agent.run.service import run_agent
from conversation.models import Request
from tests.fixtures.model import call
from tests.fixtures.pages import rows_of, text_of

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
