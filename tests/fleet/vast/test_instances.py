import itertools
import json
from datetime import timedelta

import pytest

from fleet.core.values.market import Charge, Rental, RentalStatus
from fleet.vast import rows
from fleet.vast.errors import KeyRefused, NoCredit, StartQueued, VastError
from tests.fixtures.loopback import hang_up, reply
from tests.fleet.vast.samples import DONE, instance, page, refusal

REVOKED = [
    reply(refusal("auth_error", "Invalid user key"), 404),
    reply(refusal("auth_error", "Invalid user key"), 401),
    reply({"msg": "Session expired. Please log in again."}, 404),
    reply(refusal("not_found", "Invalid user key"), 404),
]
BAD_PAGES = [
    reply(refusal("deprecated_endpoint"), 410),
    reply("Internal Server Error", 500),
    reply("<html>Just a moment...</html>"),
    reply({}),
    reply([]),
    reply({"instances": None}),
    reply({"success": False, "instances": []}),
    reply({"error": "internal", "instances": []}),
    reply('{"instances": [', headers={"Content-Length": 99}),
    reply("[" * 100_000),
    hang_up,
    REVOKED[0],
]


def test_a_listing_follows_every_page(vast, loopback):
    loopback.answers(page(range(1, 26), "a+b=", total_instances=27), page([26, 27], total_instances=27))

    assert [rental.id for rental in vast.rentals()] == list(range(1, 28))
    assert [(asked.path, asked.query["limit"], asked.query.get("after_token")) for asked in loopback.asked] == [
        ("/api/v1/instances/", "25", None),
        ("/api/v1/instances/", "25", "a+b="),
    ]


@pytest.mark.parametrize("good_pages", [[], [page([1], "next")]])
@pytest.mark.parametrize("bad", BAD_PAGES)
def test_a_bad_page_fails_the_whole_listing(vast, loopback, good_pages, bad):
    loopback.answers(*good_pages, bad)

    with pytest.raises(VastError):
        vast.rentals()


@pytest.mark.parametrize(
    "pages",
    [
        [page([], total_instances=3)],
        [page([1, 2], "next", total_instances=4), page([1, 2], total_instances=4)],
        [page([1], "again")],
        [{"instances": [instance(n) for n in range(1, 26)]}],
        [{"instances": [instance(1), {"label": "fw-abc-2"}]}],
    ],
)
def test_a_listing_that_may_be_partial_is_an_error(vast, loopback, pages):
    loopback.answers(*pages)

    with pytest.raises(VastError):
        vast.rentals()


def test_pages_without_end_are_given_up(vast, loopback, clock):
    numbers = itertools.count(1)

    def slow_page(handler):
        clock.advance(seconds=10)
        reply(page([number := next(numbers)], f"after-{number}"))(handler)

    loopback.answers(slow_page)

    with pytest.raises(VastError, match="hadn't ended after 10"):
        vast.rentals()


def test_an_instance_destroyed_between_pages_does_not_fail_the_listing(vast, loopback):
    loopback.answers(page([1, 2], "next", total_instances=4), page([3], total_instances=3))

    assert len(vast.rentals()) == 3


def test_an_odd_instance_is_still_listed_and_junk_is_logged(vast, loopback, caplog):
    odd = {"id": "2", "label": None, "actual_status": ["?"], "dph_base": "?", "start_date": 1e99}
    loopback.answers({"instances": [instance(1), odd, None], "total_instances": 3})

    assert vast.rentals()[1:] == (Rental(id=2, status=RentalStatus.UNKNOWN),)
    assert "neither an id nor a label" in caplog.text


def test_the_recorded_stopped_instance_is_read(vast, loopback, shared):
    loopback.answers(reply((shared / "data/vast/instance-stopped-2026-09.json").read_bytes()))

    rental = vast.rental(49983543)

    assert (rental.status, rental.host.gpu_name, rental.host.country) == (RentalStatus.STOPPED, "Quadro P2000", "US")
    assert (rental.price.per_hour, rental.price.disk_per_hour) == pytest.approx((0.029444, 0.002778), abs=1e-6)
    assert (rental.ssh_host, rental.ssh_port) == ("", None)


@pytest.mark.parametrize(
    ("actual", "intended", "allocation", "status"),
    [
        (None, "running", "running", "loading"),
        ("created", "running", "running", "loading"),
        ("loading", "stopped", "stopped", "stopped"),
        ("running", "stopped", "running", "running"),
        ("frozen", "frozen", "running", "running"),
        ("exited", "running", "running", "exited"),
        ("exited", "stopped", "stopped", "stopped"),
        ("exited", "running", "stopped", "stopped"),
        ("stopped", None, None, "stopped"),
        ("offline", "running", "running", "offline"),
        ("rebooting", "running", "running", "loading"),
        ("hibernating", "running", "running", "unknown"),
    ],
)
def test_a_stop_is_told_from_a_crash(actual, intended, allocation, status):
    assert rows.rental(instance(actual_status=actual, intended_status=intended, cur_state=allocation)).status == status


@pytest.mark.parametrize("actual", [None, "loading", "running", "exited", "offline"])
def test_an_evicted_bid_is_stopped_whatever_status_it_shows(actual):
    stopped = dict.fromkeys(rows.WANTED_STATES, "stopped")
    rental = rows.rental(instance(actual_status=actual, is_bid=True, **stopped))
    assert (rental.status, rental.is_bid) == (RentalStatus.STOPPED, True)


def test_a_hosts_text_is_one_short_visible_line_without_secrets():
    message = "\x1b[31mpull\x00 failed\u202e\ud800\nDB_PASSWORD=canary-db " + "x" * 9000
    row = instance(status_msg=message, ssh_host="-oProxyCommand=x", jupyter_token="canary", extra_env=[["A", "canary"]])

    rental = rows.rental(row)

    assert rental.status_message.startswith("pull failed DB_PASSWORD=[redacted] xxx")
    assert (len(rental.status_message), rental.ssh_host) == (300, "")
    assert "canary" not in repr(rental)


@pytest.mark.parametrize("answer", [{"instances": None}, reply(refusal("no_such_instance"), 404)])
def test_an_instance_is_gone_when_vast_says_so(vast, loopback, answer):
    loopback.answers(answer)

    assert vast.rental(42) is None


@pytest.mark.parametrize(
    "answer",
    [*REVOKED, reply("Not Found", 404), {}, {"instances": {}}, {"instances": instance(43)}, {"success": False}],
)
def test_nothing_else_shows_an_instance_to_be_gone(vast, loopback, answer):
    loopback.answers(answer)

    with pytest.raises(VastError):
        vast.rental(42)


@pytest.mark.parametrize("answer", [DONE, reply(refusal("no_such_instance"), 404), reply(refusal("not_found"), 404)])
def test_a_destroy_succeeds_also_when_the_instance_is_already_gone(vast, loopback, answer):
    loopback.answers(answer)

    vast.destroy(42)

    assert [(asked.method, asked.path) for asked in loopback.asked] == [("DELETE", "/api/v0/instances/42/")]


@pytest.mark.parametrize("answer", REVOKED)
def test_a_revoked_key_destroys_nothing(vast, loopback, answer):
    loopback.answers(answer)

    with pytest.raises(KeyRefused, match="VAST_API_KEY"):
        vast.destroy(42)


@pytest.mark.parametrize(
    "answer",
    [reply("", 404), reply({"detail": "Not Found"}, 404), reply(refusal("not_found"), 502), {}, {"success": False}],
)
def test_an_unconfirmed_destroy_is_a_failure(vast, loopback, answer):
    loopback.answers(answer)

    with pytest.raises(VastError):
        vast.destroy(42)


def test_stop_and_start_set_the_state(vast, loopback):
    loopback.answers(DONE)

    vast.stop(42)
    vast.start(42)

    assert [asked.json for asked in loopback.asked] == [{"state": "stopped"}, {"state": "running"}]


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (refusal("resources_unavailable", "Resources are unavailable, state change queued."), StartQueued),
        (refusal("resources_unavailable"), StartQueued),
        (reply(refusal("missing_billing"), 400), NoCredit),
    ],
)
def test_a_start_that_did_not_happen_says_why(vast, loopback, answer, kind):
    loopback.answers(answer)

    with pytest.raises(kind):
        vast.start(42)


def test_logs_are_awaited_and_fetched_without_the_key(vast, loopback):
    log = reply(b"old\n\x1b[1mloading\x1b[0m\r\n\nAPI_KEY=canary-key \xff\n")
    loopback.answers({"success": True, "result_url": f"{loopback.url}/s3/42.log"}, reply("<Error/>", 403), log)

    assert vast.logs(42, tail=2) == "loading\nAPI_KEY=[redacted] \ufffd"
    assert loopback.asked[0].json == {"tail": "2"}
    assert [asked.headers["Authorization"] for asked in loopback.asked[1:]] == [None, None]


def test_logs_that_never_come_or_have_no_web_address_are_an_error(vast, loopback):
    loopback.answers({"result_url": "42.log"}, {"result_url": f"{loopback.url}/42.log"}, reply("", 404))

    with pytest.raises(VastError, match="https address"):
        vast.logs(42)
    with pytest.raises(VastError, match="sent none within 10 s"):
        vast.logs(42)


@pytest.mark.parametrize(
    ("body", "credit"),
    [({"credit": 25.5, "balance": 0}, 25.5), ({"credit": 0, "balance": -3}, -3), ({"balance": "12"}, 12)],
)
def test_credit_is_read_from_either_field(vast, loopback, body, credit):
    loopback.answers(body)

    assert vast.credit() == credit


@pytest.mark.parametrize("body", [{}, {"credit": "lots", "balance": 0}, {"credit": None, "balance": 0}])
def test_unknown_credit_is_not_zero_and_the_account_is_not_quoted(vast, loopback, body):
    loopback.answers(body | {"api_key": "canary"})

    with pytest.raises(VastError) as raised:
        vast.credit()

    assert "canary" not in str(raised.value)


def test_charges_are_paged_and_other_rows_passed_over(vast, loopback, clock):
    start, end = clock.now() - timedelta(days=1), clock.now()
    period = {"start": start.timestamp(), "end": end.timestamp()}
    loopback.answers(
        {
            "results": [{"source": "instance-42", "amount": 1.25, "metadata": {"label": "a"}, **period}],
            "next_token": "n",
        },
        {"results": [{"source": "volume-1", "amount": 9, **period}, {"source": "instance-43", "amount": 2, **period}]},
    )

    assert vast.charges(start, end) == (
        Charge(instance_id=42, label="a", start=start, end=end, usd=1.25),
        Charge(instance_id=43, label="", start=start, end=end, usd=2),
    )
    assert json.loads(loopback.asked[1].query["select_filters"]) == {
        "day": {"gte": period["start"], "lte": period["end"]}
    }
