import threading
from datetime import timedelta

import pytest

from agent.llm.client import configured_model
from agent.llm.errors import ModelError
from agent.llm.tools import Arguments, Tool
from tests.fixtures.model import KEY, FakeModel, Raw, fail

HELLO = [{"role": "user", "content": "Hello."}]
TOOLS = [Tool("look", "Looks.", Arguments, str).schema()]


@pytest.fixture
def ask(model, clock):
    return lambda tools=(), seconds=60: configured_model().complete(HELLO, tools, clock.now() + timedelta(0, seconds))


def test_no_model_is_configured_by_default():
    assert configured_model() is None


def test_a_plain_request_has_nothing_that_a_provider_could_refuse(ask, model):
    ask()
    assert set(model.requests[0]) == {"model", "messages", "max_tokens"}
    assert model.keys == {KEY}


def test_the_extra_body_adds_and_removes_options_but_not_the_conversation(ask, model, settings):
    settings.LLM_EXTRA_BODY = {
        "tool_choice": "required",
        "top_k": 5,
        "max_tokens": None,
        "messages": [],
        "stream": True,
    }
    ask(TOOLS)
    ask()
    plain = {"model": "fake", "messages": HELLO, "top_k": 5}
    assert model.requests == [plain | {"tools": TOOLS, "tool_choice": "required"}, plain]


def test_a_local_server_needs_no_key(ask, settings):
    settings.OPENAI_API_KEY = ""
    assert ask().is_answer


def test_a_key_goes_to_no_default_host(ask, model, settings, monkeypatch):
    # Where the package would turn if it were left to choose.
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    settings.OPENAI_BASE_URL = ""
    with pytest.raises(ModelError, match="OPENAI_BASE_URL is not set"):
        ask()
    assert not model.requests


def test_a_redirect_is_not_followed(ask, model):
    with FakeModel() as elsewhere:
        model.script = [fail(307, Location=f"{elsewhere.url}/chat/completions")]
        with pytest.raises(ModelError, match="307"):
            ask()
    assert not elsewhere.requests


def test_passing_failures_are_retried_when_the_server_says(ask, model, clock):
    start = clock.now()
    model.script = [fail(429, "Slow down.", Retry_After=7), fail(503), "Hello."]
    assert ask().text == "Hello."
    assert clock.now() - start == timedelta(seconds=7 + 3)


@pytest.mark.parametrize(
    ("failure", "tries"),
    [(fail(500, "No."), 3), (fail(429, "No.", Retry_After=600), 1), (fail(402, "No."), 1), (fail(400, "No."), 1)],
)
def test_a_lasting_failure_shows_the_providers_words(ask, model, failure, tries):
    model.script = lambda body: failure
    with pytest.raises(ModelError, match=f"{failure.status}.*No"):
        ask()
    assert len(model.requests) == tries


def test_a_server_that_is_down_is_named(ask, settings):
    with FakeModel() as stopped:
        settings.OPENAI_BASE_URL = stopped.url
    with pytest.raises(ModelError, match=f"Can't reach the model at {stopped.url}"):
        ask()


def test_a_hung_server_is_left_at_the_deadline(ask, model):
    released = threading.Event()
    model.script = [lambda body: released.wait() and "Too late."]
    with pytest.raises(ModelError, match="didn't answer"):
        ask(seconds=0.1)
    released.set()


@pytest.mark.parametrize("status", [200, 500])
def test_an_oversized_reply_is_refused(ask, model, status):
    model.script = [Raw(status, "x" * 1_100_000)]
    with pytest.raises(ModelError, match="over the limit of 1,000,000 bytes"):
        ask()
