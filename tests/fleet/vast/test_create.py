from dataclasses import replace

import pytest

from fleet.vast.client import VastClient
from fleet.vast.errors import CreateInDoubt, KeyRefused, NoCredit, OfferGone, RateLimited, VastError
from tests.fixtures.loopback import hang_up, reply, silence
from tests.fleet.vast.samples import KEY, SPEC, refusal


def test_a_create_rents_on_demand_and_returns_the_instances_id(vast, loopback):
    loopback.answers({"success": True, "new_contract": 42, "instance_api_key": "secret"})
    spec = replace(SPEC, ports=("8000", "81/tcp", "9000/udp"), environment={"A": "1"}, start_script="run")

    assert vast.create(7, spec) == 42

    [asked] = loopback.asked
    assert (asked.method, asked.path) == ("PUT", "/api/v0/asks/7/")
    assert asked.json == {
        "client_id": "me",
        "label": "fw-abc-1",
        "image": "example/prover:1",
        "disk": 144,
        "env": {"A": "1", "-p 8000:8000": "1", "-p 81:81": "1", "-p 9000:9000/udp": "1"},
        "runtype": "ssh",
        "onstart": "run",
        "cancel_unavail": True,
    }


@pytest.mark.parametrize(
    ("changes", "start"),
    [
        ({"launch_type": "args", "start_script": "run"}, {"runtype": "args", "onstart": "sh", "args": ["-c", "run"]}),
        ({"launch_type": "args"}, {"runtype": "args"}),
        ({"template_hash": "abc"}, {}),
        ({"template_hash": "abc", "launch_type": "ssh_direct"}, {"runtype": "ssh_direct"}),
    ],
)
def test_each_launch_type_starts_the_worker_its_own_way(changes, start):
    body = replace(SPEC, **changes).body()

    assert {name: body[name] for name in ("runtype", "onstart", "args") if name in body} == start


@pytest.mark.parametrize(
    "answer",
    [
        reply("<html>Bad gateway</html>", 502),
        reply(refusal("no_such_ask"), 500),
        reply("", 408),
        reply("", 303, {"Location": "/elsewhere"}),
        reply(""),
        reply({"success": False}),
        reply({"success": False, "new_contract": 42}),
        reply({"success": True}),
        reply({"success": True, "new_contract": "soon"}),
        reply(refusal("invalid_args", new_contract=42), 400),
        reply('{"success": true, "new_con', headers={"Content-Length": 99}),
        hang_up,
    ],
)
def test_an_unclear_answer_is_a_doubt_and_the_create_is_not_sent_again(vast, loopback, answer):
    loopback.answers(answer, {"success": True, "new_contract": 43})

    with pytest.raises(CreateInDoubt):
        vast.create(7, SPEC)

    assert len(loopback.asked) == 1


def test_no_answer_in_time_is_a_doubt(vast, loopback, monkeypatch):
    monkeypatch.setattr("fleet.vast.client.CREATE_SECONDS", 0.05)
    loopback.answers(silence)

    with pytest.raises(CreateInDoubt, match="no complete answer"):
        vast.create(7, SPEC)


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (404, refusal("invalid_args", "error 404/3603: no_such_ask"), OfferGone),
        (410, refusal("no_such_ask", "error 410/3907"), OfferGone),
        (200, refusal("invalid_args", "error 404/3603: no_such_ask"), OfferGone),
        (400, {"error": "insufficient_credit", "msg": "Your account lacks credit"}, NoCredit),
        (404, refusal("auth_error", "Invalid user key"), KeyRefused),
        (429, "API requests too frequent", RateLimited),
        (429, {"detail": "too frequent"}, RateLimited),
        (429, refusal("spend_rate_limit"), VastError),
        (400, refusal("invalid_args", "error 400/3471"), VastError),
        (308, "", VastError),
    ],
)
def test_a_clear_refusal_names_its_kind_and_is_not_sent_again(vast, loopback, status, body, kind):
    loopback.answers(reply(body, status, {"Location": "/api/v0/asks/7/"}))

    with pytest.raises(VastError) as raised:
        vast.create(7, SPEC)

    assert (type(raised.value), len(loopback.asked)) == (kind, 1)


def test_a_refused_connection_surely_rented_nothing(closed_port):
    with pytest.raises(VastError, match="refused") as raised:
        VastClient(f"http://127.0.0.1:{closed_port}", KEY).create(7, SPEC)

    assert not isinstance(raised.value, CreateInDoubt)


@pytest.mark.parametrize("status", [400, 502])
def test_an_answer_that_quotes_the_request_leaks_nothing(vast, loopback, status):
    spec = replace(SPEC, environment={"DB": "canary-db"}, registry_login="-u me -p canary-pull registry.example")
    body = refusal("invalid_args", f"bad env canary-db, canary-pull for {KEY}", instance_api_key="canary-own")
    loopback.answers(reply(body, status))

    with pytest.raises(VastError, match="bad env") as raised:
        vast.create(7, spec)

    assert "canary" not in f"{raised.value} {spec}"


def test_a_bid_sends_its_price_and_asks_for_no_stopped_instance(vast, loopback):
    loopback.answers({"success": True, "new_contract": 42})
    assert vast.create(7, replace(SPEC, bid=0.2)) == 42
    assert (loopback.asked[0].json["price"], loopback.asked[0].json["cancel_unavail"]) == (0.2, True)
