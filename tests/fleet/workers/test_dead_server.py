"""A worker that outlives the server. Both the server and vast.ai are scripted, on loopback."""

import threading

import pytest

from tests.fixtures.installation import eventually
from tests.fixtures.loopback import Loopback, hang_up, reply
from tests.fixtures.rented_host import SLEEP, STAY

MAY = {"drain": False, "benchmark_passed": None, "may_destroy_itself": True}
MAY_NOT = {**MAY, "may_destroy_itself": False}
BAD_GATEWAY = reply("<html>Bad Gateway</html>", 502)
ROUNDS = 18  # of 100 s each, in half an hour
IDLE_RQ = f'echo 0 0 0 >"$FLEET_STATE/slot.0"; {STAY}'


@pytest.fixture
def vast():
    with Loopback() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        server.answers({"success": True})
        yield server
        server.shutdown()


@pytest.fixture
def rent(host, loopback, vast):
    """The host's clock moves on by 100 s at each check-in, which `loopback` answers as scripted."""
    clock = host.folder / "clock"
    clock.write_text("0")
    host.stand_in(date=f"cat {clock}", rq=IDLE_RQ, sleep=f"exec {SLEEP} 0.005")

    def ticking(answer, step):
        def tick(handler):
            (host.folder / "next").write_text(str(step * len(loopback.asked)))
            (host.folder / "next").replace(clock)
            (answer if callable(answer) else reply(answer))(handler)

        return tick

    def rent(*answers, preset="rq", step=100, **changes):
        loopback.answers(*(ticking(answer, step) for answer in answers))
        launch = {"FLEET_CHECKIN_URL": loopback.url, "FLEET_CHECKIN_TOKEN": "token", "FLEET_VAST_URL": vast.url}
        instance = {"CONTAINER_ID": "77", "CONTAINER_API_KEY": "own-key", "RQ_REDIS_URL": "-", "FLEET_QUEUES": "jobs"}
        host.run(preset, **launch | instance | changes)

    return rent


def await_rounds(loopback, count):
    until = len(loopback.asked) + count
    eventually(lambda: len(loopback.asked) >= until)


@pytest.mark.parametrize("silence", [hang_up, BAD_GATEWAY, reply("404 page not found", 404), reply("", 521)])
def test_an_idle_worker_destroys_itself_after_half_an_hour_of_silence(rent, loopback, vast, silence):
    rounds = []
    vast.answers(lambda handler: rounds.append(len(loopback.asked)) or reply({"success": True})(handler))
    rent(MAY, silence)

    eventually(lambda: rounds)
    call = vast.asked[0]
    assert (call.method, call.path, call.headers["Authorization"]) == (
        "DELETE",
        "/api/v0/instances/77/",
        "Bearer own-key",
    )
    assert rounds[0] > 1 + ROUNDS


def test_an_image_without_curl_does_the_same(host, rent, vast):
    (host.folder / "bin/date").rename(host.folder / "date")
    host.has_only("python3")
    (host.folder / "date").replace(host.folder / "bin/date")
    rent(MAY, reply("", 401), BAD_GATEWAY, SILENCE_SECONDS="300")

    assert eventually(lambda: vast.asked)[0].path == "/api/v0/instances/77/"


@pytest.mark.parametrize(
    ("answers", "changes"),
    [
        ([hang_up], {}),
        ([MAY, MAY_NOT, hang_up], {}),
        ([{"drain": False}, hang_up], {}),
        ([MAY, reply({"error": "The token is wrong."}, 401)], {}),
        ([MAY, reply("Server Error", 500)], {}),
        ([MAY, *[BAD_GATEWAY] * 15, reply({"error": "Wait."}, 429), *[BAD_GATEWAY] * 15, MAY], {}),
        ([MAY, hang_up], {"step": 100_000}),
        ([MAY, hang_up], {"CONTAINER_API_KEY": ""}),
    ],
    ids=[
        "never answered",
        "no longer allowed",
        "old server",
        "refused",
        "faulty",
        "interrupted",
        "clock jumps",
        "no key",
    ],
)
def test_it_stays(rent, loopback, vast, answers, changes):
    rent(*answers, **changes)
    await_rounds(loopback, len(answers) + ROUNDS + 4)
    assert not vast.asked


def test_a_job_in_hand_is_finished_first(host, rent, loopback, vast):
    job = f"[ -e done ] && exit 75; until [ -e finish ]; do {SLEEP} 0.02; done; touch done"
    rent(MAY, hang_up, preset="generic", JOB_COMMAND=job, SILENCE_SECONDS="500")
    await_rounds(loopback, 12)
    assert not vast.asked

    (host.folder / "finish").touch()
    eventually(lambda: vast.asked)
    assert (host.folder / "done").exists()


def test_a_job_that_begins_at_the_last_moment_is_finished_too(host, rent, loopback, vast):
    slot = '>"$FLEET_STATE/slot.0"'
    late = f'until [ -e "$FLEET_STATE/drain" ]; do :; done; echo 1 0 0 {slot}; echo >began'
    host.stand_in(rq=f"echo 0 0 0 {slot}; {late}; until [ -e finish ]; do sleep 1; done; echo 0 1 0 {slot}; {STAY}")
    host.stand_in(sleep=f"exec {SLEEP} 0.1")
    rent(MAY, hang_up, SILENCE_SECONDS="500")
    host.lines("began", 1)
    await_rounds(loopback, 3)
    assert not vast.asked

    (host.folder / "finish").touch()
    eventually(lambda: vast.asked)


def test_a_command_that_cant_say_what_it_holds_is_drained_first(host, rent, loopback, vast):
    (host.folder / "worker").write_text("trap 'echo >>told' TERM; until [ -e finish ]; do sleep 1; done")
    rent(MAY, hang_up, preset="redis", WORKER_COMMAND="sh worker", SILENCE_SECONDS="1000")
    host.lines("told", 1)
    await_rounds(loopback, 3)
    assert not vast.asked and len(host.lines("told")) == 1

    (host.folder / "finish").touch()
    eventually(lambda: vast.asked)


def test_it_works_on_when_the_server_is_back_or_vast_ai_refuses_and_asks_again(host, rent, loopback, vast):
    vast.answers({"success": False})
    rent(MAY, hang_up, SILENCE_SECONDS="300")
    eventually(lambda: len(vast.asked) >= 2)

    loopback.answers(MAY)
    await_rounds(loopback, 3)
    assert not list(host.folder.glob("tmp.*/drain"))


def test_the_simulated_market_takes_the_request_and_ends_the_instance(rent, world, sandbox_server):
    instance = world.create(world.search()[0].id, "fw-abc-1")
    rent(
        MAY, hang_up, FLEET_VAST_URL=sandbox_server.url, SILENCE_SECONDS="300", **world.container_environment(instance)
    )
    eventually(lambda: instance not in world.instances)
