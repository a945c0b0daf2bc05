"""Checks of the model, through the client that runs use."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import DatabaseError

from agent.llm.client import MAX_REPLY_TOKENS, ChatModel, configured_model
from agent.llm.errors import ContextOverflow
from agent.llm.replies import Reply
from agent.llm.tools import Arguments, InvalidCall, Tool
from fleet import clock
from fleet.models import Policy
from fleetwarden.doctor.finding import Finding, failure, ok, skipped, warning

MODEL_FIX = "Check LLM_MODEL, OPENAI_BASE_URL (it usually ends in /v1), OPENAI_API_KEY and LLM_EXTRA_BODY."
TOOLS_FIX = "Choose a model that can call tools, and turn tool calls on in its server (llama.cpp: --jinja)."
NO_MODEL = "LLM_MODEL isn't set, so the planner acts alone."
NUMBER = 4217
# One token in any vocabulary, so the prompt's size is known without a tokenizer.
FILLER = " the"
ROOM_FOR_THE_REST = 300


class Report(Arguments):
    number: int


REPORT = Tool("report_number", "Reports a number.", Report, lambda given: str(given.number))


def tool_call() -> Finding:
    model = configured_model()
    if not model:
        return skipped(NO_MODEL)
    started_at = clock.now()
    reply = _ask(model, f"Call {REPORT.name} with the number {NUMBER}.", [REPORT.schema()])
    seconds = (clock.now() - started_at).total_seconds()
    call = next((call for call in reply.calls if call.name == REPORT.name), None)
    if call is None and reply.cut_off:
        fix = "Raise max_tokens, or turn the model's thinking down, in LLM_EXTRA_BODY."
        return failure(f"{model.name} reached its length limit before it called the tool.", fix)
    if call is None:
        return failure(f"{model.name} answered without calling the tool.", TOOLS_FIX)
    try:
        number = REPORT.parse(call.arguments).number
    except InvalidCall:
        return failure(f"{model.name} called the tool with arguments that can't be used.", TOOLS_FIX)
    if number != NUMBER:
        fix = f"Try a stronger model. `{settings.PROGRAM} evaluate` tells whether one is fit."
        return warning(f"{model.name} called the tool with {number}, not {NUMBER}.", fix)
    return ok(f"{model.name} called a tool correctly, in {seconds:.1f} s.")


def context_size() -> Finding:
    """Sends a full window: few servers state their size, and some cut a long prompt without a word."""
    model = configured_model()
    if not model:
        return skipped(NO_MODEL)
    cap = _context_tokens()
    sent = cap - ROOM_FOR_THE_REST
    fix = f"Give the server a context of {cap + MAX_REPLY_TOKENS:,} tokens or more, or lower context_tokens in Policy."
    try:
        counted = _ask(model, f"{FILLER * sent}\n\nIgnore the filler above, and answer OK.", []).prompt_tokens
    except ContextOverflow as error:
        return failure(f"A prompt of about {cap:,} tokens is too long. {error}", fix)
    if not counted:
        return warning("The server reports no token count, so it could be cutting prompts short.", fix)
    if counted < sent:
        return failure(f"The server read only {counted:,} tokens of a prompt of {sent:,}.", fix)
    return ok(f"A prompt of {counted:,} tokens arrived whole, and context_tokens is {cap:,}.")


def _context_tokens() -> int:
    try:
        return Policy.current().context_tokens
    except DatabaseError:
        return Policy().context_tokens  # another check has reported the database


def _ask(model: ChatModel, text: str, tools: Sequence[dict[str, Any]]) -> Reply:
    messages = [{"role": "system", "content": "This is a connection test."}, {"role": "user", "content": text}]
    return model.complete(messages, tools, clock.now() + timedelta(seconds=model.call_seconds))
