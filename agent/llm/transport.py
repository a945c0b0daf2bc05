"""One HTTP exchange through the openai package, bounded in time and size. Slow to import, so import it late."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from functools import lru_cache
from typing import Any

import httpx2
import openai

from agent.llm import errors

CONNECT_SECONDS = 5
MAX_REPLY_BYTES = 1_000_000
MORE_TIME = "For a slow model, raise LLM_CALL_SECONDS and LLM_RUN_SECONDS."


class BoundedStream(httpx2.SyncByteStream):
    def __init__(self, stream: httpx2.SyncByteStream, seconds: float) -> None:
        self.stream = stream
        self.deadline = time.monotonic() + seconds

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for chunk in self.stream:
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise errors.ModelError(f"The model's reply is over the limit of {MAX_REPLY_BYTES:,} bytes.")
            if time.monotonic() > self.deadline:
                raise httpx2.ReadTimeout("The reply is still trickling in.")
            yield chunk

    def close(self) -> None:
        self.stream.close()


def post(base_url: str, key: str, body: dict[str, Any], seconds: float) -> str:
    """HTTP time-outs count only silence, so the exchange runs in a thread that we can stop waiting for."""
    answer: Future[str] = Future()

    def exchange() -> None:
        try:
            answer.set_result(_post(base_url, key, body, seconds))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=exchange, daemon=True).start()
    try:
        return answer.result(seconds)
    except TimeoutError:
        raise errors.ModelError(f"The model didn't answer within {seconds:.0f} s. {MORE_TIME}") from None


def _post(base_url: str, key: str, body: dict[str, Any], seconds: float) -> str:
    timeout = httpx2.Timeout(seconds + 1, connect=min(seconds, CONNECT_SECONDS))
    try:
        # The typed method would walk every message to convert it, and would check nothing in the reply.
        client = _client(base_url, key)
        return client.post("/chat/completions", cast_to=httpx2.Response, body=body, options={"timeout": timeout}).text
    except openai.APIStatusError as error:
        response = error.response
        raise errors.from_status(response.status_code, response.text, response.headers.get("retry-after", "")) from None
    except (openai.OpenAIError, httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, errors.ModelError):
            raise cause from None
        raise errors.Unavailable(errors.excerpt(f"Can't reach the model at {base_url}: {cause}")) from None


@lru_cache(maxsize=2)
def _client(base_url: str, key: str) -> openai.OpenAI:
    # A redirect would take the conversation to a host that nobody named.
    http = httpx2.Client(follow_redirects=False, event_hooks={"response": [_bound]})
    return openai.OpenAI(
        base_url=base_url,
        api_key=key or "none",  # local servers need no key, but the package insists on one
        max_retries=0,
        http_client=http,
        default_headers={"Accept-Encoding": "identity"},  # so that the size limit is on what we hold in memory
    )


def _bound(response: httpx2.Response) -> None:
    assert isinstance(response.stream, httpx2.SyncByteStream)
    response.stream = BoundedStream(response.stream, response.request.extensions["timeout"]["read"])
