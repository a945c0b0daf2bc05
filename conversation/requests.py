"""The record of what the model saw. A request stores its view, a few ids, and is rebuilt from the messages."""

import hashlib
import json
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

from conversation import threads, wire
from conversation.models import Preamble, Request, Thread
from conversation.text import storable
from conversation.view import ReasoningMode, View
from conversation.window import Prompt


def record(prompt: Prompt, now: datetime, run_id: int | None) -> Request:
    system = storable(prompt.system)
    tools = json.dumps(prompt.tools)
    digest = hashlib.sha256(json.dumps([system, tools]).encode()).hexdigest()
    Preamble.objects.bulk_create([Preamble(digest, system, tools)], ignore_conflicts=True)
    return Request.objects.create(
        thread=prompt.thread,
        run_id=run_id,
        created_at=now,
        model=prompt.view.model,
        preamble_id=digest,
        view=asdict(prompt.view),
        estimated_tokens=prompt.tokens,
    )


def record_answer(
    request: Request, prompt: Prompt, prompt_tokens: int | None, reasoning: ReasoningMode, bare_calls: bool = False
) -> None:
    request.view = asdict(replace(prompt.view, reasoning=reasoning, bare_calls=bare_calls))
    request.prompt_tokens = prompt_tokens
    if prompt_tokens:
        prompt.calibration.learn(request, prompt.size, prompt_tokens)
    request.save(update_fields=["view", "prompt_tokens", "overall_ratio", "added_ratio"])


def mark_feedback_read(prompt: Prompt, now: datetime, run_id: int | None) -> None:
    if prompt.view.unread:
        threads.mark_read(prompt.thread, prompt.view.unread, prompt.view.through, now, run_id)


def rebuilt(request: Request) -> dict[str, Any]:
    """The `model`, `messages` and `tools` that were sent."""
    view = View(**request.view)
    messages = wire.render(request.preamble.system, view.load(request.thread), view)
    tools = json.loads(request.preamble.tools)
    return {"model": request.model, "messages": messages} | ({"tools": tools} if tools else {})


def latest(thread: Thread) -> Request | None:
    """Its `tokens` are how full the window is."""
    return thread.requests.order_by("-id").first()
