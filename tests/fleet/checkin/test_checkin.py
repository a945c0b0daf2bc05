import json
from dataclasses import replace

import pytest
from django.test import Client

from fleet import checkin, store
from fleet.checkin import reports, tokens
from fleet.core.values.worker import CheckIn, Phase
from fleet.models import Instance, LogLine, Policy


@pytest.fixture
def instance(clock, warming_instance):
    return warming_instance()


def post(body, token=None, label="fw-abc-1"):
    headers = {"Authorization": f"Bearer {tokens.issue(label) if token is None else token}"}
    content = body if isinstance(body, bytes) else json.dumps(body)
    return Client(enforce_csrf_checks=True).post("/checkin/", content, "application/json", headers=headers)


def said(instance):
    instance.refresh_from_db()
    return instance.worker.check_in


def set_policy(**values):
    Policy.current()
    Policy.objects.update(**values)


def test_a_launch_gets_a_url_and_a_token_only_with_a_public_url(settings, instance):
    assert checkin.environment(instance.label) == {}

    settings.PUBLIC_URL = "https://fleet.example/"
    variables = checkin.environment(instance.label)

    assert variables["FLEET_CHECKIN_URL"] == "https://fleet.example/checkin/"
    assert post({}, variables["FLEET_CHECKIN_TOKEN"]).status_code == 200


def test_a_report_is_stored_for_that_instance_alone(instance, warming_instance, clock):
    other = warming_instance("fw-abc-2")
    report = {"phase": "working", "running": 2, "completed": 31, "failed": 0}

    orders = {"drain": False, "benchmark_passed": None, "may_destroy_itself": True, "failing_jobs": 0}
    assert post(report).json() == orders
    assert (said(instance), said(other)) == (CheckIn(at=clock.now(), **report), None)


def test_what_is_not_said_again_stands_except_the_load(instance, clock):
    post({"phase": "working", "running": 0, "completed": 31, "benchmark_jobs_per_hour": 90})
    clock.advance(minutes=1)
    post(b"")

    assert said(instance) == CheckIn(at=clock.now(), phase="working", completed=31, benchmark_jobs_per_hour=90)


def test_a_watch_that_read_the_instance_earlier_does_not_undo_a_report(instance):
    before = instance.worker
    post({"phase": "working"})

    store.save_worker(before, replace(before, jobs=5))

    assert said(instance).phase == "working"


def test_only_its_own_token_speaks_for_an_instance(instance, settings):
    signature = tokens.issue("fw-abc-2").rpartition(".")[2]
    earlier = tokens.issue(instance.label)
    for token in ("", instance.label, f"{instance.label}.{signature}", "é.é", tokens.issue("fw-never-rented")):
        assert post({"phase": "failed"}, token).status_code == 401

    settings.SECRET_KEY = "another installation's"
    assert post({"phase": "failed"}, earlier).status_code == 401
    assert said(instance) is None


@pytest.mark.parametrize("change", [{"phase": Phase.GONE}, {"owner": Instance.Owner.FOREIGN}])
def test_a_token_ends_with_its_instance(instance, change):
    Instance.objects.update(**change)

    assert post({"log": "still here"}).status_code == 401
    assert not LogLine.objects.exists()


def test_a_worker_is_told_to_drain_until_it_is_resumed(instance):
    Instance.objects.update(phase=Phase.DRAINING)
    assert post({"phase": "working"}).json()["drain"] is True

    Instance.objects.update(phase=Phase.WORKING)
    assert post({}).json()["drain"] is False


@pytest.mark.parametrize(("mark", "rate", "passed"), [(40, 80, True), (40, 79, False), (40, 0, False), (None, 1, True)])
def test_the_server_judges_the_benchmark_per_gpu(instance, mark, rate, passed):
    set_policy(min_benchmark_jobs_per_hour=mark)

    answer = post({"benchmark_jobs_per_hour": rate}).json()
    assert (answer["drain"], answer["benchmark_passed"]) == (not passed, passed)
    assert post({}).json()["benchmark_passed"] is passed


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"phase=working", 400, "JSON object"),
        (b"[" * 50_000, 400, "JSON object"),
        ([], 400, "JSON object"),
        ({"phase": "gone"}, 400, "phase"),
        ({"running": -1}, 400, "running"),
        ({"running": False}, 400, "running"),
        ({"completed": 10**30}, 400, "completed"),
        ({"benchmark_jobs_per_hour": float("inf")}, 400, "benchmark_jobs_per_hour"),
        ({"benchmark_passed": True}, 400, "benchmark_passed"),
        ({"\ud800": 1}, 400, ""),
        ({"log": [1]}, 400, "log"),
        ({"log": "x" * 70_000}, 413, "65,536 bytes"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_report_is_refused_with_its_cause_and_changes_nothing(instance, body, status, cause):
    response = post(body)

    assert response.status_code == status
    assert cause in response.json()["error"]
    assert said(instance) is None


def test_a_burst_is_allowed_and_then_one_report_every_five_seconds(instance, warming_instance, clock):
    warming_instance("fw-abc-2")
    assert [post({}).status_code for _ in range(10)] == [200] * 10

    refused = post({"log": "flood"})
    assert (refused.status_code, refused["Retry-After"], LogLine.objects.count()) == (429, "5", 0)
    assert post({}, label="fw-abc-2").status_code == 200

    clock.advance(seconds=5)
    assert [post({}).status_code for _ in range(2)] == [200, 429]
    clock.advance(hours=-1)
    assert post({}).status_code == 200


def test_log_lines_are_cleaned_and_redacted(instance):
    set_policy(environment="DB=canary  phrase")
    post({"log": ["a\x00\ud800\x1b[31mb", f"using canary  phrase and {tokens.issue(instance.label)}", "x" * 900]})
    post(b'{"log": "raw\n\tbytes \xff"}')

    assert [line.text for line in instance.log_lines.all()] == [
        "ab",
        "using [redacted] and [redacted]",
        "x" * 499 + "…",
        "raw",
        "bytes \ufffd",
    ]


def test_only_an_instances_newest_lines_are_kept(instance, warming_instance):
    other = warming_instance("fw-abc-2")
    post({"log": "kept"}, label=other.label)
    for batch in range(6):
        post({"log": [f"{batch}-{n}" for n in range(250)]})

    lines = [line.text for line in instance.log_lines.all()]
    assert (len(lines), lines[0], lines[-1]) == (reports.LINES_KEPT, "1-50", "5-249")
    assert other.log_lines.count() == 1
