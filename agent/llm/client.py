"""Asks the configured model, retrying what may pass and adapting to what the provider refuses."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from django.conf import settings

from agent.llm import replies
from agent.llm.errors import BadRequest, ContextOverflow, ModelError, Unavailable
from conversation.view import ReasoningMode
from conversation.wire import ChatMessage, with_bare_calls, with_reasoning
from fleet import clock

# With the default cap of 30,000, prompt and reply fit a 32,768-token model.
MAX_REPLY_TOKENS = 2500
# A model that thinks may need more. It gets three times as many after each reply that was cut off.
MOST_REPLY_TOKENS = 9 * MAX_REPLY_TOKENS
CALL_SECONDS = 120  # unless LLM_CALL_SECONDS says otherwise
RETRY_SECONDS = (1, 3)
LONGEST_RETRY_SECONDS = 20
TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls")
OURS = ("model", "messages", "tools", "stream")
REASONING_FIELD = re.compile(r"\breasoning(_content|_text|_details)?\b")
REASONING_WANTED = re.compile(r"passed back|missing|is required")
TEXT_BESIDE_CALL = re.compile(r"content.{0,20}tool.calls.{0,30}both|both.{0,20}(content|text).{0,20}tool.call")


@dataclass
class ChatModel:
    name: str
    base_url: str
    key: str = field(default="", repr=False)
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    call_seconds: float = CALL_SECONDS
    reply_tokens: int = MAX_REPLY_TOKENS
    # Learned from the provider's refusals.
    limit_field: str = field(default="max_tokens", init=False)
    reasoning_mode: ReasoningMode = field(default="own", init=False)
    effort_with_tools: str = field(default="", init=False)
    bare_calls: bool = field(default=False, init=False)

    def complete(
        self, messages: list[ChatMessage], tools: Sequence[dict[str, Any]], deadline: datetime
    ) -> replies.Reply:
        """Raises ModelError, and ContextOverflow if the prompt is too long for the provider."""
        pauses = list(RETRY_SECONDS)
        while True:
            try:
                return self._ask(messages, tools, deadline)
            except BadRequest as error:
                if not (self._adapt(str(error).lower()) or self._ask_for_less()):
                    raise
            except ContextOverflow:
                if not self._ask_for_less():
                    raise
            except Unavailable as error:
                if not pauses:
                    raise
                pause = max(pauses.pop(0), error.retry_after)
                if pause > min(LONGEST_RETRY_SECONDS, _seconds_until(deadline) - 1):
                    raise
                clock.sleep(pause)

    def allow_longer_replies(self, tokens_left: int) -> None:
        """A limit that the operator has set in LLM_EXTRA_BODY takes precedence, so it stays as it is."""
        self.reply_tokens = max(self.reply_tokens, min(3 * self.reply_tokens, MOST_REPLY_TOKENS, tokens_left))

    def _ask_for_less(self) -> bool:
        """A provider counts the reply's allowance against its context, and may have a ceiling for it."""
        if self.reply_tokens <= MAX_REPLY_TOKENS:
            return False
        self.reply_tokens = max(self.reply_tokens * 2 // 3, MAX_REPLY_TOKENS)
        return True

    def _ask(self, messages: list[ChatMessage], tools: Sequence[dict[str, Any]], deadline: datetime) -> replies.Reply:
        if not self.base_url:
            raise ModelError(
                "OPENAI_BASE_URL is not set, and no host is assumed for your key. "
                "For OpenAI itself, set it to https://api.openai.com/v1."
            )
        from agent.llm import transport

        seconds = min(self.call_seconds, _seconds_until(deadline))
        if seconds <= 0:
            raise ModelError("No time was left to ask the model.")
        body = transport.post(self.base_url, self.key, self._body(messages, tools), seconds)
        reply = replies.parse(body, [tool["function"]["name"] for tool in tools])
        return replace(reply, reasoning_mode=self.reasoning_mode, bare_calls=self.bare_calls)

    def _body(self, messages: list[ChatMessage], tools: Sequence[dict[str, Any]]) -> dict[str, Any]:
        ignored = OURS if tools else OURS + TOOL_OPTIONS
        options = {"max_tokens": self.reply_tokens} | {k: v for k, v in self.extra_body.items() if k not in ignored}
        limit = options.pop("max_tokens")
        if "max_completion_tokens" not in options:
            options[self.limit_field] = limit
        if tools and self.effort_with_tools:
            options["reasoning_effort"] = self.effort_with_tools
        if self.bare_calls:
            messages = with_bare_calls(messages)
        body = {"model": self.name, "messages": with_reasoning(messages, self.reasoning_mode), "tools": tools or None}
        return {name: value for name, value in (body | options).items() if value is not None}

    def _adapt(self, refusal: str) -> bool:
        if self.limit_field == "max_tokens" and "max_tokens" in refusal and re.search("support|max_compl", refusal):
            self.limit_field = "max_completion_tokens"
        elif not self.effort_with_tools and "reasoning_effort" in refusal and re.search("tool|function|none", refusal):
            self.effort_with_tools = "none"
        elif not self.bare_calls and TEXT_BESIDE_CALL.search(refusal):
            self.bare_calls = True
        elif self.reasoning_mode == "own" and REASONING_FIELD.search(refusal):
            if REASONING_WANTED.search(refusal):
                self.reasoning_mode = "always"
            else:
                self.reasoning_mode = "never"
        else:
            return False
        return True


def configured_model() -> ChatModel | None:
    if not settings.LLM_MODEL:
        return None
    return ChatModel(
        settings.LLM_MODEL,
        settings.OPENAI_BASE_URL,
        settings.OPENAI_API_KEY,
        settings.LLM_EXTRA_BODY,
        settings.LLM_CALL_SECONDS,
    )


def _seconds_until(deadline: datetime) -> float:
    return (deadline - clock.now()).total_seconds()
